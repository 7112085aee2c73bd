/* Finds dead peers, which uGNI does not report.
 *
 * A link that has been quiet for an interval reads a word of the peer's mailbox, or its probe word
 * while the request waits for an answer. The peer's NIC serves that, so a process that is only
 * computing passes, and one that has died or dropped the link gives a transaction error. */
#ifndef WEFT_LINK_UGNI_LIVENESS_H
#define WEFT_LINK_UGNI_LIVENESS_H

#include "link/ugni/ugni.h"

void probe_timer_start(struct ugni *ugni);
void probe_advance(struct ugni_link *link);

/* Asks for a probe that starts after now, and returns what `probes_answered` will then reach. */
uint64_t probe_request(struct ugni_link *link);

#endif
