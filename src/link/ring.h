/* A ring of frames with one writer and one reader, in memory that the other side may scribble on.
 *
 * A frame starts on a cache line with one word, which holds its length and a stamp made from its
 * position. The reader polls that word, so a short frame costs one line and nothing else. Positions
 * only grow. The writer may wrap early and use just the start of the ring, which leaves the rest of
 * its pages untouched. */
#ifndef WEFT_LINK_RING_H
#define WEFT_LINK_RING_H

#include "base/bytes.h"

#include <stdalign.h>
#include <stdatomic.h>

enum {
    RING_LINE = 64,
    RING_HEAD = 8,
    RING_SIZE = 256 << 10,
    RING_REPORT = 4096, /* the reader tells of its progress once it has made this much */
};
#define RING_WRAP UINT32_MAX /* in place of a length: the next frame starts the next lap */

struct ring_writer {
    uint8_t *bytes;
    uint64_t position;
    uint64_t limit; /* up to here there is surely room */
    size_t size;    /* of the part in use */
    const _Atomic uint64_t *reported;
};

struct ring_reader {
    uint8_t *bytes;
    uint64_t position;
    uint64_t last_reported;
    _Atomic uint64_t *reported;
};

static inline size_t ring_footprint(size_t length)
{
    return (RING_HEAD + length + RING_LINE - 1) / RING_LINE * RING_LINE;
}

static inline _Atomic uint64_t *ring_word(uint8_t *bytes, uint64_t position)
{
    return (_Atomic uint64_t *)(bytes + position % RING_SIZE);
}

/* Never 0, which is what fresh memory holds. */
static inline uint32_t ring_stamp(uint64_t position)
{
    return (uint32_t)(position / RING_LINE) << 1 | 1;
}

/* Publishes the word at the writer's position, and moves on to `next`. */
static inline void ring_publish(struct ring_writer *writer, uint32_t length, uint64_t next)
{
    /* Old payload at `next` might look like the frame that belongs there. */
    _Atomic uint64_t *after = ring_word(writer->bytes, next);
    if (unlikely((uint32_t)atomic_load_explicit(after, memory_order_relaxed) == ring_stamp(next)))
        atomic_store_explicit(after, 0, memory_order_relaxed);

    /* Pairs with the acquire in ring_peek(). */
    atomic_store_explicit(ring_word(writer->bytes, writer->position),
                          (uint64_t)length << 32 | ring_stamp(writer->position),
                          memory_order_release);
    writer->position = next;
}

/* Looks at how far the reader is. Returns true if a frame fits, now or after a wrap. */
bool ring_has_room(struct ring_writer *writer, size_t length);

/* The slow half of ring_reserve(). It may publish a wrap, even if it returns false. */
bool ring_make_room(struct ring_writer *writer, size_t length);

/* Returns room for a frame of at most a quarter of writer->size, or NULL. */
static inline void *ring_reserve(struct ring_writer *writer, size_t length)
{
    if (unlikely(writer->position + ring_footprint(length) > writer->limit) &&
        !ring_make_room(writer, length))
        return NULL;
    return writer->bytes + writer->position % RING_SIZE + RING_HEAD;
}

static inline void ring_commit(struct ring_writer *writer, size_t length)
{
    ring_publish(writer, (uint32_t)length, writer->position + ring_footprint(length));
}

/* Returns the next frame's length, RING_WRAP, or 0 if there is none. */
static inline uint32_t ring_peek(const struct ring_reader *reader)
{
    uint64_t word =
        atomic_load_explicit(ring_word(reader->bytes, reader->position), memory_order_acquire);
    return (uint32_t)word == ring_stamp(reader->position) ? (uint32_t)(word >> 32) : 0;
}

/* Returns the frame of that length, or NULL if it is RING_WRAP or would leave the ring. */
static inline const uint8_t *ring_frame(const struct ring_reader *reader, uint32_t length)
{
    size_t offset = reader->position % RING_SIZE + RING_HEAD;
    return likely(length <= RING_SIZE - offset) ? reader->bytes + offset : NULL;
}

/* Pairs with the acquire in ring_has_room(): we have finished reading what we give back. */
static inline void ring_report(struct ring_reader *reader)
{
    reader->last_reported = reader->position;
    atomic_store_explicit(reader->reported, reader->position, memory_order_release);
}

/* Returns the position after the next frame or wrap. */
static inline uint64_t ring_after(const struct ring_reader *reader, uint32_t length)
{
    return reader->position + (length == RING_WRAP ? RING_SIZE - reader->position % RING_SIZE
                                                   : ring_footprint(length));
}

/* Passes a frame or a wrap. Returns true if it told the writer. */
static inline bool ring_consume(struct ring_reader *reader, uint32_t length)
{
    reader->position = ring_after(reader, length);
    if (likely(reader->position - reader->last_reported < RING_REPORT))
        return false;
    ring_report(reader);
    return true;
}

#endif
