/* Tagged messages. A short one travels whole. A long one is offered, and its receive fetches it. */
#ifndef WEFT_CORE_TAGGED_H
#define WEFT_CORE_TAGGED_H

#include "core/peer.h"

/* The sender: tagged_send.c. */
bool tagged_start(struct peer *peer, struct op *op);
void tagged_withdraw(struct peer *peer, struct op *op);
void tagged_on_fetch(struct peer *peer, struct reader *frame);

/* The receiver: tagged_receive.c. */
void tagged_on_message(struct peer *peer, struct reader *frame);

/* Takes a FRAME_TAGGED, type and all. It ends the common case itself, a whole message that the
 * oldest receive wants, and hands the others to receive_any_frame(). */
void tagged_on_frame(struct peer *peer, const void *bytes, size_t length);
void tagged_on_offer(struct peer *peer, struct reader *frame);
void tagged_on_withdraw(struct peer *peer, struct reader *frame);

/* A receive has read its message straight from the sender's memory. */
void tagged_pulled(struct peer *peer, struct op *op, weft_status status);

/* The offers of a peer that is gone stay in their place, and fail the receives that match them. */
void tagged_forget_offers(struct peer *peer);

#endif
