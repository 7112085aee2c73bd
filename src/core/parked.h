/* The sender's side of a full budget.
 *
 * Once the receiver has said FULL, sends leave the queue without credit and are parked here. Each
 * one's header is shown to the receiver, which keeps nothing of it, and the receiver may ask for
 * the oldest that matches a filter. So a receive reaches any message, however many lie before it.
 * One that the receiver takes becomes an offer; the others go in order when credit comes.
 * lookahead.h is the other side. */
#ifndef WEFT_CORE_PARKED_H
#define WEFT_CORE_PARKED_H

#include "core/peer.h"

struct parked {
    struct list ops;
    struct tag_queue queue;
    bool any_taken;
    uint64_t next_number; /* the receiver knows that all before this one have left */
    uint32_t ask;         /* that is still to be answered, or 0 */
    struct tag_filter filter;
};

/* For the send at the head of the queue; false if it must wait. */
bool parked_show(struct peer *peer, struct op *op);

/* Sends one frame for the parked sends, if one is due. Only between two bodies. */
bool parked_advance(struct peer *peer);

void parked_remove(struct peer *peer, struct op *op);
void parked_abort(struct peer *peer, weft_status cause);

void parked_on_ask(struct peer *peer, struct reader *frame);
void parked_on_take(struct peer *peer, struct reader *frame);

#endif
