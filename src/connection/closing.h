/* Drives a connection through the closing states of state.h, as its operations end. */
#ifndef WEFT_CONNECTION_CLOSING_H
#define WEFT_CONNECTION_CLOSING_H

#include "connection/connection.h"

static inline bool closing_is_under_way(const struct connection *conn)
{
    return conn->wants_close || conn->state > CONNECTION_OPEN || !list_empty(&conn->closes);
}

/* Takes a step, and returns false if none is due. */
bool closing_advance(struct connection *conn);

/* Changes the state and sends what that calls for. Returns false if the event is out of place. */
bool closing_step(struct connection *conn, enum connection_event event);

#endif
