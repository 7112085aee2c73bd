/* Stands in for the core above two uGNI transports in one process, and holds them to the contract.
 */
#ifndef WEFT_TESTS_UGNI_RIG_H
#define WEFT_TESTS_UGNI_RIG_H

#include "controls.h"
#include "link/ugni/ugni.h"

#include <setjmp.h>

#include <cmocka.h>

enum { ENDS_MAX = 24 };

/* One end of a link. Its frames are numbered, and the length and bytes follow from the number. */
struct end {
    struct link *link;
    bool reached, open, writable;
    unsigned sent, received, accessed;
    struct cause failure;
};

struct host {
    struct transport *transport;
    struct transport_host lent;
    struct loop loop;
    struct settings settings;
    struct log log;
    struct locator locator;
    struct cause cause;
    bool computing; /* makes no call */
    unsigned end_count;
    struct end ends[ENDS_MAX];
};

/* The token of an access. */
struct outcome {
    weft_status status;
    uint64_t old;
};

extern struct host left, right;
extern const struct driver *const ugni;

/* Sets the credentials and the switches. With NULL, the switches stay as the test was given them.
 */
void rig_prepare(const char *switches);

/* Prepares, and opens both hosts. */
void rig_open(const char *switches);

/* A cmocka teardown: closes both, and fails if the model has an object left. */
int rig_close(void **state);

weft_status host_open(struct host *host);
void host_close(struct host *host);
struct end *host_connect(struct host *host, const struct locator *peer);

/* Connects left to right. */
void rig_connect(struct end **near, struct end **far);
void end_disconnect(struct end *end);

/* Sends the next frame. Returns false if the link did not take it. */
bool end_send(struct end *end, enum link_mode mode);

/* Runs the hosts once, and sleeps if they are idle. Fails the test if it has taken too long. */
void rig_step(void);
void rig_run_for(unsigned milliseconds);

#define RUN_UNTIL(condition)                                                                       \
    while (!(condition))                                                                           \
    rig_step()

/* Makes the `nth` allocation or system call of the transport fail; 0 for none. */
void fail_system_call(unsigned nth);
bool system_call_failed(void);

#define CASE(name) static void name(void **state __attribute__((unused)))
#define TEST(name) cmocka_unit_test_teardown(name, rig_close)

int run_connecting_tests(void);
int run_traffic_tests(void);

#endif
