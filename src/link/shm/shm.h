/* The shm transport: a ring each way in a sealed memfd. The client passes it over a Unix socket,
 * which then carries wake-ups and the descriptors of regions, and shows the peer's death at once.
 *
 * socket.c makes and ends links, and passing.c gets descriptors across. traffic.c moves frames.
 * pool.c says how large each ring is. polling.c says which get a look, helped by bell.c. */
#ifndef WEFT_LINK_SHM_SHM_H
#define WEFT_LINK_SHM_SHM_H

#include "base/ids.h"
#include "link/acceptor.h"
#include "link/memory.h"
#include "link/ring_link.h"
#include "link/shm/area.h"
#include "link/shm/streaming_copy.h"

enum { SHM_WIDE_FRAME = RING_SIZE / 8 + RING_LINE - RING_HEAD };

enum shm_state { SHM_AWAITING_AREA, SHM_ASKED_FOR_AREA, SHM_ANNOUNCING, SHM_RUNNING, SHM_DEAD };

/* How often a running link gets a look; see polling.h. */
enum shm_heat { SHM_UNPOLLED, SHM_LISTED, SHM_WARM, SHM_COLD, SHM_HEATS };

/* What a link's outgoing ring has of the pool. Times are in the pool's periods. */
struct shm_holding {
    struct list node; /* while it has any */
    size_t bytes;
    uint64_t load, load_at; /* bytes sent, halved in each period */
    uint64_t trim_at;       /* the ring has shrunk, and the rest is free once this is read; or 0 */
    bool lagged;            /* the ring has been full since it last grew */
};

/* In that period, a ring of up to that pace gets nothing. */
struct shm_refusal {
    uint64_t period, pace;
};

struct shm_pool {
    struct list holders;
    size_t links, fair;  /* the size that each of them can have */
    size_t bytes, extra; /* that are held; and of those, beyond fair sizes */
    int64_t earned;      /* bytes that may be taken from one ring for another */
    uint64_t earned_at;
    struct shm_refusal refusals[2]; /* of fair sizes, and of extras */
};

struct shm_link {
    struct ring_link ring;
    size_t wanted; /* the length of a frame that found no room, or 0 */
    enum shm_state state;
    enum shm_heat heat;
    struct list node;      /* in the list of that heat */
    struct list unarmed;   /* cold, and the peer might not wake us */
    uint64_t last_active;  /* in the transport's ticks */
    uint64_t seen;         /* the sum of both positions, at the last look */
    uint64_t seen_in;      /* the round in which that last changed */
    uint64_t belled_in;    /* the round since which the peer has to ring our bell; or 0 */
    uint64_t fenced_until; /* our sleep flag is cleared once we have read this far; or 0 */
    struct shm_area *area;
    struct shm_area *whole_area; /* a second mapping, with the annexes; or NULL */
    struct shm_side *ours, *theirs;
    struct shm_bell_page *their_bell; /* or NULL */
    unsigned their_slot;
    bool tried_bell;
    uint64_t id; /* among the transport's peers, once greeted; or 0 */
    struct shm_holding holding;
    struct streaming_copy copy;
    struct watch socket;
    struct task announce;
    pid_t process;  /* the peer's, or 0 if it has no number here */
    bool same_user; /* as ours */
    int area_fd;    /* kept for the server to fetch, until the greeting is over */
    int passed_fd;  /* a region's, until `attach` takes it */
};

struct shm_transport {
    struct transport transport;
    struct poller poller;
    unsigned (*serve)(struct shm_link *link); /* does its work, and returns how much */
    unsigned (*answer)(struct ring_link *bell, unsigned most); /* the same, for those that rang */

    struct list links[SHM_HEATS], unarmed;
    unsigned counts[SHM_HEATS];
    unsigned blocked_count, unbelled_count; /* links that want room; cold ones with no bell */
    unsigned rest;                          /* rounds between two looks at some of the others */
    uint64_t active_in;                     /* the last round in which frames were seen to move */
    bool expecting;                         /* it counts in the loop's field of that name */
    bool must_recheck;                      /* a sleep flag has left 0 since the last sleep */
    uint64_t tick, ticks;
    struct timer recheck;

    struct ids peers; /* greeted links */
    unsigned peer_count;
    struct shm_bell *bell; /* or NULL */
    struct shm_pool pool;
    struct shm_link *in_flight; /* its area may be waiting in the server's socket */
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

/* A full socket holds wake-ups enough, and a broken one is noticed by reading it. */
static inline void shm_say(const struct shm_link *link, uint8_t byte)
{
    send(link->socket.fd, &byte, 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* What a byte on the socket says. */
enum {
    SHM_LOOK = 0,    /* at the area */
    SHM_PASS = 0xfe, /* the area's descriptor itself, since the server cannot fetch it */
    SHM_BUSY = 0xff, /* in place of a verdict, from a server that gives up before it has the area */
};

#endif
