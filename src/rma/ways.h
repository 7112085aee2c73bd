/* An access as a frame and in mapped memory: shared by the calls' short cuts and the queue. */
#ifndef WEFT_RMA_WAYS_H
#define WEFT_RMA_WAYS_H

#include "base/shared_memory.h"
#include "connection/probe.h"
#include "memory/atomic.h"
#include "memory/view.h"
#include "rma/remote.h"

struct atomic {
    weft_atomic kind;
    unsigned width;
    uint64_t operand, compare;
};

static inline uint8_t *write_put(uint8_t *at, unsigned flags, uint64_t id, weft_key key,
                                 uint64_t offset, size_t length, uint64_t data)
{
    at = write_u64(write_u64(at, FRAME_PUT | (flags & WEFT_WITH_DATA) << 8), id);
    return write_u64(write_u64(write_u64(write_u64(at, key), offset), length), data);
}

static inline uint8_t *write_atomic(uint8_t *at, uint64_t id, weft_key key, uint64_t offset,
                                    struct atomic atomic)
{
    at = write_u8(write_u8(write_u8(at, FRAME_ATOMIC), atomic.kind), (uint8_t)atomic.width);
    at = write_u64(write_u64(write_u64(at, id), key), offset);
    return write_u64(write_u64(at, atomic.operand), atomic.compare);
}

static inline bool allows(const struct remote *remote, unsigned right, uint64_t offset,
                          size_t length)
{
    return remote->access & right && range_fits(offset, length, remote->link.length) &&
           (right != WEFT_ACCESS_ATOMIC || offset % length == 0);
}

/* Returns where the CPU can make an access itself, or NULL. */
static inline uint8_t *mapped_at(const struct remote *remote, unsigned right, uint64_t offset,
                                 size_t length)
{
    uint8_t *mapped = remote->link.mapped;
    return likely(mapped && allows(remote, right, offset, length) &&
                  !shared_memory_withdrawn(mapped))
               ? mapped + offset
               : NULL;
}

/* If the owner withdrew the memory meanwhile, the access went to pages that are no longer its. If
 * it hung up, it may no longer be looking. */
static inline weft_status mapped_outcome(struct connection *conn, const struct remote *remote)
{
    conn->counters.accesses++;
    atomic_signal_fence(memory_order_seq_cst);
    if (unlikely(shared_memory_withdrawn(remote->link.mapped)))
        return endpoint_explain(NULL, WEFT_ERR_ACCESS);
    return likely(!peer_has_hung_up(conn)) ? WEFT_OK
                                           : endpoint_explain(conn->endpoint, peer_probe(conn));
}

/* Another process sees the bytes of one put no sooner than those of the puts before it. */
static inline void put_mapped(struct connection *conn, uint8_t *target, const void *buffer,
                              size_t length)
{
    atomic_thread_fence(memory_order_release);
    copy_bytes(target, buffer, length);
    conn->counters.bytes_sent += length;
}

static inline void get_mapped(struct connection *conn, const uint8_t *source, void *buffer,
                              size_t length)
{
    copy_bytes(buffer, source, length);
    atomic_thread_fence(memory_order_acquire);
    conn->counters.bytes_received += length;
}

static inline void atomic_mapped(uint8_t *word, struct atomic atomic, void *old)
{
    atomic_store_old(old, atomic.width,
                     atomic_apply(word, atomic.width, atomic.kind, atomic.operand, atomic.compare));
}

#endif
