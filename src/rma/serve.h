/* The owner's side of a work queue. */
#ifndef WEFT_RMA_SERVE_H
#define WEFT_RMA_SERVE_H

#include "connection/connection.h"

void serve_on_frame(struct connection *conn, struct reader *frame);

/* Before the link goes. */
void serve_close(struct connection *conn);

#endif
