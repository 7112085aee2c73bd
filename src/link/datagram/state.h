/* What link.c and transport.c share. */
#ifndef WEFT_LINK_DATAGRAM_STATE_H
#define WEFT_LINK_DATAGRAM_STATE_H

#include "link/datagram/driver.h"
#include "link/datagram/liveness.h"
#include "reliable/engine.h"

struct roster {
    struct list links; /* oldest first */
    unsigned count;
};

struct datagram_state {
    struct datagram_transport *transport;
    const struct datagram_driver *driver;
    const struct transport_host *host;
    struct engine engine;

    struct roster owned;              /* by the core */
    struct roster answering, closing; /* bounded, because peers can drive them up */
    struct list busy;                 /* links to be settled in the next round */
    struct poller poller;
    struct task release; /* so that no frame stays held when progress returns */

    bool serving;
    struct list ports; /* struct ticket */
    struct witness *witness;
    uint8_t note[PACKET_NOTE_SIZE]; /* for our offers: how to find the witness */

    uint64_t now; /* of the burst that is being received, or 0 */
    uint64_t trimmed_at;
    uint64_t replies_since;
    unsigned replies;
};

/* What the core has been told. */
enum link_phase {
    PHASE_ANSWERING, /* nothing yet */
    PHASE_CONNECTING,
    PHASE_CONNECTED,
    PHASE_FAILED,
    PHASE_CLOSING, /* it has let go */
};

struct datagram_link {
    struct link link;
    struct datagram_state *state;
    struct datagram_path *path;
    enum link_phase phase;
    struct list node, busy;
    struct timer timer;
    uint64_t created_at; /* while answering */
    bool bursting;       /* a frame has left in this round, so more are worth gathering */
    bool holding;        /* LINK_HELD was returned, and no `writable` since */
    bool owes_writable;
    uint32_t needed;       /* the sequence number after the last frame that was not LINK_ASIDE */
    struct cause *failure; /* from datagram_fail(), if there was memory for it */
    weft_status failure_status;
    struct connection connection;
    struct liveness liveness;
};

static inline struct datagram_link *link_of_connection(struct connection *connection)
{
    return container_of(connection, struct datagram_link, connection);
}

/* Takes over `path`, and frees it if memory ran out. */
struct datagram_link *link_create(struct datagram_state *state, struct datagram_path *path,
                                  enum link_phase phase);
void link_destroy(struct datagram_link *link);
void link_no_memory(struct datagram_link *link);

/* Reads the path's limits, which must be complete by now. */
void link_offer(struct datagram_link *link);

/* Starts the handshake, and watches the peer at `witness` (may be NULL). False: out of memory. */
bool link_call(struct datagram_link *link, uint64_t target, uint64_t peer_id,
               const struct net_address *witness);

/* The handshake is over. An incoming link goes to `port`, or is closed if it is not `wanted`. */
void link_opened(struct datagram_link *link, bool wanted, struct link_port *port);

/* Has the link settled in the next round, or at the end of this burst. */
void link_touch(struct datagram_link *link);

/* Sends what is due on the busy links, tells the core what follows, and sets their timers.
 * Returns the number of events. */
unsigned links_settle(struct datagram_state *state, uint64_t now);

/* Sends the frames that the busy links hold. */
void links_release(struct datagram_state *state);

/* Sends all that waits for company or for its time. Returns false if an event is due. */
bool links_arm(struct datagram_state *state);

void note_write(uint8_t note[PACKET_NOTE_SIZE], uint64_t worker_id, uint16_t witness_port,
                const struct net_address *ip);

#endif
