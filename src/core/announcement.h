/* An active message that waits at its sender: one that is large, or that has no credit.
 *
 * It is fetched when its handler has placed it or the budget has room. One message at a time may
 * go past the budget. Its sender starts no later message meanwhile, which keeps handlers in order.
 * It overtakes parked tagged messages only once the program has stopped taking those. */
#ifndef WEFT_CORE_ANNOUNCEMENT_H
#define WEFT_CORE_ANNOUNCEMENT_H

#include "core/peer.h"

void announcement_on_frame(struct peer *peer, struct reader *frame);

/* For the peer's announcement: all its bytes are here; they will not come. */
void announcement_arrived(struct peer *peer);
void announcement_abandon(struct peer *peer);

/* Gives it up, if there is one. */
void announcement_drop(struct peer *peer);

void announcements_init(weft_worker *worker);

/* Has the next round see whether one that waits can come now. */
static inline void announcements_review(weft_worker *worker)
{
    if (!list_empty(&worker->announcements.waiting))
        loop_defer(&worker->loop, &worker->announcements.review);
}

#endif
