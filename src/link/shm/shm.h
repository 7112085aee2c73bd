/* The shm transport: a ring each way in a sealed memfd. The client passes it over a Unix socket,
 * which then carries wake-ups and the descriptors of regions, and shows the peer's death at once.
 *
 * socket.c makes and ends links; traffic.c moves frames; polling.c says which rings get a look. */
#ifndef WEFT_LINK_SHM_SHM_H
#define WEFT_LINK_SHM_SHM_H

#include "link/acceptor.h"
#include "link/memory.h"
#include "link/ring_link.h"
#include "link/shm/streaming_copy.h"

enum {
    /* A link uses the start of its ring, unless it is one of the few that move the most. */
    SHM_NARROW = 32 << 10,
    SHM_NARROW_FRAME = 8192 - RING_HEAD,
    SHM_WIDE_FRAME = (32 << 10) + RING_LINE - RING_HEAD,
    SHM_WIDE_LINKS = 4,
    SHM_LISTED_LINKS = 4,
};

/* What one side writes for the other. The adjacent-line prefetcher makes lines come in pairs. */
struct shm_side {
    alignas(128) _Atomic uint64_t reported; /* how far it has read */
    alignas(128) atomic_uint sleep_flag;
    alignas(64) atomic_uint hang_up; /* the core's; see struct link */
};

/* The position after the last frame that a side has taken. The other looks only
 * once that side has gone, so the line stays in its writer's cache. */
struct shm_mark {
    alignas(128) _Atomic uint64_t taken;
};

struct shm_area {
    struct shm_side sides[2]; /* the client's, the server's */
    struct shm_mark marks[2];
    alignas(4096) uint8_t rings[2][RING_SIZE];
};

/* The layout of struct shm_area. It is the first byte on the socket, and the locator's entry. */
enum { SHM_LAYOUT_VERSION = 1 };

enum shm_state { SHM_AWAITING_AREA, SHM_ANNOUNCING, SHM_RUNNING, SHM_DEAD };

struct shm_link {
    struct ring_link ring;
    size_t wanted;         /* the length of a frame that found no room, or 0 */
    uint64_t last_active;  /* in the transport's ticks */
    struct list node;      /* in `listed`, `warm` or `cold` */
    uint64_t seen;         /* the sum of both positions, at the last look */
    uint64_t seen_in;      /* the round in which that last changed */
    uint64_t fenced_until; /* our sleep flag is cleared once we have read this far; or 0 */
    bool listed, cold, wide;
    enum shm_state state;
    uint64_t last_bulk;
    struct streaming_copy copy;
    atomic_uint *our_sleep_flag;
    struct shm_area *area;
    struct watch socket;
    struct task announce;
    int passed_fd; /* a region's, until `attach` takes it */
};

struct shm_transport {
    struct transport transport;
    struct poller poller;
    unsigned (*serve)(struct shm_link *link); /* does its work, and returns how much */

    /* Running links, by how often they get a look; see polling.h. */
    struct list listed, warm, cold;
    unsigned listed_count, warm_count, cold_count, blocked_count;
    unsigned rest;      /* rounds between two looks at some of the others */
    uint64_t active_in; /* the last round in which frames were seen to move */
    bool expecting;     /* it counts in the loop's field of that name */
    uint64_t tick, ticks;
    struct timer recheck;
    struct shm_link *wide[SHM_WIDE_LINKS];
    struct acceptor *acceptor;
};

static inline struct shm_link *shm_link_of(struct link *link)
{
    return container_of(link, struct shm_link, ring.link);
}

static inline struct shm_transport *shm_of(struct transport *transport)
{
    return container_of(transport, struct shm_transport, transport);
}

static inline struct shm_transport *transport_of(const struct shm_link *link)
{
    return shm_of(link->ring.link.transport);
}

#endif
