/* An offer: a message whose payload waits at its sender until it is fetched.
 *
 * The bytes go straight to the receive that has matched. If that ends early, they go on into a
 * buffer of our own, since the sender may have been told "done", and the message takes its old
 * place. The next receive gets them from there, and fetches whatever more it wants. */
#ifndef WEFT_CORE_OFFER_H
#define WEFT_CORE_OFFER_H

#include "core/message.h"
#include "core/peer.h"

struct offer {
    struct message message; /* its `buffer`, if any, has room for `asked` bytes */
    uint64_t id;            /* 0 once the sender is done with it */
    struct op *receive;     /* that has matched it, or NULL */
    size_t asked, arrived;
    struct list early; /* while it is ahead of older messages; see lookahead.h */
    uint64_t number;
    int16_t failure;      /* the rest will not come */
    bool returned;        /* early, and given back by its receive */
    uint8_t where_length; /* what follows the struct tells our device where the payload is */
};

static inline struct offer *offer_of(struct message *message)
{
    return container_of(message, struct offer, message);
}

/* Makes a struct of `struct_size` that starts with an offer. Returns NULL, having failed the peer,
 * if the id is taken or memory ran out. */
struct offer *offer_new(struct peer *peer, const weft_envelope *envelope, enum message_kind kind,
                        uint64_t id, size_t struct_size, size_t size);

/* Tells the sender that nothing more is needed, if it waits for that, and frees it. */
void offer_release(struct offer *offer);

/* The sender is done with it. */
void offer_unlink(struct peer *peer, struct offer *offer);

/* Asks for the bytes up to there. To ask for none says that there is no room for now. */
void offer_fetch(struct peer *peer, struct offer *offer, size_t up_to);

/* Fetches all of it into message.buffer, or for an active message into outer.payload. */
void offer_fetch_all(struct peer *peer, struct offer *offer);

/* Gives it to a receive that is in no queue. */
void offer_receive(struct offer *offer, struct op *op);

/* A receive has read its message straight from the sender's memory, or failed to. */
void offer_pulled(struct peer *peer, struct op *op, weft_status status);

void offer_on_slice(struct peer *peer, struct reader *frame);
void offer_on_withdraw(struct peer *peer, struct reader *frame);

/* True if some bytes that were fetched have not come. */
bool offers_are_partial(const struct peer *peer);

/* The offers of a peer that is gone stay in their place, and fail the receives that match them. */
void offers_abort(struct peer *peer, weft_status cause);

/* True if a sender has left a receive waiting, and has sent nothing for long. */
bool offers_have_stopped(const struct endpoint *sender);

/* For a receive that has matched: true if bytes have come since it was last asked. */
bool receive_is_moving(struct op *op);

/* Ends such a receive, and leaves its message for another. Returns false if that is impossible. */
bool receive_give_back(struct op *op, weft_status status);

#endif
