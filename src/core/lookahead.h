/* The receiver's side of a full budget: finds messages that are parked at their sender (parked.h).
 *
 * A bookmark divides the posted receives. No parked message matches one of those before it, so a
 * message that is shown needs only to be tried against them. For those after it the sender is
 * asked, one at a time and oldest first. Probes are asked for in the same way, and remembered.
 *
 * A message that is taken has overtaken older ones. It stays on the `early` list until the sender
 * has PASSED its place, in case its receive gives it back. */
#ifndef WEFT_CORE_LOOKAHEAD_H
#define WEFT_CORE_LOOKAHEAD_H

#include "core/offer.h"

/* Asks the next question, if one is due. */
void lookahead_pursue(struct peer *peer);

/* A receive was posted. */
void lookahead_pursue_all(weft_worker *worker);

/* For a probe or claim that matched nothing here. Returns true if a sender is known to have a
 * match, and with `claimed` takes it. Otherwise a later call may know. */
bool lookahead_probe(weft_worker *worker, const struct tag_filter *filter, weft_envelope *envelope,
                     struct message **claimed);

/* The sender has credit again, so what we have seen there may move. */
void lookahead_on_grant(struct peer *peer);

void lookahead_withdrawn(struct peer *peer, uint64_t id);

/* For an early offer: its receive has given it back; it is about to be freed. */
void lookahead_returned(struct offer *offer);
void lookahead_forget(struct offer *offer);

void lookahead_on_show(struct peer *peer, struct reader *frame);
void lookahead_on_passed(struct peer *peer, struct reader *frame);

/* Nothing is parked any more. */
void lookahead_end(struct peer *peer);

#endif
