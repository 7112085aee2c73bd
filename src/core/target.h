/* The target's side of remote access: does for a peer what its device cannot, after checking it. */
#ifndef WEFT_CORE_TARGET_H
#define WEFT_CORE_TARGET_H

#include "core/region.h"

void target_on_put(struct peer *peer, struct reader *frame);
void target_on_get(struct peer *peer, struct reader *frame);
void target_on_atomic(struct peer *peer, struct reader *frame);
void target_on_flush(struct peer *peer, struct reader *frame);
void target_on_attach(struct peer *peer, struct reader *frame);

/* Returns, and forgets, the first failure among the peer's accesses that had no answer. */
weft_status target_take_fault(struct peer *peer);

/* Fails the accesses to a region that are under way, and tells the peers that have attached it. */
void target_forget_region(weft_region *region);

#endif
