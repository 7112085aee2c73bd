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
    RING_REPORT = 8192, /* the reader tells of its progress at each multiple of this */
};
#define RING_WRAP UINT32_MAX /* in place of a length: the next frame starts the next lap */

struct ring_writer {
    uint8_t *bytes;
    uint64_t position;
    uint64_t limit;   /* up to here there is surely room, in this lap */
    uintptr_t origin; /* where position 0 would be if all were in this lap; set with `limit` */
    size_t size;      /* of the part in use */
    const _Atomic uint64_t *reported;
};

struct ring_reader {
    uint8_t *bytes;
    uint64_t position;
    uint64_t report_at;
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
    return (uint32_t)(position / (RING_LINE / 2)) + 1; /* a position starts a line */
}

/* Old payload in the word of the next frame might look like that frame. */
static inline void ring_clear(_Atomic uint64_t *word, uint32_t stamp)
{
    if (unlikely((uint32_t)atomic_load_explicit(word, memory_order_relaxed) == stamp))
        atomic_store_explicit(word, 0, memory_order_relaxed);
}

/* Pairs with the acquire in ring_peek(). */
static inline void ring_stamp_frame(_Atomic uint64_t *word, uint32_t stamp, uint64_t length)
{
    atomic_store_explicit(word, (length << 32) + stamp, memory_order_release);
}

/* Publishes the word at the writer's position, and moves on to `next`. */
static inline void ring_publish(struct ring_writer *writer, uint32_t length, uint64_t next)
{
    uint64_t position = writer->position;
    uint8_t *bytes = writer->bytes;
    writer->position = next;
    ring_clear(ring_word(bytes, next), ring_stamp(next));
    ring_stamp_frame(ring_word(bytes, position), ring_stamp(position), length);
}

/* Looks at how far the reader is. Returns true if a frame fits, now or after a wrap. */
bool ring_has_room(struct ring_writer *writer, size_t length);

/* The slow half of ring_reserve(). It may publish a wrap, even if it returns false. */
bool ring_make_room(struct ring_writer *writer, size_t length);

static inline bool ring_fits(const struct ring_writer *writer, size_t length)
{
    return likely(writer->position + ring_footprint(length) <= writer->limit);
}

/* Where the next frame goes, if it fits. */
static inline uint8_t *ring_at(const struct ring_writer *writer)
{
    return (uint8_t *)(writer->origin + writer->position) +
           RING_HEAD; /* NOLINT(performance-no-int-to-ptr) */
}

/* Returns room for a frame of at most a quarter of writer->size, or NULL. */
static inline void *ring_reserve(struct ring_writer *writer, size_t length)
{
    return ring_fits(writer, length) || ring_make_room(writer, length) ? ring_at(writer) : NULL;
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
    reader->report_at = (reader->position | (RING_REPORT - 1)) + 1;
    atomic_store_explicit(reader->reported, reader->position, memory_order_release);
}

/* Returns the position after the next frame or wrap. */
static inline uint64_t ring_after(const struct ring_reader *reader, uint32_t length)
{
    return reader->position + (length == RING_WRAP ? RING_SIZE - reader->position % RING_SIZE
                                                   : ring_footprint(length));
}

static inline bool ring_report_is_due(const struct ring_reader *reader)
{
    return unlikely(reader->position >= reader->report_at);
}

/* Passes a frame or a wrap, and now and then tells the writer. */
static inline void ring_consume(struct ring_reader *reader, uint32_t length)
{
    reader->position = ring_after(reader, length);
    if (ring_report_is_due(reader))
        ring_report(reader);
}

#endif
