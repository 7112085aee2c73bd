/* Tagged messages that come in, and how they meet their receives. */
#include "core/tagged.h"

#include "core/backlog.h"
#include "core/credit.h"
#include "core/offer.h"
#include "core/receive.h"

void tagged_consume(struct message *message, struct op *op)
{
    if (message->kind == MESSAGE_OFFER) {
        offer_receive(offer_of(message), op);
        return;
    }
    receive_bind(op, &message->outer.envelope);
    cursor_write(&op->cursor, message_bytes(message), op->length);
    op_end(op, op->result);
    message_free(message);
}

void tagged_hand_over(struct message *message, struct op *op)
{
    if (op->kind == OP_RECV) {
        matcher_unpost(&op->worker->matcher, op);
        tagged_consume(message, op);
        return;
    }
    message_keep(message);
    if (!op->take(op_outer(op), &message->outer))
        op_abort(op, WEFT_OK);
}

bool tagged_enqueue(struct message *message)
{
    struct endpoint *sender = message_sender(message);
    struct tag_queue *unexpected = &sender->worker->matcher.unexpected;
    if (!tag_queue_append(unexpected, &message->entry)) {
        sender->peer->dropped = true;
        peer_no_memory(sender->peer);
        return false;
    }
    tag_queue_lend(unexpected, &message->entry);
    return true;
}

void tagged_deliver(struct message *message)
{
    struct matcher *matcher = &message_sender(message)->worker->matcher;
    struct op *op = matcher_find_posted(matcher, &message->entry);
    if (op)
        tagged_hand_over(message, op);
    else if (message->entry.state != TAG_ABSENT)
        tag_queue_restore(&matcher->unexpected, &message->entry);
    else
        offer_release(offer_of(message)); /* it found no place, which failed its sender */
}

/* ---- Whole messages ---- */

static void receive_filled(struct peer *peer, weft_status status)
{
    struct op *op = peer->sink->op;
    if (op)
        op_end(op, status == WEFT_OK ? op->result : status);
}

/* A receive may have been posted while the message came in, so matching starts again. */
static void message_filled(struct peer *peer, weft_status status)
{
    struct message *message = peer->sink->message;
    if (status == WEFT_OK && tagged_enqueue(message))
        tagged_deliver(message);
    else
        message_free(message);
}

static struct message *store(struct peer *peer, const weft_envelope *envelope)
{
    struct message *message =
        message_new(envelope, MESSAGE_WHOLE, sizeof *message, envelope->length);
    if (message) {
        peer->sink->message = message;
        peer->sink->own = cursor_of(message_bytes(message), message->size);
    }
    return message;
}

bool tagged_save(struct peer *peer, struct op *op)
{
    struct sink *sink = peer->sink;
    struct message *message = store(peer, &op_outer(op)->received);
    if (!message)
        return false;
    size_t got = message->size - sink->remaining;
    cursor_read(&op->cursor, message_bytes(message), got);
    cursor_skip(&sink->own, got);
    sink->cursor = &sink->own;
    sink->op = NULL;
    sink->finish = message_filled;
    return true;
}

void tagged_on_message(struct peer *peer, struct reader *frame)
{
    weft_envelope envelope = envelope_read(peer, frame);
    if (unlikely(frame->overrun || envelope.length > peer->link->transport->driver->eager_limit)) {
        peer_protocol_error(peer, "a tagged message that is cut short or too long");
        return;
    }
    if (!credit_charge(peer, envelope.length))
        return;

    /* A receive that is too short would drop bytes that it may yet have to give back. */
    struct matcher *matcher = &peer->worker->matcher;
    struct tag_entry entry = entry_of(&envelope);
    struct op *op = matcher_find_posted(matcher, &entry);
    if (likely(op && op->kind == OP_RECV && op->length >= envelope.length)) {
        matcher_unpost(matcher, op);
        receive_bind(op, &envelope);
        receive_follow(op, NULL);
        peer->sink->op = op;
        sink_open(peer, &op->matched.cursor, envelope.length, frame, receive_filled);
    } else if (store(peer, &envelope)) {
        sink_open(peer, &peer->sink->own, envelope.length, frame, message_filled);
    } else {
        peer->dropped = true;
        peer_no_memory(peer);
    }
}

/* op_end() with WEFT_OK, for a receive that has just been taken out of the matcher. */
static inline void op_succeed(struct op *op)
{
    if (unlikely(op->timer.deadline)) {
        op_end(op, WEFT_OK);
    } else if (op_outer(op)->callback) {
        op->state = OP_ENDED;
        list_append(&op->worker->ended, &op->node);
    } else {
        op_publish(op_outer(op), WEFT_OK);
    }
}

void tagged_on_frame(struct peer *peer, const void *bytes, size_t length)
{
    struct matcher *matcher = &peer->worker->matcher;
    if (unlikely(length < TAGGED_HEAD || list_empty(&matcher->posted))) {
        receive_any_frame(peer, bytes, length);
        return;
    }
    struct reader frame = reader_of(bytes, length);
    read_u8(&frame);
    weft_envelope envelope = envelope_read(peer, &frame);
    struct tag_entry entry = {envelope.tag, peer->endpoint->source, 0, envelope.channel, 0};
    struct op *op = op_at(matcher->posted.next);
    if (unlikely(!receive_matches(op, &entry) || op->kind != OP_RECV ||
                 frame.remaining != envelope.length || envelope.length > op->cursor.left ||
                 matcher->tracked || !credit_is_ample(peer, envelope.length))) {
        receive_any_frame(peer, bytes, length);
        return;
    }
    credit_count(peer, envelope.length);
    matcher_unpost(matcher, op);
    receive_describe(op, &envelope);
    copy_bytes(op->cursor.at, frame.at, envelope.length);
    op_succeed(op);
}

/* ---- Offers ---- */

/* Only a want of credit made an offer of it, so its sender must not have to wait for a receive. */
static void fetch_ahead(struct peer *peer, struct offer *offer)
{
    size_t length = offer->message.outer.envelope.length;
    if (!length || length > peer->link->transport->driver->eager_limit ||
        credit_is_lean(peer->worker) || !credit_has_room(peer->worker, length) ||
        !message_add_buffer(&offer->message, length))
        return;
    offer_fetch_all(peer, offer);
    credit_refill(peer);
}

void tagged_on_offer(struct peer *peer, struct reader *frame)
{
    bool synchronous = frame->remaining && *frame->at & WEFT_SYNCHRONOUS;
    weft_envelope envelope = envelope_read(peer, frame);
    envelope.length = read_u64(frame);
    uint64_t id = read_u64(frame);
    if (frame->overrun || envelope.length > PTRDIFF_MAX ||
        frame->remaining > 8 + LINK_DESCRIPTOR_MAX) {
        peer_protocol_error(peer, "a bad offer");
        return;
    }
    struct offer *offer = credit_charge(peer, 0) ? offer_new(peer, &envelope, MESSAGE_OFFER, id,
                                                             sizeof *offer, frame->remaining)
                                                 : NULL;
    if (!offer)
        return;
    offer->where_length = (uint8_t)frame->remaining;
    read_into(frame, offer + 1, offer->where_length);
    if (tagged_enqueue(&offer->message) && !synchronous &&
        !matcher_find_posted(&peer->worker->matcher, &offer->message.entry))
        fetch_ahead(peer, offer);
    if (offer->message.entry.state == TAG_ABSENT)
        offer_release(offer);
    else
        tagged_deliver(&offer->message);
}
