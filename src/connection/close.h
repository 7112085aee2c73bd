/* A close, as the program and the other side ask for it; state.h has the protocol.
 *
 * What the program starts after our CLOSE waits for a KEEP or for the next link. A close that the
 * program overtakes by connecting again sends a FLUSH instead. */
#ifndef WEFT_CONNECTION_CLOSE_H
#define WEFT_CONNECTION_CLOSE_H

#include "connection/connection.h"

/* For the last handle; it covers the receives posted before number `receives`. Returns what its
 * caller should. */
weft_status close_begin(struct connection *conn, weft_op *outer, uint64_t receives);

/* The program has a handle again. */
void close_call_off(struct connection *conn);

/* A close operation has passed its deadline or was canceled. Returns as op_abort(). */
bool close_give_up(struct op *op, weft_status status);

/* Ends the close operations that our CLOSE stood for, or all. */
void close_finish(struct connection *conn, bool all, weft_status status);

void close_on_close(struct connection *conn, struct reader *frame);
void close_on_keep(struct connection *conn, struct reader *frame);
void close_on_closed(struct connection *conn, struct reader *frame);
void close_on_leaving(struct connection *conn, struct reader *frame);
void close_on_bye(struct connection *conn, struct reader *frame);

#endif
