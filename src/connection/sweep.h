/* Goes over all of a connection's open operations. */
#ifndef WEFT_CONNECTION_SWEEP_H
#define WEFT_CONNECTION_SWEEP_H

#include "connection/connection.h"

/* True if an operation that started before number `sequence` is open. */
bool has_older(const struct connection *conn, uint64_t sequence);

/* Ends the open operations for which `chosen` says so, of all or of those whose bytes the other
 * side has asked for. The caller pumps afterwards. */
typedef bool op_choice(const struct op *op, uint64_t argument);
void sweep_all(struct connection *conn, op_choice *chosen, uint64_t argument, weft_status status);
void sweep_transfers(struct connection *conn, op_choice *chosen, uint64_t argument,
                     weft_status status);

/* Ends the operations of a connection that has lost its link: those that had left, or all. */
void abort_started(struct connection *conn, weft_status cause, bool delivered);
void abort_queued(struct connection *conn, weft_status cause);

#endif
