/* Lets a closing worker go of its peers, once what was sent can outlast it. */
#ifndef WEFT_WORKER_HANG_UP_H
#define WEFT_WORKER_HANG_UP_H

#include "connection/connection.h"

/* No event tells that a link has drained, and looking costs a system call for each peer. */
enum { DRAIN_STEP_MS = 1 };

static inline struct connection *live_connection(struct list *node)
{
    const struct endpoint *endpoint = endpoint_in(node);
    return endpoint->failure ? NULL : endpoint->conn;
}

/* True while a disconnect could lose something that the program was told is done. */
bool owes_delivery(const struct connection *conn);

/* For a worker that is closing, and whose program has no open operation that could be ended. Fails
 * each endpoint as soon as its peer has all that was reported sent, or after the peer timeout. */
void drain_and_hang_up(weft_worker *worker);

#endif
