/* The sending side of tagged messages. A short one travels whole; a long one is offered. */
#ifndef WEFT_TAGGED_SEND_H
#define WEFT_TAGGED_SEND_H

#include "connection/connection.h"

/* For a send that has credit; false if it must wait. */
bool tagged_start(struct connection *conn, struct op *op);

#endif
