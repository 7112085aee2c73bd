/* Everything that leaves for a peer goes through here, in order, as the link has room.
 *
 * Control frames go first. Then comes the rest of the body under way. Then the backlog, which holds
 * the program's operations in the order started, takes turns with the transfers. */
#ifndef WEFT_CORE_BACKLOG_H
#define WEFT_CORE_BACKLOG_H

#include "core/peer.h"

/* Sends a whole frame on a link, past any queue. Returns false if there is no room. */
bool link_send(struct link *link, const uint8_t *frame, size_t length);

/* For a call that leaves no operation open: its caller may make no progress for a long time, so
 * what the link has gathered must leave now. Accepts NULL. */
void link_push(struct link *link);

/* Queues an operation for its endpoint and sends what can go. Returns what its caller should. */
weft_status backlog_submit(struct op *op);

void backlog_pump(struct peer *peer);

/* Something that waited may go now. */
static inline void backlog_resume(struct peer *peer)
{
    if (!peer->clear)
        backlog_pump(peer);
}

/* The link's event. */
void backlog_writable(struct peer *peer);

/* Sends a frame that has no body, now or later. */
void backlog_control(struct peer *peer, uint8_t *frame, uint8_t *end);

/* The same for a frame that the peer asked for; a peer that asks too much is failed. */
void backlog_answer(struct peer *peer, uint8_t *frame, uint8_t *end);
void backlog_reply(struct peer *peer, uint64_t id, weft_status status, uint64_t value);

/* Queues an OP_TRANSFER. */
void backlog_transfer(struct peer *peer, struct op *op);

/* For an operation's start function: gives it an id; sends its head and starts a body of `length`
 * bytes from its cursor. False means that it stays queued; true, that it may have ended. */
bool backlog_identify(struct peer *peer, struct op *op);
bool backlog_send(struct peer *peer, struct op *op, const uint8_t *head, const uint8_t *end,
                  size_t length);

/* Ends an operation early, wherever in the peer it is. Returns false if it was past that. */
bool backlog_withdraw(struct peer *peer, struct op *op, weft_status status);

/* Ends all operations of a peer that has lost its link. */
void backlog_abort(struct peer *peer, weft_status cause);

/* True if a message may take the short cut, with a head and `length` more bytes. */
static inline bool backlog_is_direct(const struct peer *peer, size_t head, size_t length,
                                     const weft_op *outer)
{
    enum { DIRECT_MAX = 8000 }; /* a longer one may be worth the link's `write` */
    return likely(peer && peer->clear && peer->credit > 0) &&
           (likely(length <= WEFT_TRY_MAX) ||
            (outer && length <= DIRECT_MAX && head + length <= peer->link->frame_limit));
}

/* The short cut for a frame that is all there is to an operation: returns room for it in the link,
 * or NULL. With an `outer` the link may gather it. */
static inline uint8_t *backlog_reserve(struct peer *peer, size_t length, const weft_op *outer)
{
    struct link *link = peer->link;
    return link->class->reserve(link, length, outer ? LINK_MAY_HOLD : LINK_NOW);
}

weft_status backlog_hold(struct peer *peer, weft_op *outer);

/* Returns what the caller should: WEFT_OK, WEFT_PENDING, or WEFT_ERR_AGAIN if it did not go. */
static inline weft_status backlog_commit(struct peer *peer, size_t length, weft_op *outer)
{
    struct link *link = peer->link;
    enum link_result result = link->class->commit(link, length, outer ? LINK_MAY_HOLD : LINK_NOW);
    if (!outer)
        return result == LINK_REFUSED ? WEFT_ERR_AGAIN : WEFT_OK;
    if (result == LINK_HELD)
        return backlog_hold(peer, outer);
    outer->status = WEFT_OK;
    return WEFT_OK;
}

/* For a call without an operation that could not go at once: WEFT_ERR_AGAIN, or the failure. */
weft_status backlog_not_now(weft_endpoint *endpoint, size_t length);

#endif
