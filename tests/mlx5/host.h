/* A transport on the modelled device, with a test in the place of the core. */
#ifndef WEFT_TESTS_MLX5_HOST_H
#define WEFT_TESTS_MLX5_HOST_H

#include "rig.h"

#include "link/driver.h"
#include "link/memory.h"

struct host {
    struct transport_host lent;
    struct loop loop;
    struct settings settings;
    struct log log;
    struct locator locator;
    struct transport *transport;

    /* What the events have brought. */
    struct link *link; /* the last that was accepted or connected */
    unsigned reached, links, frames, writables, accesses, failures;
    uint8_t last_byte; /* each frame's first byte must be one more than the last one's */
    weft_status access_status;
    struct cause failure;
};

void host_open(struct host *host, const struct driver *driver, const char *switches);
void host_close(struct host *host);

/* Runs both loops until the counter has reached `value`. */
void hosts_run_until(struct host *first, struct host *second, const unsigned *counter,
                     unsigned value);

/* Connects the first to the second. Each then has its end in `link`, with nothing in flight. */
void hosts_join(struct host *first, struct host *second);

#endif
