/* The receiver's side of a full budget: finds messages that are parked at their sender (parked.h).
 *
 * A bookmark divides the posted receives. No parked message matches one of those before it, so a
 * message that is shown needs only to be tried against them. For those after it the sender is
 * asked, one at a time and oldest first. Probes are asked for in the same way, and remembered.
 *
 * A message that is taken has overtaken older ones. It stays on the `early` list until the sender
 * has PASSED its place, in case its receive gives it back. */
#ifndef WEFT_TAGGED_LOOKAHEAD_H
#define WEFT_TAGGED_LOOKAHEAD_H

#include "flow/offer.h"

/* Asks the next question, if one is due. */
void lookahead_pursue(struct connection *conn);

/* A receive was posted. */
void lookahead_pursue_all(weft_worker *worker);

/* For a probe or claim that matched nothing here. Returns true if a sender is known to have a
 * match, and with `claimed` takes it. Otherwise a later call may know. */
bool lookahead_probe(weft_worker *worker, const struct tag_filter *filter, weft_envelope *envelope,
                     struct message **claimed);

void lookahead_withdrawn(struct connection *conn, uint64_t id);

/* For an early offer: its receive has given it back. */
void lookahead_returned(struct offer *offer);

void lookahead_on_show(struct connection *conn, struct reader *frame);
void lookahead_on_passed(struct connection *conn, struct reader *frame);

/* Nothing is parked any more. */
void lookahead_end(struct connection *conn);

#endif
