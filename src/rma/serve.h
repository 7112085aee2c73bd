/* The owner's side of a work queue. */
#ifndef WEFT_RMA_SERVE_H
#define WEFT_RMA_SERVE_H

#include "connection/connection.h"

void serve_on_frame(struct connection *conn, struct reader *frame);

/* For a peer that has left: what it has posted takes effect, as its frames have. */
void serve_the_rest(struct connection *conn);

/* Before the link goes. */
void serve_close(struct connection *conn);

#endif
