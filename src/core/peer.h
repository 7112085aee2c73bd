/* A peer: one endpoint's connection, from the first attempt until it is reaped. */
#ifndef WEFT_CORE_PEER_H
#define WEFT_CORE_PEER_H

#include "base/ids.h"
#include "core/endpoint.h"
#include "core/frame.h"

enum peer_state {
    PEER_CONNECTING,
    PEER_READY,
    PEER_RESTARTING, /* its link has ended with nothing lost, and it will connect again */
    PEER_FAILED,
};

/* What a link's `owner` is. */
enum link_role {
    LINK_RETIRED,
    LINK_OF_PEER,
    LINK_OF_WAITING_PEER, /* see unhandled.h */
    LINK_OF_ATTEMPT,
    LINK_OF_STRANGER,
};

/* The body that is coming in; see receive.h. */
struct sink {
    size_t remaining;
    struct cursor *cursor;
    void (*finish)(struct peer *peer, weft_status status);
    struct op *op;
    struct offer *offer;
    uint32_t length;     /* of an offer's slice */
    struct cursor own;   /* for a body that no operation takes */
    weft_region *region; /* that a put writes; NULL if it is refused */
    union {
        struct accumulation *accumulation;
        struct {
            uint64_t id, offset, length, data;
            uint8_t flags;
        } put;
        struct {
            struct message *message;
            struct placement {
                void (*abandon)(void *context, void *buffer);
                void *context;
            } placed; /* for an active message in its handler's buffer */
        };
    };
};

/* What each side knows of the other's regions; see remote.h and target.h. */
struct peer_regions {
    struct peer *peer;
    struct map remotes; /* theirs, by key */
    uint64_t attach_key;
    struct op *attach_op;
    uint32_t writes_at_attach;
    struct map granted; /* ours that they have attached */
    struct list node;   /* in worker->accessors */
};

struct peer {
    /* Sending: backlog.h. */
    struct link *link;
    bool clear;      /* nothing waits, so a message may go straight to the link */
    bool accessible; /* the same for an access to mapped memory */
    bool fenced;     /* no access may start */
    bool transfers_turn;
    bool stalled; /* for want of credit */
    bool full;    /* and the other side has said that none will come for now */
    uint8_t state, rank;
    uint32_t eager_limit, active_limit;
    int64_t credit;
    struct endpoint *endpoint;
    weft_worker *worker;
    int64_t allowance; /* the credit that the other side has left, as far as we have seen */
    int64_t refill_at;
    uint64_t messages_sent, bytes_sent, messages_received, bytes_received, accesses;
    struct remote *last_remote;
    uint64_t alive_until; /* for how long we trust that it lives; 0 until we map its memory */

    uint64_t sequence;       /* of the next operation */
    struct list message_ops; /* each of these three in the order started */
    struct list access_ops;  /* with the flushes and fences among them */
    struct list fences;      /* that have not ended */
    struct list flush_ops;   /* that have got past the accesses, and wait for earlier messages */
    struct parked *parked;   /* sends that have left `message_ops` without credit */
    struct op *announced;    /* an active message that holds up `message_ops` */
    struct list transfers;   /* bodies that the other side asked for */
    struct list controls;    /* frames without a body, which pass all others */
    struct list held;
    struct list awaiting;
    struct op *stream; /* whose body is partly sent */
    uint64_t stream_left;
    struct ids ids;
    uint32_t requests;  /* in flight */
    uint32_t unordered; /* gets and native accesses in flight, which later frames could overtake */
    uint32_t answers;   /* owed to the other side and queued */
    bool link_full;     /* the link has just refused a frame, so no later one may slip in */
    bool paused;        /* the queues are being swept */
    bool heard;         /* the other side has the connection too */
    bool put_off;       /* the other side has no room for `announced` */
    bool dropped;       /* we have given up a message that had begun to arrive */

    uint8_t quiet_ticks; /* since the program last took one of its waiting messages */

    /* Receiving: receive.h, offer.h, lookahead.h and announcement.h. */
    uint32_t progress; /* changes whenever bytes for a receive or an offer come */
    struct sink *sink; /* a blank one while no body is open */
    struct map offers; /* of the other side, by id */
    struct lookahead *lookahead;
    struct announcement *announcement;
    struct unhandled *unhandled;
    uint32_t stopped_at;       /* when a receive last gave its message back, in milliseconds */
    uint32_t stopped_progress; /* and `progress` then */

    struct connector *connector;

    /* Closing: close.h. */
    struct list closes; /* operations, in the order started */
    bool closing : 1, close_sent : 1, close_received : 1, closed_sent : 1, closed_received : 1;
    bool dialed : 1, link_failed : 1, aborted : 1;
    bool leaving : 1;               /* its worker is closing, and takes nothing more */
    bool said_bye : 1, has_all : 1; /* its last words, which tell more than the link can */

    /* Credit: credit.h. */
    bool starved;
    bool deferred; /* see backlog_must_wait() */
    uint32_t overdraft;
    union {
        struct list budget_node;
        struct list failed_node; /* once it has stopped */
    };
    uint64_t refilled;
    uint64_t credit_stalls;

    /* Remote memory: access.h, remote.h and region.h. */
    struct peer_regions *regions; /* a blank one until either side uses a region */
    uint64_t flushed_messages;
    bool unconfirmed; /* an access was sent since the last FLUSH */
    bool attaching;
    int16_t our_fault;   /* of an access of ours that nobody waits for */
    int16_t their_fault; /* of one of theirs */
    int16_t verdict;     /* the failure that a look at the link foretold, before its event */
    uint32_t flushes;    /* in flight */
    uint32_t writes_sent, writes_served; /* frames that change memory, and get no answer */
    uint32_t unobserved;                 /* open operations whose callers were told "done" */
    uint32_t flushed_writes;
    uint32_t offered; /* messages since the last FLUSH whose senders still wait */
};

/* Gives the endpoint a peer that is not yet connected. Returns NULL if memory ran out. */
struct peer *peer_new(struct endpoint *endpoint);

/* Makes peer->regions writable. Returns false, having failed the peer, if memory ran out. */
bool peer_use_regions(struct peer *peer);

/* Starts to connect if this is the endpoint's first use. Returns WEFT_OK if endpoint->peer can
 * take operations, or sets the last error. */
weft_status peer_demand(struct endpoint *endpoint);

/* Hands it a link on which the greeting has ended. */
void peer_connected(struct peer *peer, struct link *link);

/* For endpoint_fail(): stops all traffic, and queues the peer for peer_reap(). */
void peer_stop(struct peer *peer, const struct cause *cause);

/* The link has ended with nothing lost on either side. The peer connects again if the program still
 * needs it, and otherwise fails with WEFT_ERR_CLOSED. */
void peer_finish(struct peer *peer, const char *text);

/* Gives up the link of a peer that has stopped. Not for use inside a link's event. */
void peer_disconnect(struct peer *peer);

/* Disconnects. Then either connects again, or ends all operations, frees the peer and tells the
 * program. */
void peer_reap(struct peer *peer);

/* An operation has ended whose caller was told long ago that it was done. */
void peer_unobserved_ended(struct peer *peer, const struct op *op, weft_status status);

/* True if frames have left that the other side's worker is not known to have seen. */
static inline bool peer_has_unconfirmed(const struct peer *peer)
{
    return peer->unconfirmed || peer->flushes || peer->flushed_messages != peer->messages_sent;
}

/* The same, for those that the program may have been told are done. */
static inline bool peer_may_lose(const struct peer *peer)
{
    return peer->flushes || peer->flushed_writes != peer->writes_sent ||
           peer->flushed_messages + peer->offered != peer->messages_sent;
}

static inline void peer_confirm_all(struct peer *peer)
{
    peer->unconfirmed = false;
    peer->flushed_messages = peer->messages_sent;
    peer->flushed_writes = peer->writes_sent;
    peer->offered = 0;
}

__attribute__((cold)) void peer_protocol_error(struct peer *peer, const char *problem);
__attribute__((cold)) void peer_no_memory(struct peer *peer);

void peer_add_counters(const struct peer *peer, weft_counters *sum);
void counters_add(weft_counters *sum, const weft_counters *more);

#endif
