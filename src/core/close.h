/* The orderly end of a connection.
 *
 * The side that closes sends CLOSE once its operations have ended. If the other side holds a handle
 * from weft_connect(), it answers KEEP and the connection lives on. Otherwise it drains too and
 * sends its own CLOSE. A side that has sent and received CLOSE sends CLOSED, and is done when it
 * has also received that. What the program starts after our CLOSE waits for a KEEP or for the next
 * connection. A close that the program overtakes by connecting again sends a FLUSH instead. */
#ifndef WEFT_CORE_CLOSE_H
#define WEFT_CORE_CLOSE_H

#include "core/peer.h"

/* For the last handle. Returns what its caller should. */
weft_status close_begin(struct peer *peer, weft_op *outer);

/* The program has a handle again. */
void close_call_off(struct peer *peer);

static inline bool close_is_under_way(const struct peer *peer)
{
    return peer->closing || peer->close_sent || peer->close_received || !list_empty(&peer->closes);
}

/* Takes a step, and returns false if none is due. */
bool close_advance(struct peer *peer);

/* True if a new operation could never be sent. */
static inline bool close_refuses_more(const struct peer *peer)
{
    return (peer->close_sent || peer->close_received) && !peer->endpoint->addressed;
}

/* A close operation has passed its deadline or was canceled. Returns as op_abort(). */
bool close_give_up(struct op *op, weft_status status);

/* Ends a close operation, and before it the receives that it covers. */
void close_end(struct op *op, weft_status status);

/* Ends the close operations that our CLOSE stood for, or all. */
void close_finish(struct peer *peer, bool all, weft_status status);

/* Tells the other side why we are about to disconnect, if the link has room. */
void close_say_bye(struct peer *peer, const struct cause *cause);

void close_on_close(struct peer *peer, struct reader *frame);
void close_on_keep(struct peer *peer, struct reader *frame);
void close_on_closed(struct peer *peer, struct reader *frame);
void close_on_leaving(struct peer *peer, struct reader *frame);
void close_on_bye(struct peer *peer, struct reader *frame);

#endif
