/* Work requests, written straight into the send ring of a UD queue pair or a DC initiator.
 *
 * A request is a run of 16-byte segments that starts on a 64-byte block and may wrap around the
 * ring's end. All its fields are big-endian. None is longer than REQUEST_SIZE, so a ring has room
 * for `capacity` of them whatever they are, and its owner need count only requests. */
#ifndef WEFT_LINK_MLX5_SEND_RING_H
#define WEFT_LINK_MLX5_SEND_RING_H

#include "base/bytes.h"
#include "link/mlx5/barrier.h"

#include <infiniband/mlx5dv.h>

enum {
    SEGMENT_SIZE = 16,
    BLOCK_SIZE = MLX5_SEND_WQE_BB,
    REQUEST_SIZE = 4 * BLOCK_SIZE,
    /* The control segment and the address vector fill the first block. */
    SEND_ROOM = REQUEST_SIZE - BLOCK_SIZE,
    ACCESS_ROOM = SEND_ROOM - sizeof(struct mlx5_wqe_raddr_seg),
    SEND_INLINE_MAX = SEND_ROOM - sizeof(struct mlx5_wqe_inl_data_seg),
    PUT_INLINE_MAX = ACCESS_ROOM - sizeof(struct mlx5_wqe_inl_data_seg),
    SEND_PIECES_MAX = SEND_ROOM / sizeof(struct mlx5_wqe_data_seg),
    ACCESS_PIECES_MAX = ACCESS_ROOM / sizeof(struct mlx5_wqe_data_seg),
    DOORBELLS_MAX = 32,
};

/* A register has two halves that are written in turn, even by queue pairs that share it. */
struct doorbell {
    uint8_t *address;
    uint32_t half_size; /* 0 without BlueFlame */
    uint32_t offset;
};

/* The registers of one device context. No other thread has that context, so none needs a lock. */
struct doorbells {
    struct doorbell at[DOORBELLS_MAX];
};

struct send_ring {
    uint8_t *start, *end;
    volatile __be32 *record;
    struct doorbell *doorbell;
    uint32_t number; /* of the queue pair, shifted into place */
    uint32_t capacity;
    uint16_t head, mask; /* in blocks */
};

/* A request that is being written. */
struct request {
    uint8_t *first, *next;
    unsigned segments;
};

/* For a queue pair that has just left RESET. Returns 0 or an errno value. */
int send_ring_attach(struct send_ring *ring, struct ibv_qp *qp, struct doorbells *doorbells);

/* Each copies the handle's vector, and adds the remote queue's number and key. */
void vector_for_datagrams(struct mlx5_wqe_av *vector, struct ibv_ah *handle, uint32_t number,
                          uint32_t key);
void vector_for_target(struct mlx5_wqe_av *vector, struct ibv_ah *handle, uint32_t number,
                       uint64_t key);

static inline struct request request_begin(const struct send_ring *ring,
                                           const struct mlx5_wqe_av *vector)
{
    uint8_t *first = ring->start + (size_t)(ring->head & ring->mask) * BLOCK_SIZE;
    memcpy(first + SEGMENT_SIZE, vector, sizeof *vector);
    return (struct request){first, first + BLOCK_SIZE, BLOCK_SIZE / SEGMENT_SIZE};
}

static inline void *request_extend(const struct send_ring *ring, struct request *request)
{
    uint8_t *segment = request->next == ring->end ? ring->start : request->next;
    request->next = segment + SEGMENT_SIZE;
    request->segments++;
    return segment;
}

static inline void request_add_remote(const struct send_ring *ring, struct request *request,
                                      uint64_t address, uint32_t key)
{
    struct mlx5_wqe_raddr_seg *segment = request_extend(ring, request);
    *segment = (struct mlx5_wqe_raddr_seg){.raddr = htobe64(address), .rkey = htobe32(key)};
}

static inline void request_add_operands(const struct send_ring *ring, struct request *request,
                                        uint64_t operand, uint64_t compare)
{
    struct mlx5_wqe_atomic_seg *segment = request_extend(ring, request);
    *segment = (struct mlx5_wqe_atomic_seg){htobe64(operand), htobe64(compare)};
}

/* Up to SEND_PIECES_MAX or ACCESS_PIECES_MAX times. An adapter would read length 0 as 2 GiB. */
static inline void request_add_piece(const struct send_ring *ring, struct request *request,
                                     const void *bytes, uint32_t length, uint32_t key)
{
    if (length)
        mlx5dv_set_data_seg(request_extend(ring, request), length, key, (uintptr_t)bytes);
}

/* Up to SEND_INLINE_MAX or PUT_INLINE_MAX bytes. Nothing may follow. */
static inline void request_add_inline(const struct send_ring *ring, struct request *request,
                                      const void *bytes, uint32_t length)
{
    if (!length)
        return;
    struct mlx5_wqe_inl_data_seg *segment = request_extend(ring, request);
    segment->byte_count = htobe32(length | MLX5_INLINE_SEG);
    request->segments += (sizeof *segment + length - 1) / SEGMENT_SIZE;

    uint8_t *to = (uint8_t *)(segment + 1);
    size_t before_end = (size_t)(ring->end - to);
    if (likely(length <= before_end)) {
        copy_bytes(to, bytes, length);
    } else {
        memcpy(to, bytes, before_end);
        memcpy(ring->start, (const uint8_t *)bytes + before_end, length - before_end);
    }
}

/* Writes the control segment. The adapter hears of the request only from a doorbell. */
static inline void request_end(struct send_ring *ring, const struct request *request,
                               uint8_t opcode, bool signalled)
{
    __be32 *control = (__be32 *)request->first;
    control[0] = htobe32((uint32_t)ring->head << 8 | opcode);
    control[1] = htobe32(ring->number | request->segments);
    control[2] = signalled ? htobe32(MLX5_WQE_CTRL_CQ_UPDATE) : 0;
    control[3] = 0;
    ring->head += (request->segments + 3) / 4;
}

/* For a request that has ended, but that no doorbell has covered. */
static inline void request_signal(const struct request *request)
{
    ((__be32 *)request->first)[2] = htobe32(MLX5_WQE_CTRL_CQ_UPDATE);
}

/* A register takes whole, aligned stores in rising order, which memcpy does not promise. */
static inline void copy_to_register(const struct send_ring *ring, uint8_t *half,
                                    const struct request *request)
{
    typedef uint64_t chunk __attribute__((vector_size(SEGMENT_SIZE), may_alias));
    volatile chunk *to = (volatile chunk *)half, *end = to + request->segments;
    const uint8_t *block = request->first;
    do {
        const chunk *from = (const chunk *)(block == ring->end ? ring->start : block);
        to[0] = from[0];
        to[1] = from[1];
        to[2] = from[2];
        to[3] = from[3];
        block = (const uint8_t *)(from + 4);
        to += 4;
    } while (to < end);
}

/* Hands over all requests up to `last`. If that is the only new one it goes through the register
 * itself (BlueFlame), which spares the adapter a read of the ring. */
static inline void send_ring_ring(struct send_ring *ring, const struct request *last, bool alone)
{
    barrier_to_device(); /* the requests and their buffers, before the record */
    *ring->record = htobe32(ring->head);
    barrier_register(); /* the record, before the doorbell that makes the adapter read it */

    struct doorbell *doorbell = ring->doorbell;
    uint8_t *half = doorbell->address + doorbell->offset;
    if (alone && last->segments * SEGMENT_SIZE <= doorbell->half_size) {
        copy_to_register(ring, half, last);
    } else {
        uint64_t start;
        memcpy(&start, last->first, sizeof start);
        *(volatile uint64_t *)half = start;
    }
    barrier_register(); /* out of the write-combining buffer now, and before the next doorbell */
    doorbell->offset ^= doorbell->half_size;
}

#endif
