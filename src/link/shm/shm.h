/* The shm transport: a ring each way in a sealed memfd. The client passes it over a Unix socket,
 * which then carries wake-ups and the descriptors of regions, and shows the peer's death at once.
 *
 * socket.c makes and ends links; traffic.c moves frames; doze.h is the protocol for sleeping. */
#ifndef WEFT_LINK_SHM_SHM_H
#define WEFT_LINK_SHM_SHM_H

#include "link/acceptor.h"
#include "link/memory.h"
#include "link/ring.h"
#include "link/shm/copier.h"
#include "link/shm/doze.h"

enum {
    /* A link uses the start of its ring, unless it is one of the few that move the most. */
    SHM_NARROW = 32 << 10,
    SHM_NARROW_FRAME = 8192 - RING_HEAD,
    SHM_WIDE_FRAME = (32 << 10) + RING_LINE - RING_HEAD,
    SHM_WIDE_LINKS = 4,
};

/* What one side writes for the other. The adjacent-line prefetcher makes lines come in pairs. */
struct shm_side {
    alignas(128) _Atomic uint64_t reported; /* how far it has read */
    alignas(128) atomic_uint doze;
    alignas(64) atomic_uint hang_up; /* the core's; see struct link */
};

/* One more than the position of the last frame that a side has taken, or 0. The other looks only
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
    struct link link;
    struct ring_writer writer;
    atomic_uint *their_doze;
    struct ring_reader reader;
    _Atomic uint64_t *our_mark;
    size_t wanted;        /* the length of a frame that found no room, or 0 */
    uint64_t last_active; /* in the transport's ticks */
    struct list node;     /* in `hot` or `cold` */
    int fenced_frames;    /* still to come before our doze word is cleared */
    bool hot, wide;
    enum shm_state state;
    uint64_t last_bulk;
    struct copier copier;
    atomic_uint *our_doze;
    struct shm_area *area;
    struct watch socket;
    struct task announce;
    int passed_fd; /* a region's, until `attach` takes it */
};

struct shm_transport {
    struct transport transport;
    struct poller poller;
    struct list hot;  /* links that were lately active: polled every round */
    struct list cold; /* the others: one at a time in turn, and all each tick */
    unsigned rounds;
    uint64_t tick, ticks;
    struct timer recheck;
    struct shm_link *wide[SHM_WIDE_LINKS];
    struct acceptor *acceptor;
};

static inline struct shm_link *shm_link_of(struct link *link)
{
    return container_of(link, struct shm_link, link);
}

static inline struct shm_transport *shm_of(struct transport *transport)
{
    return container_of(transport, struct shm_transport, transport);
}

/* traffic.c */
void shm_traffic_init(struct shm_transport *shm);
void shm_traffic_start(struct shm_link *link, struct shm_area *area, bool is_server);
void shm_traffic_stop(struct shm_link *link);
void shm_heat(struct shm_link *link);
/* Gives up every frame that the dead peer left. */
void shm_drain(struct shm_link *link);
/* True if a peer that has gone had taken every frame. */
bool shm_all_taken(const struct shm_link *link);
void *shm_reserve(struct link *link, size_t length, enum link_mode mode);
enum link_result shm_commit(struct link *link, size_t length, enum link_mode mode);
enum link_result shm_write(struct link *link, const void *head, size_t head_length,
                           const void *body, size_t body_length);

/* socket.c */
void shm_wake_peer(struct shm_link *link);
void shm_fail(struct shm_link *link, const struct cause *cause);

#endif
