/* The sender's side of a full budget.
 *
 * Once the receiver has said FULL, sends leave the queue without credit and are parked here. Each
 * one's header is shown to the receiver, which keeps nothing of it, and the receiver may ask for
 * the oldest that matches a filter. So a receive reaches any message, however many lie before it.
 * One that the receiver takes becomes an offer; the others go in order when credit comes.
 * lookahead.h is the other side. */
#ifndef WEFT_TAGGED_PARKED_H
#define WEFT_TAGGED_PARKED_H

#include "connection/connection.h"

/* For the send at the head of the queue; false if it must wait. */
bool parked_start_or_show(struct connection *conn, struct op *op);

/* Sends one frame for the parked sends, if one is due. Only between two bodies. */
bool parked_advance(struct connection *conn);

void parked_remove(struct connection *conn, struct op *op);
void parked_abort(struct connection *conn, weft_status cause);

void parked_on_ask(struct connection *conn, struct reader *frame);
void parked_on_take(struct connection *conn, struct reader *frame);

#endif
