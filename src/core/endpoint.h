/* An endpoint: what the program holds for a peer. It is small, since a job may know a million
 * workers and talk to few; all that a connection needs is in its struct peer.
 *
 * The program may use the `sender` of a message at any later time without having told us. So the
 * struct of an endpoint that has ended is only ever reused for another, and the program's pointer
 * has the struct's generation in its top bits. An old one stands for worker->departed. */
#ifndef WEFT_CORE_ENDPOINT_H
#define WEFT_CORE_ENDPOINT_H

#include "core/worker.h"

enum { ENDPOINT_ADDRESS_BITS = 48 };

/* What few endpoints need. Each pointer may be NULL. */
struct endpoint_details {
    char *error, *path;
    void *data;
    size_t data_length;
    weft_counters *counters;        /* of a connection that has ended */
    struct endpoint *older, *newer; /* others with the same `source` */
};

struct endpoint {
    weft_worker *worker;   /* never written again, so it can be read without the lock */
    weft_endpoint *handle; /* the program's pointer */
    struct peer *peer;     /* NULL before first use, and after failure */
    uint64_t source;       /* what filters match; an endpoint that replaces another inherits it */
    int64_t held;          /* bytes of its messages that wait for the program */
    int64_t kept;          /* those of them that it has claimed or kept */
    int64_t charged;       /* its part of budget.used */
    uint32_t handles;      /* the program's */
    uint32_t references;   /* the core's: its peer and its messages */
    int16_t failure;       /* a weft_status */
    uint8_t rank;          /* of its transport; TRANSPORT_COUNT until connected */
    uint8_t account;       /* see credit.c */
    bool owned : 1;        /* a handle came from connect, dial or accept, not only from retain */
    bool addressed : 1;    /* a handle came from weft_connect() */
    bool has_address : 1;
    bool dismissed : 1;      /* the program has closed its last handle, or will never get one */
    bool reporting : 1;      /* its failure callback is running */
    bool closed_cleanly : 1; /* the peer had everything that we sent */
    uint64_t worker_id;
    struct list node; /* in one of the worker's lists */
    weft_failure_callback *on_failure;
    void *context;
    char *name;                       /* of one that a listener or a dial made, or NULL */
    struct endpoint_details *details; /* may be NULL */
    union {
        weft_address address;
        struct identity identity; /* what the peer claimed, until we have its address to check */
    };
};

static inline struct endpoint *endpoint_in(struct list *node)
{
    return container_of(node, struct endpoint, node);
}

/* The struct behind a pointer of the program's, whatever its generation. */
static inline struct endpoint *endpoint_at(const weft_endpoint *handle)
{
    uintptr_t address = (uintptr_t)handle & ((UINT64_C(1) << ENDPOINT_ADDRESS_BITS) - 1);
    return (struct endpoint *)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* With the worker entered. */
static inline struct endpoint *endpoint_of(const weft_endpoint *handle)
{
    struct endpoint *endpoint = endpoint_at(handle);
    return likely(endpoint->handle == handle) ? endpoint : endpoint->worker->departed;
}

/* Enters the worker, for a public call that ends with endpoint_leave(). */
static inline struct endpoint *endpoint_enter(const weft_endpoint *handle)
{
    worker_enter(endpoint_at(handle)->worker);
    return endpoint_of(handle);
}

static inline weft_status endpoint_leave(const struct endpoint *endpoint, weft_status status)
{
    worker_leave(endpoint->worker);
    return status;
}

/* Makes worker->departed. Returns false if memory ran out. */
bool endpoints_start(weft_worker *worker);

/* It starts with no handle and no reference. Returns NULL if memory ran out. */
struct endpoint *endpoint_new(weft_worker *worker, uint64_t worker_id);

/* Returns NULL if memory ran out. */
struct endpoint_details *endpoint_details(struct endpoint *endpoint);

/* Lets endpoint_find() see it, in place of any other. If that has failed, the messages that it left
 * count as this one's, provided that it fits `address` or that is NULL. Returns false if memory ran
 * out. */
bool endpoint_register(struct endpoint *endpoint, const weft_address *address);

/* For one that a listener made: lets weft_connect() reuse it, unless another stands for its peer.
 */
void endpoint_register_if_first(struct endpoint *endpoint);

/* Returns the endpoint that stands for a worker and can be used, or NULL. One that has failed while
 * the program held no handle starts afresh. */
struct endpoint *endpoint_find(weft_worker *worker, uint64_t worker_id);

/* Drops a reference; or, for endpoint_check_unused(), notices that a handle was dropped. */
void endpoint_drop(struct endpoint *endpoint);
void endpoint_check_unused(struct endpoint *endpoint);

/* Fails it for good. The first cause wins. Its operations end when the round settles. */
__attribute__((cold, format(printf, 3, 4))) void
endpoint_fail(struct endpoint *endpoint, weft_status status, const char *format, ...);

/* Sets the last error for an operation that ended with `status`, and returns that.
 * `endpoint` may be NULL. */
__attribute__((cold)) weft_status endpoint_explain(const struct endpoint *endpoint,
                                                   weft_status status);

void endpoint_name(const struct endpoint *endpoint, char *text, size_t size);

void endpoints_retire_unused(weft_worker *worker);
void endpoints_free_all(weft_worker *worker);

#endif
