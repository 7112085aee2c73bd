/* Ends one operation early, wherever in its connection it is. */
#ifndef WEFT_CONNECTION_WITHDRAW_H
#define WEFT_CONNECTION_WITHDRAW_H

#include "connection/connection.h"

/* For any but a receive or a close. Returns as op_abort(). */
bool withdraw_op(struct op *op, weft_status status);

/* The other side needs no more of an offered message. */
void withdraw_unneeded(struct connection *conn, struct op *op);

#endif
