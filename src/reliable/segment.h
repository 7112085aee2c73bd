/* A stored packet, sent but not yet acknowledged or arrived early, and the pool that they come
 * from. An idle session holds none. */
#ifndef WEFT_RELIABLE_SEGMENT_H
#define WEFT_RELIABLE_SEGMENT_H

#include "base/list.h"
#include "reliable/packet.h"

enum { SEGMENT_SIZES = 7, SEGMENT_SMALLEST = PACKET_MTU_MAX >> (SEGMENT_SIZES - 1) };

struct segment {
    struct list order; /* by sequence number */
    struct list queue; /* at the sender: fresh, in flight or lost */
    uint64_t sent_at, first_sent_at;
    uint32_t sequence, serial, first_serial;
    uint16_t length; /* of `bytes`: at the sender with the header, at the receiver without */
    uint8_t kind;    /* enum packet_kind */
    uint8_t size;    /* it has room for SEGMENT_SMALLEST << size */
    uint8_t losses;
    bool in_flight;
    _Alignas(8) uint8_t bytes[];
};

/* Zeroed, it is empty. */
struct segment_pool {
    struct segment *spare[SEGMENT_SIZES];
    size_t spare_bytes;
};

static inline size_t segment_room(const struct segment *segment)
{
    return (size_t)SEGMENT_SMALLEST << segment->size;
}

/* `length` is at most PACKET_MTU_MAX. Returns NULL if memory ran out. */
struct segment *segment_take(struct segment_pool *pool, size_t length);
void segment_give(struct segment_pool *pool, struct segment *segment);

/* Gives back every segment of a list of `order` nodes. */
void segment_give_all(struct segment_pool *pool, struct list *order);

/* Frees the spare segments. */
void segment_pool_trim(struct segment_pool *pool);

#endif
