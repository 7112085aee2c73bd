/* Accumulates: arrays that are combined into a region, a frame's worth at a time. */
#ifndef WEFT_RMA_ACCUMULATE_H
#define WEFT_RMA_ACCUMULATE_H

#include "rma/remote.h"

/* For the operation at the head of the accesses; false if it must wait. `remote` may be NULL. */
bool accumulate_start(struct connection *conn, struct op *op, const struct remote *remote);

/* One of its frames was answered; the rest of `frame` has the old elements. */
void accumulate_answered(struct connection *conn, struct op *op, weft_status status,
                         uint64_t unused, struct reader *frame);

void accumulate_on_frame(struct connection *conn, struct reader *frame);

#endif
