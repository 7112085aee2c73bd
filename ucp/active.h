/* Active messages. UCP has more ids and longer headers than Weft, so a head of ours goes first.
 *
 * By rendezvous, only the headers are an active message. The data follows as a tagged one, which
 * goes straight to the buffer that the program names. */
#ifndef WEFT_UCP_ACTIVE_H
#define WEFT_UCP_ACTIVE_H

#include "objects.h"

enum { ACTIVE_HEADER_MAX = 1 << 16 };

weft_status active_start(ucp_worker_h worker);

/* Frees the handlers, and the messages that the program has kept. */
void active_stop(ucp_worker_h worker);

#endif
