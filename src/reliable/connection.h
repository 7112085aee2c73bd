/* One connection's traffic: what an arriving packet does, and what is sent when. */
#ifndef WEFT_RELIABLE_CONNECTION_H
#define WEFT_RELIABLE_CONNECTION_H

#include "base/map.h"
#include "reliable/acks.h"
#include "reliable/reorder.h"

#include <sys/uio.h>

enum { ENGINE_BURST = 64 };

enum connection_state {
    CONNECTION_NEW,
    CONNECTION_CALLING,   /* CONNECT was sent */
    CONNECTION_ANSWERING, /* ACCEPT was sent, but the caller has not shown that it got it */
    CONNECTION_OPEN,
    CONNECTION_CLOSING, /* sends what is left, and delivers no more */
    CONNECTION_ENDED,
};

enum connection_end {
    END_CLOSED,    /* by either side; if by the peer, all that it sent was delivered */
    END_REFUSED,   /* the target is not there */
    END_VERSION,   /* see peer_version */
    END_FORGOTTEN, /* the peer dropped the handshake before its end; another may succeed */
    END_RESET,     /* the peer does not know the connection, or is gone */
    END_STUCK,     /* one packet never gets through, though others do */
};

/* Lives inside its owner. */
struct connection {
    struct engine *engine;
    enum connection_state state;
    enum connection_end end;
    uint64_t id, peer_id, target;
    struct handshake_params params, peer_params;
    uint8_t peer_version;
    size_t mtu; /* of both sides */
    struct acks acks;
    struct reorder reorder;
    struct segment *reserved;

    uint32_t seen;       /* the highest serial that has arrived */
    uint32_t seen_whole; /* the same, when there last was no gap */
    uint64_t ack_at;     /* when an ack is due, or NEVER */
    uint64_t arrived_at; /* the last packet in order */
    uint64_t handshake_at;
    uint64_t retry_at; /* after the driver was full or memory ran out, or NEVER */
    uint64_t heard_at; /* when the peer last showed that packets travel both ways */
    unsigned calls;
    bool conversing; /* that packet had a quick reply, so the next one's ack may wait for a ride */
    bool confirmed;  /* the peer is past the handshake */
    bool delivering; /* the expected packet may be among the early ones, which no map can say */
    bool ping_owed, close_owed, reset_owed;
};

/* Inside `opened` and `deliver` the owner may reserve, commit, close and flush. */
struct engine_events {
    uint64_t (*random)(struct engine *engine);
    /* Is this CONNECT meant for us? */
    bool (*wanted)(struct engine *engine, uint64_t target);
    /* Returns a connection, after connection_init(), for a caller at `source`; or NULL for now. */
    struct connection *(*admit)(struct engine *engine, const void *source);
    /* Sends a packet that belongs to no connection. It may be left out. */
    void (*reply)(struct engine *engine, const void *source, const struct iovec *packet);
    /* Returns how many packets were taken. */
    unsigned (*send)(struct connection *connection, const struct iovec *packets, unsigned count);
    void (*opened)(struct connection *connection);
    void (*deliver)(struct connection *connection, const void *frame, size_t length);
};

struct engine {
    const struct engine_events *events;
    uint64_t patience; /* for an unfinished handshake that a peer began, and for a stuck packet */
    struct map by_id, by_peer_id;
    struct segment_pool pool;
    struct reorder_store early;
    uint64_t dropped; /* malformed, stale or foreign packets */
};

/* The owner then fills in `params`, within the limits of packet.h. */
void connection_init(struct connection *connection, struct engine *engine);

/* Frees what the connection holds, in any state, and tells the peer nothing. */
void connection_free(struct connection *connection);

/* Starts the handshake. Returns false if memory ran out. */
bool connection_call(struct connection *connection, uint64_t target);

/* Returns room for a frame of 1 to mtu - PACKET_HEADER bytes, or NULL if the window is full or
 * memory ran out. Commit follows at once. */
void *connection_reserve(struct connection *connection, size_t length);
void connection_commit(struct connection *connection, size_t length);

/* Frames that were committed and have not been sent once. */
static inline uint32_t connection_unsent(const struct connection *connection)
{
    return connection->acks.next_sequence - connection->acks.next_unsent;
}

/* Ends the connection once the peer has everything. */
void connection_close(struct connection *connection);

/* Ends a connection that has not ended, and has the next flush tell the peer. */
void connection_abort(struct connection *connection, enum connection_end end);

/* Sends all that is due. */
void connection_flush(struct connection *connection, uint64_t now);
uint64_t connection_deadline(const struct connection *connection);

/* ---- For engine.c ---- */

static inline void connection_end(struct connection *connection, enum connection_end end)
{
    connection->state = CONNECTION_ENDED;
    connection->end = end;
}

/* For DATA, CLOSE, ACK and PING. */
bool connection_plausible(const struct connection *connection, const struct packet *packet);
void connection_receive(struct connection *connection, const struct packet *packet, uint64_t now);

#endif
