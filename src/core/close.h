/* The orderly end of a connection.
 *
 * The side that closes sends CLOSE once its operations have ended. If the other side holds a handle
 * from weft_connect(), it answers KEEP and the connection lives on. Otherwise it drains too and
 * sends its own CLOSE. A side that has sent and received CLOSE sends CLOSED, and is done when it
 * has also received that. */
#ifndef WEFT_CORE_CLOSE_H
#define WEFT_CORE_CLOSE_H

#include "core/peer.h"

/* Takes the steps that are due. Returns false if the connection is no longer ending. */
bool close_advance(struct peer *peer);

/* The program has a handle again. */
void close_call_off(struct peer *peer);

/* True if a new operation could never be sent. */
static inline bool close_refuses_more(const struct peer *peer)
{
    return (peer->close_sent || peer->close_received) && !peer->endpoint->addressed;
}

/* True if the program connected again after we had sent CLOSE, and still needs a connection. */
static inline bool close_wants_reconnect(const struct peer *peer)
{
    return peer->close_sent && peer->endpoint->closed_cleanly && !peer->worker->closing &&
           (peer->endpoint->addressed || !list_empty(&peer->backlog));
}

/* The close operation has passed its deadline or was canceled. */
void close_give_up(struct op *op, weft_status status);

/* Ends the close operation, if there is one. */
void close_finish(struct peer *peer, weft_status status);

/* Tells the other side why we are about to disconnect, if the link has room. */
void close_say_bye(struct peer *peer, const struct cause *cause);

void close_on_close(struct peer *peer, struct reader *frame);
void close_on_keep(struct peer *peer, struct reader *frame);
void close_on_closed(struct peer *peer, struct reader *frame);
void close_on_bye(struct peer *peer, struct reader *frame);

#endif
