/* Active messages. Whatever their size, they are pushed whole, which keeps them in order. */
#ifndef WEFT_CORE_ACTIVE_H
#define WEFT_CORE_ACTIVE_H

#include "core/peer.h"

bool active_start(struct peer *peer, struct op *op);
/* Takes a FRAME_ACTIVE, type and all. */
void active_on_frame(struct peer *peer, const void *bytes, size_t length);

#endif
