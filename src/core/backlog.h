/* Everything that leaves for a peer goes through here, as the link has room.
 *
 * Control frames go first. Then comes the rest of the body under way. Then the program's operations
 * take turns with the transfers. Messages keep their order, and so do accesses. Between the two the
 * older goes first, unless it waits for something other than room in the link. */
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

/* Makes all accesses that are queued wait for the frames that have left. */
void backlog_fence_first(struct peer *peer);

void backlog_pump(struct peer *peer);

/* Something that waited may go now. */
static inline void backlog_resume(struct peer *peer)
{
    if (!peer->clear || !list_empty(&peer->closes))
        backlog_pump(peer);
}

/* True while control frames wait for room. Whatever a peer can make us send without limit waits
 * meanwhile, and is tried again once they have left. */
static inline bool backlog_must_wait(struct peer *peer)
{
    bool waits = !list_empty(&peer->controls);
    peer->deferred |= waits;
    return waits;
}

/* The link's event. */
void backlog_writable(struct peer *peer);

/* Sends a frame that has no body, now or later. */
void backlog_control(struct peer *peer, uint8_t *frame, uint8_t *end);

/* The same for one that has only a number. */
void backlog_number(struct peer *peer, enum frame_type type, uint64_t number);

/* The same for a frame that the peer asked for; a peer that asks too much is failed. */
void backlog_answer(struct peer *peer, uint8_t *frame, uint8_t *end);
void backlog_reply(struct peer *peer, uint64_t id, weft_status status, uint64_t value);

/* Queues the `length` next bytes of an offered message, or those of an OP_ANSWER. */
void backlog_transfer(struct peer *peer, struct op *op, size_t length);

/* For an operation's start function. False means that it stays queued. They give it an id; send a
 * frame and leave the operation alone; and send its head and start a body of `length` bytes from
 * its cursor, after which it may have ended. */
bool backlog_identify(struct peer *peer, struct op *op);
bool backlog_emit(struct peer *peer, uint8_t *frame, uint8_t *end);
bool backlog_send(struct peer *peer, struct op *op, const uint8_t *head, const uint8_t *end,
                  size_t length);

/* Puts it among those that wait for an answer. */
static inline void backlog_await(struct peer *peer, struct op *op, enum op_state state)
{
    list_remove(&op->node);
    list_append(&peer->awaiting, &op->node);
    op->state = state;
}

/* True if the program has started something of which nothing has left. */
static inline bool backlog_has_queued(const struct peer *peer)
{
    return !list_empty(&peer->message_ops) || !list_empty(&peer->access_ops) ||
           !list_empty(&peer->flush_ops);
}

/* True if anything has yet to leave, other than the payloads of offered tagged messages. */
static inline bool backlog_is_sending(const struct peer *peer)
{
    return backlog_has_queued(peer) || peer->stream || peer->parked || peer->announced ||
           !list_empty(&peer->transfers);
}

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
    return link->ops->reserve(link, length, outer ? LINK_MAY_HOLD : LINK_NOW);
}

weft_status backlog_hold(struct peer *peer, weft_op *outer);

/* Returns what the caller should: WEFT_OK, WEFT_PENDING, or WEFT_ERR_AGAIN if it did not go. */
static inline weft_status backlog_commit(struct peer *peer, size_t length, weft_op *outer)
{
    struct link *link = peer->link;
    enum link_result result = link->ops->commit(link, length, outer ? LINK_MAY_HOLD : LINK_NOW);
    if (!outer)
        return result == LINK_REFUSED ? WEFT_ERR_AGAIN : WEFT_OK;
    if (result == LINK_HELD)
        return backlog_hold(peer, outer);
    outer->status = WEFT_OK;
    return WEFT_OK;
}

/* For a call without an operation that could not go at once: WEFT_ERR_AGAIN, or the failure. */
weft_status backlog_not_now(struct endpoint *endpoint, size_t length);

/* For such a message. If trying again would be in vain, since the receiver's budget is full,
 * returns an operation with room for a copy, to be submitted. Otherwise returns NULL and the call's
 * result.
 */
struct op *backlog_adopt(struct endpoint *endpoint, enum op_kind kind, size_t length,
                         weft_status *status);

/* ---- withdraw.c ---- */

/* Ends an operation other than a receive early, wherever in the peer it is. Returns false if it was
 * past that. */
bool backlog_withdraw(struct peer *peer, struct op *op, weft_status status);

/* The other side needs no more of an offered message. */
void backlog_cut_short(struct peer *peer, struct op *op);

/* True if an operation that started before number `sequence` is open. */
bool backlog_has_older(const struct peer *peer, uint64_t sequence);

/* Ends the open operations for which `chosen` says so, of all or of those whose bytes the other
 * side has asked for. The caller pumps afterwards. */
typedef bool op_choice(const struct op *op, uint64_t argument);
void backlog_sweep(struct peer *peer, op_choice *chosen, uint64_t argument, weft_status status);
void backlog_sweep_transfers(struct peer *peer, op_choice *chosen, uint64_t argument,
                             weft_status status);

/* Ends the operations of a peer that has lost its link: those that had left, or all. */
void backlog_abort_started(struct peer *peer, weft_status cause, bool delivered);
void backlog_abort_queued(struct peer *peer, weft_status cause);

#endif
