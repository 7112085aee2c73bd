/* For a link that lets us map the peer's memory. Such accesses need no progress, so they must
 * notice by themselves that the owner has gone. */
#ifndef WEFT_CONNECTION_PROBE_H
#define WEFT_CONNECTION_PROBE_H

#include "connection/connection.h"

static inline bool peer_has_hung_up(const struct connection *conn)
{
    return atomic_load_explicit(conn->link->their_hang_up, memory_order_relaxed);
}

static inline bool peer_is_alive(const struct connection *conn)
{
    return likely(!peer_has_hung_up(conn) && clock_coarse() < conn->alive_until);
}

/* Asks the link, and returns WEFT_OK or the failure that its event will bring. */
weft_status peer_probe(struct connection *conn);

/* For any peer. One that we have asked to close may hang up and still be there. */
static inline weft_status peer_status(struct connection *conn)
{
    return !conn->alive_until || conn->state >= CONNECTION_CLOSE_SENT || peer_is_alive(conn)
               ? conn->foreseen
               : peer_probe(conn);
}

#endif
