/* From the head of a frame to the receive that has matched it. */
#ifndef WEFT_TAGGED_ENVELOPE_H
#define WEFT_TAGGED_ENVELOPE_H

#include "flow/offer.h"

/* Reads what write_tagged_head() wrote, after the type. `length` is its `word`. */
static inline __attribute__((always_inline)) weft_envelope envelope_read(struct connection *conn,
                                                                         struct reader *frame)
{
    weft_envelope envelope = {.sender = conn->handle};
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
