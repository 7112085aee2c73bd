/* An endpoint: what the program holds for a peer. It is small, since a job may know a million
 * workers and talk to few; all that a connection needs is in its struct peer. */
#ifndef WEFT_CORE_ENDPOINT_H
#define WEFT_CORE_ENDPOINT_H

#include "core/worker.h"

struct weft_endpoint {
    struct peer *peer; /* NULL before first use, and after failure */
    weft_worker *worker;
    int64_t held;        /* bytes of its messages that wait for the program */
    int64_t charged;     /* its part of budget.used */
    uint32_t handles;    /* the program's */
    uint32_t references; /* the core's: its peer and its messages */
    int16_t failure;     /* a weft_status */
    bool owned;          /* a handle came from connect, dial or accept, and not only from retain */
    bool addressed;      /* a handle came from weft_connect() */
    bool has_address;
    bool unseen;         /* weft_dial_wait() has not handed it out */
    bool reporting;      /* its failure callback is running */
    bool closed_cleanly; /* the peer had everything that we sent */
    uint8_t rank;        /* of its transport; TRANSPORT_COUNT until connected */
    uint16_t data_length;
    uint64_t worker_id;
    struct list node; /* in worker->endpoints or worker->unused */
    weft_failure_callback *on_failure;
    void *context;
    char *name, *error, *path; /* each may be NULL */
    void *data;
    union {
        weft_address address;
        struct identity identity; /* what the peer claimed, until we have its address to check */
    };
};

/* It starts with no handle and no reference. Returns NULL if memory ran out. */
weft_endpoint *endpoint_new(weft_worker *worker, uint64_t worker_id);

/* Lets endpoint_find() see it, in place of any other. Returns false if memory ran out. */
bool endpoint_register(weft_endpoint *endpoint);

/* For one that a listener made: lets weft_connect() reuse it, unless another stands for its peer.
 */
void endpoint_register_if_first(weft_endpoint *endpoint);

/* Returns the endpoint that stands for a worker and can be used, or NULL. One that has failed while
 * the program held no handle starts afresh, so the messages that it left can still be named. */
weft_endpoint *endpoint_find(weft_worker *worker, uint64_t worker_id);

/* Forgets the failure of its last connection. */
void endpoint_revive(weft_endpoint *endpoint);

/* Drops a reference; or, for endpoint_check_unused(), notices that a handle was dropped. */
void endpoint_drop(weft_endpoint *endpoint);
void endpoint_check_unused(weft_endpoint *endpoint);

/* Fails it for good. The first cause wins. Its operations end when the round settles. */
__attribute__((cold, format(printf, 3, 4))) void
endpoint_fail(weft_endpoint *endpoint, weft_status status, const char *format, ...);

/* Sets the last error for an operation that ended with `status`, and returns that.
 * `endpoint` may be NULL. */
__attribute__((cold)) weft_status endpoint_explain(const weft_endpoint *endpoint,
                                                   weft_status status);

void endpoint_name(const weft_endpoint *endpoint, char *text, size_t size);

void endpoints_free_unused(weft_worker *worker);
void endpoints_free_all(weft_worker *worker);

#endif
