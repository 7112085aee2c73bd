/* The calls that the programs make, through Weft. ucx_calls.h has the same ones. */
#ifndef WEFT_BENCH_COMPANY_WEFT_CALLS_H
#define WEFT_BENCH_COMPANY_WEFT_CALLS_H

#include "company.h"

#include <weft.h>

typedef weft_worker worker_t;
typedef weft_endpoint endpoint_t;
typedef weft_address address_t;
typedef weft_op op_t;

static inline void check(weft_status status)
{
    if (status < 0)
        fail(weft_last_error());
}

static inline worker_t *open_worker(enum transports transports, bool thread_safe,
                                    address_t *address)
{
    static const char *const names[] = {[SHM] = "shm", [TCP] = "tcp", [SHM | TCP] = "shm,tcp"};
    weft_worker_options options = {.transports = names[transports], .thread_safe = thread_safe};
    worker_t *worker;
    check(weft_worker_open(&options, &worker));
    check(weft_worker_address(worker, address));
    return worker;
}

static inline endpoint_t *reach(worker_t *worker, const address_t *address)
{
    endpoint_t *endpoint;
    check(weft_connect(worker, address, &endpoint));
    return endpoint;
}

static inline void start_send(endpoint_t *endpoint, uint64_t tag, const void *buffer, size_t length,
                              bool in_stream, op_t *op)
{
    (void)in_stream;
    check(weft_send(endpoint, tag, buffer, length, op));
}

/* From any source, since a receive in UCX cannot name one. */
static inline void start_receive(worker_t *worker, uint64_t tag, void *buffer, size_t length,
                                 op_t *op)
{
    check(weft_recv(worker, NULL, tag, WEFT_TAG_EXACT, buffer, length, op));
}

static inline void progress(worker_t *worker)
{
    weft_progress(worker);
}

static inline bool is_open(const op_t *op)
{
    if (op->status < 0)
        fail(weft_status_text(op->status));
    return op->status == WEFT_PENDING;
}

#endif
