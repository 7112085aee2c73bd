/* A peer: one endpoint's connection, from the first attempt until it is reaped. */
#ifndef WEFT_CORE_PEER_H
#define WEFT_CORE_PEER_H

#include "base/ids.h"
#include "core/endpoint.h"
#include "core/frame.h"

enum peer_state { PEER_CONNECTING, PEER_READY, PEER_FAILED };

/* What a link's `owner` is. */
enum link_role { LINK_RETIRED, LINK_OF_PEER, LINK_OF_ATTEMPT, LINK_OF_STRANGER };

/* The body that is coming in; see receive.h. */
struct sink {
    size_t remaining;
    struct cursor *cursor;
    void (*finish)(struct peer *peer, weft_status status);
    struct op *op;
    struct cursor own;   /* for a body that no operation takes */
    weft_region *region; /* that a put writes; NULL if it is refused */
    union {
        struct {
            uint64_t id, offset, length, data;
            uint8_t flags;
        } put;
        struct {
            struct message *message;
            struct {
                void (*abandon)(void *context, void *buffer);
                void *context;
            } placed; /* for an active message in its handler's buffer */
        };
    };
};

struct peer {
    /* Sending: backlog.h. */
    struct link *link;
    bool clear; /* nothing waits, so a message may go straight to the link */
    bool fenced;
    bool transfers_turn;
    bool stalled; /* for want of credit */
    uint8_t state, rank;
    uint32_t eager_limit;
    int64_t credit;
    weft_endpoint *endpoint;
    weft_worker *worker;
    int64_t allowance; /* the credit that the other side has left, as far as we have seen */
    int64_t refill_at;
    uint64_t messages_sent, bytes_sent, messages_received, bytes_received, accesses;
    struct remote *last_remote;

    struct list backlog;   /* operations in the order started */
    struct list transfers; /* bodies that the other side asked for */
    struct list controls;  /* frames without a body, which pass both */
    struct list held;
    struct list awaiting;
    struct op *stream; /* whose body is partly sent */
    size_t stream_left;
    struct ids ids;
    uint32_t requests;  /* in flight */
    uint32_t unordered; /* gets and native accesses in flight, which later frames could overtake */
    uint32_t answers;   /* owed to the other side and queued */
    uint32_t offers;    /* of the other side, among our messages */
    uint64_t withdrawn; /* offers, each of which may still draw a FETCH */
    struct sink sink;

    /* Credit: credit.h. */
    struct list budget_node;
    uint64_t refilled;
    uint64_t credit_stalls;

    /* Remote memory: access.h, remote.h and region.h. */
    bool unconfirmed; /* an access was sent since the last FLUSH */
    bool attaching;
    int16_t our_fault;   /* of an access of ours that nobody waits for */
    int16_t their_fault; /* of one of theirs */
    uint32_t flushes;    /* in flight */
    uint64_t flushed_messages;
    uint64_t attach_key;
    struct op *attach_op;
    struct map remotes; /* their regions, by key */
    struct map granted; /* ours that they have attached */
    struct list accessor_node;

    /* Closing: close.h. */
    bool closing, close_sent, close_received, closed_sent;
    struct op *close_op;

    struct connector *connector;
    bool dialed;
    bool link_failed;
    struct list failed_node;
};

/* Gives the endpoint a peer that is not yet connected. Returns NULL if memory ran out. */
struct peer *peer_new(weft_endpoint *endpoint);

/* Starts to connect if this is the endpoint's first use. Returns WEFT_OK if endpoint->peer can
 * take operations, or sets the last error. */
weft_status peer_demand(weft_endpoint *endpoint);

/* Hands it a link on which the greeting has ended. */
void peer_connected(struct peer *peer, struct link *link);

/* For endpoint_fail(): stops all traffic, and queues the peer for peer_reap(). */
void peer_stop(struct peer *peer, const struct cause *cause);

/* Disconnects, ends all operations, frees the peer and tells the program. */
void peer_reap(struct peer *peer);

__attribute__((cold)) void peer_protocol_error(struct peer *peer, const char *problem);
__attribute__((cold)) void peer_no_memory(struct peer *peer);

void peer_add_counters(const struct peer *peer, weft_counters *sum);
void counters_add(weft_counters *sum, const weft_counters *more);

#endif
