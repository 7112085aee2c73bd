/* Gives what a connection's link brings to the room that it is for.
 *
 * A frame's handler gets it after its type byte. The fields of a fixed size are all there. It
 * checks them, and fails the peer if they are wrong. */
#ifndef WEFT_WORKER_DISPATCH_H
#define WEFT_WORKER_DISPATCH_H

#include "link/link.h"

extern const struct link_events connection_events;

/* For a worker that is closing: it takes nothing more, and only waits for what it has sent. */
extern const struct link_events closing_events;

#endif
