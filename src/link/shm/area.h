/* The memory that the two sides of a shm link share, and nobody else. Either may scribble on it. */
#ifndef WEFT_LINK_SHM_AREA_H
#define WEFT_LINK_SHM_AREA_H

#include "link/memory.h"
#include "link/ring.h"

#include <assert.h>

/* The layout of struct shm_area. It is the first byte on the socket, and the locator's entry. */
enum { SHM_LAYOUT_VERSION = 2 };

enum {
    SHM_TINY_FRAME = 13 * RING_LINE - RING_HEAD,
    SHM_TINY = 2 * (RING_HEAD + SHM_TINY_FRAME) + RING_LINE,
    SHM_PAGE_MAX = 64 << 10,
};

/* A descriptor that its process keeps open for a peer to fetch; see passing.h. */
struct shm_reference {
    uint64_t inode;
    uint64_t fd;
};

/* What one side writes for the other. Prefetchers fetch neighbouring lines: with `taken` next to a
 * sleep flag, a short message takes a tenth longer. */
struct shm_side {
    alignas(128) atomic_uint sleep_flag;
    atomic_uint hang_up; /* the core's; see struct link */

    /* See bell.h. */
    atomic_uint rings_bell; /* it has mapped the other side's */
    atomic_uint bell_slot;  /* in its own, plus 1; or 0 while it offers none */
    struct shm_reference bell;

    /* The position after the last frame that it has taken. The other looks only once this side has
     * gone or stalled, so the line stays in its writer's cache. */
    alignas(128) _Atomic uint64_t taken;
    alignas(64) _Atomic uint64_t reported; /* how far it has read */
};

/* Each array has the client's, and then the server's. A quiet link touches only the first page.
 * pool.h says when a ring moves to its large place, and how much of that it uses. */
struct shm_area {
    struct shm_side sides[2];
    alignas(128) uint8_t boards[2][LINK_BOARD_SIZE];
    uint8_t tiny[2][SHM_TINY];
    uint8_t gap[SHM_PAGE_MAX - 4096];
    uint8_t large[2][RING_SIZE];
    uint8_t annexes[2][LINK_ANNEX_SIZE]; /* mapped only when needed, to spare page tables */
};

static_assert(offsetof(struct shm_area, large) == SHM_PAGE_MAX,
              "the tiny rings fill the first page");

/* Sets up the ends that one side has of the two rings. */
static inline void shm_area_ends(struct shm_area *area, bool is_server, struct ring_writer *writer,
                                 struct ring_reader *reader)
{
    *writer = (struct ring_writer){.bytes = area->tiny[is_server],
                                   .other = area->large[is_server],
                                   .size = SHM_TINY,
                                   .reported = &area->sides[!is_server].reported};
    *reader = (struct ring_reader){.bytes = area->tiny[!is_server],
                                   .other = area->large[!is_server],
                                   .reported = &area->sides[is_server].reported};
}

#endif
