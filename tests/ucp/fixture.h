/* Workers for the tests of the UCP interface. Each test runs in a process of its own, where one
 * thread drives all workers. */
#ifndef WEFT_TESTS_UCP_FIXTURE_H
#define WEFT_TESTS_UCP_FIXTURE_H

#include <pthread.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "declarations.h"

#ifdef REAL_UCX
#define ON_WEFT false
#else
#define ON_WEFT true
#endif

enum { KIB = 1024, MIB = 1024 * KIB, LARGE = 3 * MIB + 36, PATIENCE_MS = 20000 };
#define EXACT UINT64_MAX /* as a tag mask */
#define CONTIGUOUS(size) ((ucp_datatype_t)(size) << UCP_DATATYPE_SHIFT | UCP_DATATYPE_CONTIG)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define UNUSED __attribute__((unused))

/* ---- Tests and checks (main.c). A check may fail in any thread. ---- */

#define TEST_IF(condition, name)                                                                   \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        if (condition)                                                                             \
            test_register(__FILE__, #name, name);                                                  \
    }                                                                                              \
    static void name(void)
#define TEST(name) TEST_IF(true, name)         /* what UCX does too */
#define WEFT_TEST(name) TEST_IF(ON_WEFT, name) /* what only Weft promises */
void test_register(const char *file, const char *name, void (*run)(void));
bool on_weft_shm(void);

/* Names the row of a table, for the report of a failure. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

#define STATUS(actual, expected) check_status((actual), (expected), #actual, __FILE__, __LINE__)
#define OK(actual) STATUS(actual, UCS_OK)
#define DONE(call) OK(finish(call))
#define CONTAINS(text, part) check_contains((text), (part), __FILE__, __LINE__)
void check_status(int actual, int expected, const char *what, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);

/* ---- The process (process.c) ---- */

/* 2 * LARGE bytes that depend on their place. */
const char *pattern(void);

/* Zeroed memory that outlives the test's workers. */
void *fresh(size_t length);
void *fresh_shared(size_t length); /* with child processes too */
void fresh_release(void);

int64_t now_ms(void);
size_t memory_in_use(void);

/* What the process holds once its workers have settled. */
struct usage {
    size_t descriptors, heap;
};
struct usage usage_at_rest(void);
void check_no_growth(struct usage before);

pthread_t start(void *(*run)(void *), void *argument);
void join(pthread_t thread);

/* As fork(), but the child dies with its parent. */
pid_t fork_bound(void);

/* What is written to standard error between these two calls. */
void capture_errors(void);
const char *captured_errors(void);

/* ---- Workers and endpoints (fixture.c) ---- */

struct setup {
    ucp_params_t context;       /* with all features but waking, unless it names some */
    ucp_worker_params_t worker; /* as it is */
    const struct node *beside;  /* whose context to use */
    bool waking, handles_errors;
};

/* What an endpoint's error handler was told. */
struct failure {
    int calls;
    ucs_status_t status;
    ucp_ep_h ep;
};

struct node {
    struct setup setup;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t address_length;
    ucp_ep_h ep;
    struct failure failure; /* of `ep` */
    bool idle;              /* progress() leaves it out */
};

/* After pair(), the `ep` of each leads to the other, and has carried a message. */
extern struct node *a, *b;
void pair(struct setup setup);

/* Nodes that a test leaves open are closed after it. */
struct node *node_open(struct setup setup);
void node_close(struct node *node);
void nodes_close(void);

/* With a `failure`, the endpoint has UCP_ERR_HANDLING_MODE_PEER and a handler. */
ucp_ep_h ep_open(struct node *node, ucp_ep_params_t params, struct failure *failure);
ucp_ep_h ep_to(struct node *node, const void *address, struct failure *failure);
ucs_status_ptr_t ep_close(ucp_ep_h ep, uint32_t flags);

/* Sends a small tagged message, and receives it. */
void greet(ucp_ep_h ep, struct node *receiver);

/* Memory that a peer may access. */
struct region {
    ucp_mem_h handle;
    char *bytes;
    uint64_t address;
    ucp_rkey_h key; /* unpacked by the peer */
};
struct region region_map(struct node *owner, void *address, size_t length, unsigned flags);
ucp_rkey_h region_key(struct node *owner, const struct region *region, ucp_ep_h ep);

/* Maps memory at `b` for `a->ep`: the library's if `allocated`, otherwise the program's. */
struct region region_open(size_t length, bool allocated);
void region_close(struct region *region);

void set_handler(struct node *node, unsigned id, uint32_t flags, ucp_am_recv_callback_t handler,
                 void *argument);

/* ---- Progress and requests (fixture.c) ---- */

unsigned progress(void);
void progress_for(int milliseconds);

/* Makes progress until nothing has happened for a while. */
void settle(void);

#define UNTIL(condition)                                                                           \
    for (int64_t until = now_ms() + PATIENCE_MS; !(condition);)                                    \
    progress_before(until, #condition, __FILE__, __LINE__)
void progress_before(int64_t deadline, const char *what, const char *file, int line);

/* Takes what a call returned, waits for its end, and frees it. */
ucs_status_t finish(ucs_status_ptr_t request);

/* The same in a thread that has only this worker to drive. */
ucs_status_t finish_on(ucp_worker_h worker, ucs_status_ptr_t request);

bool is_open(ucs_status_ptr_t request);

extern const ucp_request_param_t plain;
#define WITH_FLAGS(bits)                                                                           \
    (&(ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = (bits)})

/* What a callback was told, and the parameters that ask for that callback. */
struct outcome {
    ucp_request_param_t param;
    int calls;
    void *request;
    ucs_status_t status;
    ucp_tag_t tag;
    size_t length;
    void (*then)(void *request); /* runs last in the callback */
};
enum callback { SENT, RECEIVED, LENGTH };
struct outcome *outcome_new(enum callback callback, uint32_t attributes);

/* The callbacks of the old calls have no argument, so they share one outcome. */
extern struct outcome old;
void old_sent(void *request, ucs_status_t status);
void old_received(void *request, ucs_status_t status, ucp_tag_recv_info_t *info);

/* Tagged bytes from the pattern, from `a` to `b`. */
ucs_status_ptr_t send_tag(size_t length, ucp_tag_t tag);
ucs_status_ptr_t receive_tag(void *buffer, size_t length, ucp_tag_t tag);
void await_arrival(ucp_tag_t tag);
#define HAS_PATTERN(bytes, length) assert_int_equal(memcmp((bytes), pattern(), (length)), 0)

#endif
