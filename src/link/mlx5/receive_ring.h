/* The two kinds of receive ring: a queue pair's own, whose entries are used in order, and a shared
 * one, whose entries form a list and complete in any order. Each entry has one buffer. */
#ifndef WEFT_LINK_MLX5_RECEIVE_RING_H
#define WEFT_LINK_MLX5_RECEIVE_RING_H

#include "base/bytes.h"
#include "link/mlx5/barrier.h"

#include <infiniband/mlx5dv.h>

/* Each entry keeps its buffer for good, so posting it again is only a matter of counting. */
struct receive_ring {
    uint8_t *buffers;
    volatile __be32 *record;
    uint32_t buffer_size, count;
    uint16_t taken;
};

/* For a queue pair that has just left RESET: posts every entry. `memory` has a buffer for each of
 * the queue pair's max_recv_wr. Returns 0 or an errno value. */
int receive_ring_attach(struct receive_ring *ring, struct ibv_qp *qp, const struct ibv_mr *memory,
                        uint32_t buffer_size);

/* The buffer of the next completion. */
static inline uint8_t *receive_ring_take(struct receive_ring *ring)
{
    return ring->buffers + (size_t)(ring->taken++ & (ring->count - 1)) * ring->buffer_size;
}

/* Gives back all buffers that were taken. */
static inline void receive_ring_refill(struct receive_ring *ring)
{
    barrier_from_device(); /* our reads of the buffers, before the adapter may write them */
    *ring->record = htobe32((uint16_t)(ring->taken + ring->count));
}

/* Entries from `head` to `tail` have no buffer. The tail never gets one, because the adapter reads
 * an entry's link when it takes the entry. */
struct shared_ring {
    uint8_t *entries;
    volatile __be32 *record;
    uint32_t stride;
    uint32_t capacity; /* buffers that it can hold */
    uint16_t head, tail, posted;
};

struct shared_entry {
    struct mlx5_wqe_srq_next_seg link;
    struct mlx5_wqe_data_seg buffer;
};

/* For a new shared receive queue with max_sge 1. Returns 0 or an errno value. */
int shared_ring_attach(struct shared_ring *ring, struct ibv_srq *queue);

static inline struct shared_entry *shared_ring_entry(const struct shared_ring *ring, uint16_t index)
{
    return (struct shared_entry *)(ring->entries + (size_t)index * ring->stride);
}

static inline void shared_ring_push(struct shared_ring *ring, struct mlx5_wqe_data_seg buffer)
{
    struct shared_entry *entry = shared_ring_entry(ring, ring->head);
    entry->buffer = buffer;
    ring->head = be16toh(entry->link.next_wqe_index);
    ring->posted++;
}

/* Adds one more buffer, up to `capacity`. */
static inline void shared_ring_add(struct shared_ring *ring, void *bytes, uint32_t length,
                                   uint32_t key)
{
    struct mlx5_wqe_data_seg buffer;
    mlx5dv_set_data_seg(&buffer, length, key, (uintptr_t)bytes);
    shared_ring_push(ring, buffer);
}

/* The buffer of the entry that a completion names. */
static inline uint8_t *shared_ring_buffer(const struct shared_ring *ring, uint16_t index)
{
    return (uint8_t *)(uintptr_t)be64toh(shared_ring_entry(ring, index)->buffer.addr);
}

/* Makes a completed entry the tail, and posts its buffer again at the head. */
static inline void shared_ring_recycle(struct shared_ring *ring, uint16_t index)
{
    shared_ring_entry(ring, ring->tail)->link.next_wqe_index = htobe16(index);
    ring->tail = index;
    shared_ring_push(ring, shared_ring_entry(ring, index)->buffer);
}

/* Tells the adapter of the buffers that were added or recycled. */
static inline void shared_ring_publish(struct shared_ring *ring)
{
    barrier_from_device(); /* our reads of the buffers, before the adapter may write them */
    barrier_to_device();   /* the entries, before the record */
    *ring->record = htobe32(ring->posted);
}

#endif
