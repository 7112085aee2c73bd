/* A ring of frames with one writer and one reader, in memory that the other side may scribble on.
 *
 * A frame starts on a cache line with one word, which holds its length and a stamp made from its
 * position. The reader polls that word, so a short frame costs one line and nothing else. Positions
 * only grow, by RING_SIZE in each lap. The writer ends a lap with a jump, and may do so early,
 * which leaves the rest of its pages untouched. A jump can also lead to a second place in memory,
 * and back. So the writer alone decides how much memory the ring takes. */
#ifndef WEFT_LINK_RING_H
#define WEFT_LINK_RING_H

#include "base/bytes.h"

#include <stdalign.h>
#include <stdatomic.h>

enum {
    RING_LINE = 64,
    RING_HEAD = 8,
    RING_SIZE = 256 << 10,
    RING_REPORT = 8192, /* the most that a writer lets its reader go between two reports */
};

/* In place of a length: the next frame starts the next lap. The low bits say more. */
#define RING_JUMP UINT32_C(0xffffffe0)
enum {
    RING_JUMP_STRIDE = 15,    /* the reader reports at each multiple of 2 to this power */
    RING_JUMP_ELSEWHERE = 16, /* that lap is in the other place */
};

struct ring_writer {
    uint8_t *bytes;
    uint64_t position;
    uint64_t limit;   /* up to here there is surely room, in this lap */
    uintptr_t origin; /* where position 0 would be if all were in this lap; set with `limit` */
    size_t size;      /* of the part in use; it may grow at any time */
    const _Atomic uint64_t *reported;
    uint8_t *other;                  /* the other place */
    uint64_t moved_at;               /* the start of the first lap in this place */
    uint64_t jumped_from, jumped_to; /* of the last run of jumps */
};

/* RING_SIZE bytes can be read from both places, whatever the writer should use of them. */
struct ring_reader {
    uint8_t *bytes;
    uint64_t position;
    uint64_t report_at; /* never past the end of the lap */
    _Atomic uint64_t *reported;
    uint64_t stride_mask;
    uint8_t *other;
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

/* Looks at how far the reader is. Returns true if a frame fits, now or after a jump. */
bool ring_has_room(struct ring_writer *writer, size_t length);

/* The slow half of ring_reserve(). It may publish a jump, even if it returns false. */
bool ring_make_room(struct ring_writer *writer, size_t length);

/* True if a frame does not fit in what is left of this lap. A lap keeps its last line for the jump.
 */
static inline bool ring_lap_is_over(const struct ring_writer *writer, size_t length)
{
    return writer->position % RING_SIZE + ring_footprint(length) + RING_LINE > writer->size;
}

/* Both end the lap, which needs a line of room. The second goes on in `size` bytes of the other
 * place, where the reader must have nothing left to read. */
void ring_wrap(struct ring_writer *writer);
void ring_move(struct ring_writer *writer, size_t size);

/* The position after the last frame. */
static inline uint64_t ring_frames_end(const struct ring_writer *writer)
{
    return writer->position == writer->jumped_to ? writer->jumped_from : writer->position;
}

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

/* Returns room for a frame of at most half of writer->size, or NULL. */
static inline void *ring_reserve(struct ring_writer *writer, size_t length)
{
    return ring_fits(writer, length) || ring_make_room(writer, length) ? ring_at(writer) : NULL;
}

static inline void ring_commit(struct ring_writer *writer, size_t length)
{
    uint64_t position = writer->position, next = position + ring_footprint(length);
    uint8_t *bytes = writer->bytes;
    writer->position = next;
    ring_clear(ring_word(bytes, next), ring_stamp(next));
    ring_stamp_frame(ring_word(bytes, position), ring_stamp(position), (uint32_t)length);
}

/* Returns the next frame's length, a jump, or 0 if there is none. */
static inline uint32_t ring_peek(const struct ring_reader *reader)
{
    uint64_t word =
        atomic_load_explicit(ring_word(reader->bytes, reader->position), memory_order_acquire);
    return (uint32_t)word == ring_stamp(reader->position) ? (uint32_t)(word >> 32) : 0;
}

/* Returns the frame of that length, or NULL if it is a jump or would leave the ring. */
static inline const uint8_t *ring_frame(const struct ring_reader *reader, uint32_t length)
{
    size_t offset = reader->position % RING_SIZE + RING_HEAD;
    return likely(length <= RING_SIZE - offset) ? reader->bytes + offset : NULL;
}

/* Pairs with the acquire in ring_has_room(): we have finished reading what we give back. */
static inline void ring_report(struct ring_reader *reader)
{
    reader->report_at = (reader->position | reader->stride_mask) + 1;
    atomic_store_explicit(reader->reported, reader->position, memory_order_release);
}

/* Passes a jump, after which a report is due. */
void ring_follow(struct ring_reader *reader, uint32_t jump);

static inline bool ring_report_is_due(const struct ring_reader *reader)
{
    return unlikely(reader->position >= reader->report_at);
}

/* Passes a frame or a jump, and now and then tells the writer. */
static inline void ring_consume(struct ring_reader *reader, uint32_t length)
{
    if (length >= RING_JUMP)
        ring_follow(reader, length);
    else
        reader->position += ring_footprint(length);
    if (ring_report_is_due(reader))
        ring_report(reader);
}

#endif
