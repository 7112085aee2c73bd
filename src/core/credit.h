/* Credits bound the memory that a peer's messages can take here.
 *
 * A message costs MESSAGE_COST plus the payload that travels with it, and may be sent while any
 * credit is left. The receiver tops credit up as frames come in, whether or not they were matched;
 * what it must hold for the program shrinks the window that it can afford. Each peer has a small
 * base outside the budget, so a flood from one never stops another. When much is held, senders are
 * told to send headers only. When it is full they are told so, and park their sends (parked.h). */
#ifndef WEFT_CORE_CREDIT_H
#define WEFT_CORE_CREDIT_H

#include "core/peer.h"

enum { MESSAGE_COST = 256, CREDIT_BASE = 16 << 10 };

void budget_init(struct budget *budget);

/* Sends the first credit on a new connection. */
void credit_start(struct peer *peer);
void credit_stop(struct peer *peer);
void credit_refill(struct peer *peer);

/* Counts `amount` more bytes, or fewer, as held for an endpoint. */
void credit_hold(struct endpoint *endpoint, int64_t amount);

/* The endpoint has gained or lost its peer or its last handle. */
void credit_review(struct endpoint *endpoint);

/* True if so much is held that payloads should stay at their senders. */
bool credit_is_lean(const weft_worker *worker);

/* True if the program keeps so much, of this sender's and in all, that it must release some. */
bool credit_is_hoarded(const struct endpoint *endpoint);

bool credit_has_room(const weft_worker *worker, size_t length);

/* The sender's side of a message with `length` bytes of payload. */
static inline void credit_spend(struct peer *peer, size_t length)
{
    peer->credit -= (int64_t)(MESSAGE_COST + length);
    peer->messages_sent++;
    peer->bytes_sent += length;
}

/* True if a message may be sent; otherwise counts a stall. */
static inline bool credit_available(struct peer *peer)
{
    if (peer->credit > 0)
        return true;
    peer->credit_stalls += !peer->stalled && peer->messages_sent;
    peer->stalled = true;
    return false;
}

/* The receiver's side: true if counting this message is all that it takes. */
static inline bool credit_is_ample(const struct peer *peer, size_t length)
{
    return peer->allowance - (int64_t)(MESSAGE_COST + length) > peer->refill_at;
}

static inline void credit_count(struct peer *peer, size_t length)
{
    peer->allowance -= (int64_t)(MESSAGE_COST + length);
    peer->messages_received++;
    peer->bytes_received += length;
}

/* Counts a message and tops the credit up. Returns false, having failed the peer, if it had no
 * credit. */
static inline bool credit_charge(struct peer *peer, size_t length)
{
    if (unlikely(peer->allowance <= 0)) {
        peer_protocol_error(peer, "a message without credit");
        return false;
    }
    credit_count(peer, length);
    if (unlikely(peer->allowance <= peer->refill_at))
        credit_refill(peer);
    return true;
}

void credit_on_credit(struct peer *peer, struct reader *frame);
void credit_on_full(struct peer *peer, struct reader *frame);
void credit_on_recall(struct peer *peer, struct reader *frame);
void credit_on_return(struct peer *peer, struct reader *frame);

#endif
