/* The end of a connection, in every room. */
#ifndef WEFT_WORKER_LIFECYCLE_H
#define WEFT_WORKER_LIFECYCLE_H

#include "connection/connection.h"

/* See struct connection_hooks. */
void connection_stopped(struct connection *conn);
void connection_unlinking(struct connection *conn);

/* Disconnects. Then either connects again, or ends all operations, frees the connection and tells
 * the program. */
void connection_reap(struct connection *conn);

/* Runs the failure callbacks that have waited for weft_poll(), and returns how many. */
unsigned report_failures_due(weft_worker *worker);

#endif
