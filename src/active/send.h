/* The sending side of active messages. One that credit covers is pushed whole; any other is
 * announced first. */
#ifndef WEFT_ACTIVE_SEND_H
#define WEFT_ACTIVE_SEND_H

#include "connection/connection.h"

/* For the message at the head of the queue; false if it must wait. */
bool active_start(struct connection *conn, struct op *op);

#endif
