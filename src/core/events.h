/* Routes each event of a link to its owner: a peer, an attempt to connect, or a stranger. */
#ifndef WEFT_CORE_EVENTS_H
#define WEFT_CORE_EVENTS_H

#include "link/link.h"

extern const struct link_events core_link_events;

/* For a worker that only waits for what it has sent to arrive. */
extern const struct link_events closing_link_events;

#endif
