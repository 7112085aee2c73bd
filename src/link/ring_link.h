/* A link whose frames travel in a pair of shared rings, laid open for speed.
 *
 * The core writes short frames itself. The transport lists the few rings that are busiest, and in a
 * round that the loop skips, the core looks at those itself. */
#ifndef WEFT_LINK_RING_LINK_H
#define WEFT_LINK_RING_LINK_H

#include "link/link.h"
#include "link/ring.h"
#include "link/sleep_flag.h"

enum { RING_BATCH = 32 }; /* frames from one link in one round */

struct ring_link {
    struct link link;
    struct ring_writer writer;
    struct ring_reader reader;
    struct ring_link *next; /* in the list */
    atomic_uint *their_sleep_flag;
    _Atomic uint64_t *taken; /* the position after the last frame that we took */

    /* Gives up to `most` frames as events, and returns how many. Reports to the writer if that is
     * due. */
    unsigned (*receive)(struct ring_link *ring, unsigned most);
    /* Wakes the other side if it sleeps for one of these reasons. */
    void (*wake)(struct ring_link *ring, unsigned reasons);
};

static inline struct ring_link *ring_link_of(struct link *link)
{
    return container_of(link, struct ring_link, link);
}

/* The reader still has the lines ahead from the last lap, and a stream would wait for each. So the
 * writer asks for as many as it has just used, unless the frame is so long that a string
 * instruction copies it, which is faster without. */
enum { RING_AHEAD = 4 * RING_LINE, RING_AHEAD_MAX = 2048 + RING_LINE };

/* Returns true if `wake` must be called for the frame. */
static inline bool ring_link_commit(struct ring_link *ring, size_t length)
{
    uint8_t *frame = ring_at(&ring->writer);
    ring_commit(&ring->writer, length);
    size_t footprint = ring_footprint(length);
    for (size_t line = 0; line < footprint && footprint <= RING_AHEAD_MAX; line += RING_LINE)
        __builtin_prefetch(frame + max_size(footprint, RING_AHEAD) + line, 1);
    return sleep_flag_is_set(ring->their_sleep_flag);
}

/* The same steps for a frame of one line that fits. The line after it is read
 * first, so that the line which the reader polls is written in one burst. */
struct ring_line {
    uint8_t *end;
    uint32_t next_stamp;
};

static inline struct ring_line ring_link_reserve_line(struct ring_link *ring)
{
    ring->writer.position += RING_LINE;
    struct ring_line line = {ring_at(&ring->writer) - RING_HEAD, ring_stamp(ring->writer.position)};
    ring_clear((_Atomic uint64_t *)line.end, line.next_stamp);
    return line;
}

static inline uint8_t *ring_line_frame(struct ring_line line)
{
    return line.end - RING_LINE + RING_HEAD;
}

static inline bool ring_link_commit_line(struct ring_link *ring, struct ring_line line,
                                         size_t length)
{
    ring_stamp_frame((_Atomic uint64_t *)(line.end - RING_LINE), line.next_stamp - 2, length);
    __builtin_prefetch(line.end + RING_AHEAD, 1);
    return sleep_flag_is_set(ring->their_sleep_flag);
}

/* Before a frame is handled, because the program may exit from the callback that it leads to. */
static inline void ring_link_mark(struct ring_link *ring, uint64_t after)
{
    atomic_store_explicit(ring->taken, after, memory_order_relaxed);
}

#endif
