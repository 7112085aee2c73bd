/* Active messages. Whatever their size, they are pushed whole, which keeps them in order. */
#ifndef WEFT_CORE_ACTIVE_H
#define WEFT_CORE_ACTIVE_H

#include "core/peer.h"

bool active_start(struct peer *peer, struct op *op);
void active_on_message(struct peer *peer, struct reader *frame);

#endif
