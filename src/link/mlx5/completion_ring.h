/* Completions, read straight from the adapter's ring. */
#ifndef WEFT_LINK_MLX5_COMPLETION_RING_H
#define WEFT_LINK_MLX5_COMPLETION_RING_H

#include "base/bytes.h"
#include "link/mlx5/barrier.h"

#include <infiniband/mlx5dv.h>

enum { NUMBER_MASK = 0xffffff }; /* queue numbers and the ring's counter have 24 bits */

struct completion_ring {
    uint8_t *entries; /* at the second half of the first, if they have 128 bytes */
    volatile __be32 *record;
    uint32_t entry_size, count, consumed;
    uint32_t number;
    uint8_t *registers;
};

/* For a new completion queue, which libmlx5 then leaves alone. Returns 0 or an errno value. */
int completion_ring_attach(struct completion_ring *ring, struct ibv_cq *queue);

/* Asks for an event as soon as there is an entry that has not been consumed. `events` is how many
 * have been taken from the channel for this queue. */
void completion_ring_arm(struct completion_ring *ring, unsigned events);

/* Returns the next entry, which may not be read yet, or NULL. */
static inline const struct mlx5_cqe64 *completion_ring_peek(const struct completion_ring *ring)
{
    const struct mlx5_cqe64 *entry =
        (void *)(ring->entries + (size_t)(ring->consumed & (ring->count - 1)) * ring->entry_size);
    /* The adapter flips the owner bit on each lap. */
    uint8_t mark = *(const volatile uint8_t *)&entry->op_own;
    bool odd_lap = ring->consumed & ring->count;
    return (mark & MLX5_CQE_OWNER_MASK) == odd_lap && mark >> 4 != MLX5_CQE_INVALID ? entry : NULL;
}

/* Consumes the next entry, or returns NULL. It is valid until completion_ring_release(). */
static inline const struct mlx5_cqe64 *completion_ring_next(struct completion_ring *ring)
{
    const struct mlx5_cqe64 *entry = completion_ring_peek(ring);
    if (entry) {
        barrier_from_device(); /* the mark, which the adapter writes last, before all else */
        ring->consumed++;
    }
    return entry;
}

/* Gives the consumed entries back. Do so before their requests' places are used again. */
static inline void completion_ring_release(struct completion_ring *ring)
{
    barrier_from_device(); /* our reads of the entries, before the adapter may write them */
    ring->record[0] = htobe32(ring->consumed & NUMBER_MASK);
}

/* For a queue pair in RESET: its entries that are still in the ring will name queue pair 0. */
void completion_ring_disown(struct completion_ring *ring, uint32_t number);

/* MLX5_CQE_REQ, MLX5_CQE_RESP_SEND, MLX5_CQE_REQ_ERR, ... */
static inline unsigned completion_kind(const struct mlx5_cqe64 *entry)
{
    return entry->op_own >> 4;
}

static inline uint32_t completion_queue_number(const struct mlx5_cqe64 *entry)
{
    return be32toh(entry->sop_drop_qpn) & NUMBER_MASK;
}

/* For the two kinds of error: MLX5_CQE_SYNDROME_... */
static inline uint8_t completion_syndrome(const struct mlx5_cqe64 *entry)
{
    return ((const uint8_t *)entry)[offsetof(struct mlx5_err_cqe, syndrome)];
}

/* Where the bytes of a receive are: a short message may come in the entry, not in its `buffer`. */
static inline const uint8_t *completion_bytes(const struct mlx5_cqe64 *entry, const uint8_t *buffer)
{
    if (entry->op_own & MLX5_INLINE_SCATTER_32)
        return (const uint8_t *)entry;
    return entry->op_own & MLX5_INLINE_SCATTER_64 ? (const uint8_t *)(entry - 1) : buffer;
}

/* Returns a few words for a syndrome. */
const char *syndrome_text(uint8_t syndrome);

#endif
