/* Tagged messages. A short one travels whole. A long one is offered, and its receive fetches it. */
#ifndef WEFT_CORE_TAGGED_H
#define WEFT_CORE_TAGGED_H

#include "core/message.h"
#include "core/peer.h"

/* ---- The sender: tagged_send.c ---- */

bool tagged_start(struct peer *peer, struct op *op);

/* These two also serve active messages that were announced. */
void tagged_on_fetch(struct peer *peer, struct reader *frame);
void tagged_on_done(struct peer *peer, struct reader *frame);

/* ---- The receiver: tagged_receive.c ---- */

void tagged_on_message(struct peer *peer, struct reader *frame);

/* Takes a FRAME_TAGGED, type and all. It ends the common case itself, a whole message that the
 * oldest receive wants, and hands the others to receive_any_frame(). */
void tagged_on_frame(struct peer *peer, const void *bytes, size_t length);
void tagged_on_offer(struct peer *peer, struct reader *frame);

/* Gives a message its place in the order, where nothing finds it yet. Returns false, having failed
 * its sender, if memory ran out. */
bool tagged_enqueue(struct message *message);

/* Gives such a message to the oldest receive that matches, or lets later ones find it. */
void tagged_deliver(struct message *message);

/* Gives a message to a receive or standing claim that is posted; or to a receive that is not. */
void tagged_hand_over(struct message *message, struct op *op);
void tagged_consume(struct message *message, struct op *op);

/* Lets the message that is filling a receive go on into memory of our own. */
bool tagged_save(struct peer *peer, struct op *op);

/* Reads what write_tagged_head() wrote, after the type. `length` is its `word`. */
static inline __attribute__((always_inline)) weft_envelope envelope_read(struct peer *peer,
                                                                         struct reader *frame)
{
    weft_envelope envelope = {.sender = peer->endpoint->handle};
    envelope.flags = read_u8(frame) & WEFT_WITH_DATA;
    envelope.channel = (uint8_t)read_u16(frame);
    envelope.length = read_u32(frame);
    envelope.tag = read_u64(frame);
    envelope.data = read_u64(frame);
    return envelope;
}

static inline void receive_describe(struct op *op, const weft_envelope *envelope)
{
    /* Field by field, for the reason given at cursor_copy(). */
    weft_envelope *received = &op_outer(op)->received;
    received->sender = envelope->sender;
    received->tag = envelope->tag;
    received->data = envelope->data;
    received->length = envelope->length;
    received->flags = envelope->flags;
    received->channel = envelope->channel;
}

/* Tells the receive which message it has, and how many bytes it takes. */
static inline void receive_bind(struct op *op, const weft_envelope *envelope)
{
    receive_describe(op, envelope);
    op->endpoint = endpoint_at(envelope->sender);
    op->result = envelope->length > op->length ? WEFT_ERR_TRUNCATED : WEFT_OK;
    op->length = min_size(envelope->length, op->length);
}

/* Prepares such a receive for bytes that are still to come. */
static inline void receive_follow(struct op *op, struct offer *offer)
{
    op->state = OP_MATCHED;
    op->progress_seen = UINT64_MAX;
    op->matched.offer = offer;
    cursor_copy(&op->matched.cursor, &op->cursor);
}

#endif
