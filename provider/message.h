/* What the calls for tagged and untagged messages share. An untagged message is a tagged one on a
 * channel of its own. `kind` is FI_TAGGED or FI_MSG. */
#ifndef WEFT_PROVIDER_MESSAGE_H
#define WEFT_PROVIDER_MESSAGE_H

#include "transmit.h"

static inline uint32_t channel_for(uint64_t kind)
{
    return kind == FI_TAGGED ? CHANNEL_TAGGED : CHANNEL_UNTAGGED;
}

static inline weft_send_options options_for(uint64_t kind, uint64_t flags, uint64_t data)
{
    weft_send_options options = {.data = data, .channel = channel_for(kind)};
    if (flags & FI_REMOTE_CQ_DATA)
        options.flags |= WEFT_WITH_DATA;
    if (flags & FI_MATCH_COMPLETE)
        options.flags |= WEFT_SYNCHRONOUS;
    else if (flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE))
        options.flags |= WEFT_DELIVERED;
    return options;
}

/* Describes a message that was received, or found by a peek, in a request's completion. */
static inline void describe_message(struct request *request, const weft_envelope *envelope)
{
    request->entry.len = envelope->length;
    request->entry.tag = envelope->tag;
    request->entry.data = envelope->data;
    if (envelope->flags & WEFT_WITH_DATA)
        request->entry.flags |= FI_REMOTE_CQ_DATA;
    request->address = peer_source(request->endpoint, envelope);
}

/* Until a receive ends, entry.len is the room in its buffer. */
static inline void receive_end(struct request *request, weft_status status)
{
    size_t room = request->entry.len;
    if (__builtin_expect(status == WEFT_OK, true)) {
        describe_message(request, &request->op.received);
    } else if (status == WEFT_ERR_TRUNCATED) {
        describe_message(request, &request->op.received);
        request->overflow = request->entry.len - room;
        request->entry.len = room;
    } else {
        request->entry.len = 0;
    }
    request_end(request, status);
}

/* inject.c: the sends that message.c leaves to it, inside the domain. */
ssize_t send_refused(struct endpoint *endpoint, const struct fi_msg_tagged *message,
                     const weft_send_options *options, weft_status status);
ssize_t send_in_turn(struct endpoint *endpoint, const struct fi_msg_tagged *message, uint64_t kind,
                     uint64_t flags);

/* claim.c: peek, claim, discard and multi-receive. Each takes over a new request. */
void receive_done(weft_op *op);
ssize_t receive_peek(struct request *request, const weft_filter *filter, uint64_t flags);
ssize_t receive_claimed(struct request *request, const struct iovec *pieces, size_t count,
                        uint64_t flags);
ssize_t receive_many(struct request *request, const weft_filter *filter);

#endif
