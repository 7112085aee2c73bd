/* The initiator's side of remote access: put, get and atomics.
 *
 * An access goes one of four ways: the CPU does it in mapped memory, the link's device does it, it
 * joins the work queue to a neighbor, or a frame asks the target to. */
#ifndef WEFT_RMA_ACCESS_H
#define WEFT_RMA_ACCESS_H

#include "connection/connection.h"

/* The entries of struct op_class. */
bool access_start(struct connection *conn, struct op *op);
bool access_start_import(struct connection *conn, struct op *op);
void access_answered(struct connection *conn, struct op *op, weft_status status, uint64_t value,
                     struct reader *frame);
void access_done_natively(struct connection *conn, struct op *op, weft_status status, uint64_t old);

/* A slice of the answer to a get. */
void access_on_data(struct connection *conn, struct reader *frame);

#endif
