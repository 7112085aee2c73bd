/* Asks the other side whether it has all that was sent: flushes, fences and confirmations. */
#ifndef WEFT_CONNECTION_FLUSH_H
#define WEFT_CONNECTION_FLUSH_H

#include "connection/connection.h"
#include "connection/neighbor.h"

/* The other side has consumed this many of our frames. */
static inline void delivery_confirm(struct connection *conn, uint64_t consumed)
{
    struct delivery *delivery = &conn->delivery;
    delivery->confirmed = max_size(delivery->confirmed, min_size(consumed, delivery->sent));
}

/* True if an access is under way that a later frame could overtake. An import is none. */
static inline bool accesses_are_pending(const struct connection *conn)
{
    for (struct list *at = conn->queue.aside.next; at != &conn->queue.aside; at = at->next)
        if (op_at(at)->kind != OP_IMPORT)
            return true;
    return conn->queue.unordered;
}

/* True if frames that change memory have left, and are not known to have been served. */
static inline bool accesses_need_round_trip(const struct connection *conn)
{
    return (conn->delivery.wrote && !neighbor_has_served_all(conn)) || conn->queue.requests;
}

/* True if frames have left that the other side's worker is not known to have seen. */
static inline bool delivery_needs_round_trip(const struct connection *conn)
{
    return accesses_need_round_trip(conn) || conn->delivery.offered || delivery_may_lose(conn);
}

/* Frames are served in order, so a fence needs a round trip only if a device could overtake one. */
static inline bool fence_needs_round_trip(const struct connection *conn)
{
    return accesses_need_round_trip(conn) && conn->link->ops->memory;
}

/* Returns, and forgets, the failure of an earlier access that nobody waited for; else `status`. */
weft_status delivery_take_fault(struct connection *conn, weft_status status);

/* Returns, and forgets, the first failure among the peer's accesses that had no answer. */
weft_status delivery_take_their_fault(struct connection *conn);

/* For a flush or fence at the head of the accesses, and for the head of the flushes. */
bool flush_pass_accesses(struct connection *conn, struct op *op);
bool flush_start(struct connection *conn, struct op *op);

void flush_answered(struct connection *conn, struct op *op, weft_status status, uint64_t consumed,
                    struct reader *frame);
void flush_on_frame(struct connection *conn, struct reader *frame);

/* Ends a close operation, and before it the receives that it covers. */
void close_end(struct op *op, weft_status status);

#endif
