/* The initiator's side of remote access: put, get, atomics, fence and flush.
 *
 * An access goes one of three ways: the CPU does it in mapped memory, the link's device does it, or
 * a frame asks the target to. */
#ifndef WEFT_CORE_ACCESS_H
#define WEFT_CORE_ACCESS_H

#include "core/peer.h"

/* For the operation at the head of the accesses, and of the flushes; false if it must wait. */
bool access_start(struct peer *peer, struct op *op);
bool access_start_flush(struct peer *peer, struct op *op);

/* Frames are served in order, so a fence needs a round trip only if a device could overtake one. */
static inline bool access_fence_needs_round_trip(const struct peer *peer)
{
    return (peer->unconfirmed || peer->flushes) && peer->link->ops->memory;
}

/* It leaves the backlog without having started. */
void access_unqueue(struct peer *peer, struct op *op);

void access_answered(struct peer *peer, struct op *op, weft_status status, uint64_t value);

/* Gives an access to the device, with the operation's buffer. Returns as the link's `access`. */
weft_status access_natively(struct peer *peer, struct op *op, struct link_access *access);
void access_done_natively(struct peer *peer, struct op *op, weft_status status, uint64_t old);

/* Returns, and forgets, the failure of an earlier access that nobody waited for; else `status`. */
weft_status access_take_fault(struct peer *peer, weft_status status);

#endif
