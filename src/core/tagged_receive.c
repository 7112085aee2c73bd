/* The receiving side of tagged messages. */
#include "core/tagged.h"

#include "core/access.h"
#include "core/backlog.h"
#include "core/credit.h"
#include "core/receive.h"

#include <stdlib.h>

/* Tells the receive which message it has, and returns how many bytes it takes. */
static inline size_t bind_receive(struct op *op, const weft_envelope *envelope)
{
    /* Field by field, for the reason given at cursor_copy(). */
    weft_envelope *received = &op_outer(op)->received;
    received->sender = envelope->sender;
    received->tag = envelope->tag;
    received->data = envelope->data;
    received->length = envelope->length;
    received->flags = envelope->flags;
    received->channel = envelope->channel;
    op->endpoint = envelope->sender;
    op->result = envelope->length > op->length ? WEFT_ERR_TRUNCATED : WEFT_OK;
    return min_size(envelope->length, op->length);
}

static void send_fetch(struct peer *peer, uint64_t offer_id, uint64_t id, size_t length)
{
    uint8_t frame[32];
    uint8_t *at = write_u64(write_u8(frame, FRAME_FETCH), offer_id);
    backlog_control(peer, frame, write_u64(write_u64(at, id), length));
}

void tagged_pulled(struct peer *peer, struct op *op, weft_status status)
{
    if (status != WEFT_OK) {
        op->state = OP_AWAITING;
        if (backlog_identify(peer, op))
            send_fetch(peer, op->pull.offer_id, op->id, op->length);
        return;
    }
    send_fetch(peer, op->pull.offer_id, op->length, 0);
    link_push(peer->link);
    peer->bytes_received += op->length;
    op_end(op, op->result);
}

/* Lets our device read the payload, if the offer says where it is and our buffer is registered. */
static bool pull(struct peer *peer, struct op *op, struct reader *where)
{
    uint64_t offset = read_u64(where);
    struct link_remote remote = {.length = offset + op->length,
                                 .descriptor_length = where->remaining};
    if (where->overrun || op->cursor.count || !peer->link->class->access ||
        remote.length < offset || peer->state != PEER_READY)
        return false;
    read_into(where, remote.descriptor, remote.descriptor_length);
    struct link_access access = {.verb = LINK_GET, .remote = &remote, .offset = offset};
    return peer->link->class->attach(peer->link, &remote) &&
           access_natively(peer, op, &access) == WEFT_PENDING;
}

static void fetch(struct peer *peer, struct op *op, const weft_envelope *envelope,
                  uint64_t offer_id, struct reader where)
{
    op->length = bind_receive(op, envelope);
    op->pull.offer_id = offer_id;
    if (!op->length) {
        tagged_pulled(peer, op, WEFT_OK);
    } else if (!pull(peer, op, &where)) {
        list_append(&peer->awaiting, &op->node);
        tagged_pulled(peer, op, WEFT_ERR_UNSUPPORTED);
    }
}

static void free_tagged(struct message *message)
{
    if (message->kind == MESSAGE_OFFER)
        message->outer.envelope.sender->peer->offers--;
    message_free(message);
}

/* Gives a message that is in no queue to a receive that is in none. */
static void consume(struct message *message, struct op *op)
{
    const weft_envelope *envelope = &message->outer.envelope;
    weft_endpoint *sender = envelope->sender;
    if (message->kind == MESSAGE_OFFER) {
        fetch(sender->peer, op, envelope, message->offer_id,
              reader_of(message->bytes, message->size));
    } else if (message->kind == MESSAGE_STALE) {
        bind_receive(op, envelope);
        op_end(op, sender->failure ? sender->failure : WEFT_ERR_PEER_LOST);
    } else {
        cursor_write(&op->cursor, message->bytes, bind_receive(op, envelope));
        op_end(op, op->result);
    }
    free_tagged(message);
}

/* Returns false if the standing claim wants no more. */
static bool hand_over(struct op *claim, struct message *message)
{
    list_append(&claim->worker->taken, &message->node);
    return claim->posted.take(op_outer(claim), &message->outer);
}

static void deliver(weft_worker *worker, struct message *message)
{
    struct op *op = matcher_find_posted(&worker->matcher, &message->outer.envelope);
    if (!op) {
        matcher_add_unexpected(&worker->matcher, message);
    } else if (op->kind == OP_RECV) {
        matcher_unpost(&worker->matcher, op);
        consume(message, op);
    } else if (!hand_over(op, message)) {
        op_abort(op, WEFT_OK);
    }
}

/* ---- Frames ---- */

static void receive_filled(struct peer *peer, weft_status status)
{
    struct op *op = peer->sink.op;
    if (op)
        op_end(op, status == WEFT_OK ? op->result : status);
}

/* A receive may have been posted while the message came in, so matching starts again. */
static void message_filled(struct peer *peer, weft_status status)
{
    if (status == WEFT_OK)
        deliver(peer->worker, peer->sink.message);
    else
        message_free(peer->sink.message);
}

static inline __attribute__((always_inline)) weft_envelope read_envelope(struct peer *peer,
                                                                         struct reader *frame)
{
    weft_envelope envelope = {.sender = peer->endpoint};
    envelope.flags = read_u8(frame) & WEFT_WITH_DATA;
    envelope.channel = (uint8_t)read_u16(frame);
    envelope.length = read_u32(frame);
    envelope.tag = read_u64(frame);
    envelope.data = read_u64(frame);
    return envelope;
}

static void store_message(struct peer *peer, const weft_envelope *envelope, struct reader *frame)
{
    struct message *message = message_new(envelope, MESSAGE_WHOLE, envelope->length);
    if (!message) {
        peer_no_memory(peer);
        return;
    }
    peer->sink.message = message;
    peer->sink.own = cursor_of(message->bytes, message->size);
    sink_open(peer, &peer->sink.own, message->size, frame, message_filled);
}

void tagged_on_message(struct peer *peer, struct reader *frame)
{
    weft_envelope envelope = read_envelope(peer, frame);
    if (unlikely(frame->overrun || envelope.length > peer->link->class->eager_limit)) {
        peer_protocol_error(peer, "a tagged message that is cut short or too long");
        return;
    }
    if (!credit_charge(peer, envelope.length))
        return;

    struct matcher *matcher = &peer->worker->matcher;
    struct op *op = matcher_find_posted(matcher, &envelope);
    if (unlikely(!op || op->kind != OP_RECV)) {
        store_message(peer, &envelope, frame);
        return;
    }
    matcher_unpost(matcher, op);
    bind_receive(op, &envelope);
    op->state = OP_FILLING;
    peer->sink.op = op;
    sink_open(peer, &op->cursor, envelope.length, frame, receive_filled);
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
    weft_envelope envelope = read_envelope(peer, &frame);
    struct op *op = op_at(matcher->posted.next);
    if (unlikely(!receive_matches(op, &envelope) || op->kind != OP_RECV ||
                 frame.remaining != envelope.length || envelope.length > op->cursor.left ||
                 matcher->posted_index.buckets || !credit_is_ample(peer, envelope.length))) {
        receive_any_frame(peer, bytes, length);
        return;
    }
    credit_count(peer, envelope.length);
    matcher_unpost(matcher, op);
    bind_receive(op, &envelope);
    copy_bytes(op->cursor.at, frame.at, envelope.length);
    op_succeed(op);
}

void tagged_on_offer(struct peer *peer, struct reader *frame)
{
    weft_envelope envelope = read_envelope(peer, frame);
    envelope.length = read_u64(frame);
    uint64_t offer_id = read_u64(frame);
    if (frame->overrun || envelope.length > PTRDIFF_MAX ||
        frame->remaining > 8 + LINK_DESCRIPTOR_MAX) {
        peer_protocol_error(peer, "a bad offer");
        return;
    }
    if (!credit_charge(peer, 0))
        return;

    struct op *op = matcher_find_posted(&peer->worker->matcher, &envelope);
    if (op && op->kind == OP_RECV) {
        matcher_unpost(&peer->worker->matcher, op);
        fetch(peer, op, &envelope, offer_id, *frame);
        return;
    }
    struct message *message = message_new(&envelope, MESSAGE_OFFER, frame->remaining);
    if (!message) {
        peer_no_memory(peer);
        return;
    }
    message->offer_id = offer_id;
    read_into(frame, message->bytes, message->size);
    peer->offers++;
    deliver(peer->worker, message);
}

static bool is_offer_of(const struct message *message, const struct peer *peer)
{
    return message->kind == MESSAGE_OFFER && message->outer.envelope.sender == peer->endpoint;
}

/* An offer that is no longer queued was claimed or fetched, and its fetch will be refused. */
void tagged_on_withdraw(struct peer *peer, struct reader *frame)
{
    uint64_t offer_id = read_u64(frame);
    if (frame->overrun) {
        peer_protocol_error(peer, "a short withdrawal");
        return;
    }
    /* Programs cancel oldest first or newest first, so look from both ends. */
    struct matcher *matcher = &peer->worker->matcher;
    struct list *ends[2] = {matcher->unexpected.next, matcher->unexpected.previous};
    for (size_t i = 0; peer->offers && i < matcher->unexpected_count; i++) {
        struct message *message = message_at(ends[i % 2]);
        if (is_offer_of(message, peer) && message->offer_id == offer_id) {
            matcher_remove_unexpected(matcher, message);
            free_tagged(message);
            return;
        }
        ends[i % 2] = i % 2 ? ends[1]->previous : ends[0]->next;
    }
}

static void mark_stale(struct peer *peer, struct list *messages)
{
    for (struct list *at = messages->next; peer->offers && at != messages; at = at->next) {
        if (is_offer_of(message_at(at), peer)) {
            message_at(at)->kind = MESSAGE_STALE;
            peer->offers--;
        }
    }
}

void tagged_forget_offers(struct peer *peer)
{
    mark_stale(peer, &peer->worker->matcher.unexpected);
    mark_stale(peer, &peer->worker->taken);
}

/* ---- The program's calls ---- */

static inline const char *filter_problem(const weft_worker *worker, const weft_filter *filter)
{
    if (unlikely(!worker || !filter))
        return "the worker or the filter is NULL";
    if (unlikely(filter->source && filter->source->worker != worker))
        return "the source is an endpoint of another worker";
    return unlikely(filter->channel >= WEFT_CHANNELS) ? "the channel is past 255" : NULL;
}

/* Waiting for one peer connects to it, or its death would go unnoticed. */
static inline weft_status check_source(weft_worker *worker, weft_endpoint *source)
{
    if (!source)
        return worker_check_open(worker);
    return likely(source->peer && !source->failure) ? WEFT_OK : peer_demand(source);
}

static inline struct op *begin(weft_op *outer, weft_worker *worker, const weft_filter *filter,
                               enum op_kind kind)
{
    struct op *op = op_begin(outer, worker, filter->source, kind);
    op->tag = filter->tag;
    op->channel = (uint8_t)filter->channel;
    op->posted.mask = filter->mask;
    return op;
}

static inline __attribute__((always_inline)) weft_status post(weft_worker *worker, struct op *op)
{
    weft_status status = check_source(worker, op->endpoint);
    if (unlikely(status != WEFT_OK)) {
        op_end(op, status);
        return status;
    }
    matcher_post(&worker->matcher, op);
    return op_report(op);
}

static __attribute__((noinline)) weft_status match_or_post(struct op *op)
{
    weft_worker *worker = op->worker;
    weft_filter filter = {op->endpoint, op->tag, op->posted.mask, op->channel, 0};
    struct message *message = matcher_find_unexpected(&worker->matcher, &filter);
    if (!message)
        return post(worker, op);
    matcher_remove_unexpected(&worker->matcher, message);
    consume(message, op);
    return op_report(op);
}

static inline __attribute__((always_inline)) weft_status receive(weft_worker *worker,
                                                                 const weft_filter *filter,
                                                                 const struct cursor *cursor,
                                                                 size_t length, weft_op *outer)
{
    const char *problem = filter_problem(worker, filter);
    if (unlikely(problem || !op_is_free(outer)))
        return op_invalid(outer, problem ? problem : "a receive needs an operation");
    worker_enter(worker);
    struct op *op = begin(outer, worker, filter, OP_RECV);
    cursor_copy(&op->cursor, cursor);
    op->length = length;
    weft_status status =
        likely(!worker->matcher.unexpected_count) ? post(worker, op) : match_or_post(op);
    worker_leave(worker);
    return status;
}

weft_status weft_recv(weft_worker *worker, weft_endpoint *source, uint64_t tag, uint64_t mask,
                      void *buffer, size_t length, weft_op *op)
{
    if (unlikely(!buffer && length))
        return op_invalid(op, "the buffer is NULL");
    weft_filter filter = {.source = source, .tag = tag, .mask = mask};
    struct cursor cursor = cursor_of(buffer, length);
    return receive(worker, &filter, &cursor, length, op);
}

weft_status weft_recvv(weft_worker *worker, const weft_filter *filter, const struct iovec *pieces,
                       size_t count, weft_op *op)
{
    struct cursor cursor;
    size_t length;
    if (unlikely(!cursor_open(&cursor, pieces, count, &length)))
        return op_invalid(op, "a buffer is NULL, or its length is impossible");
    return receive(worker, filter, &cursor, length, op);
}

static weft_status look(weft_worker *worker, const weft_filter *filter, weft_envelope *envelope,
                        weft_message **claimed)
{
    const char *problem = filter_problem(worker, filter);
    if (problem)
        return api_error(WEFT_ERR_INVALID, "%s", problem);
    worker_enter(worker);
    weft_status status = WEFT_OK;
    struct message *message = matcher_find_unexpected(&worker->matcher, filter);
    if (!message) {
        status = check_source(worker, filter->source);
        status = status == WEFT_OK ? WEFT_ERR_NO_MESSAGE : status;
    } else if (claimed) {
        matcher_remove_unexpected(&worker->matcher, message);
        list_append(&worker->taken, &message->node);
        *claimed = &message->outer;
    } else if (envelope) {
        *envelope = message->outer.envelope;
    }
    worker_leave(worker);
    return status;
}

weft_status weft_probe(weft_worker *worker, const weft_filter *filter, weft_envelope *envelope)
{
    return look(worker, filter, envelope, NULL);
}

weft_status weft_claim(weft_worker *worker, const weft_filter *filter, weft_message **message)
{
    if (!message)
        return api_null("the place for the message");
    *message = NULL;
    return look(worker, filter, NULL, message);
}

weft_status weft_claim_each(weft_worker *worker, const weft_filter *filter,
                            bool (*take)(weft_op *op, weft_message *message), weft_op *op)
{
    const char *problem = filter_problem(worker, filter);
    if (problem || !take || !op_is_free(op))
        return op_invalid(op, problem ? problem : "a standing claim needs `take` and an operation");
    worker_enter(worker);
    struct op *claim = begin(op, worker, filter, OP_CLAIM_EACH);
    claim->posted.take = take;
    bool more = true;
    for (struct message *message;
         more && (message = matcher_find_unexpected(&worker->matcher, filter));) {
        matcher_remove_unexpected(&worker->matcher, message);
        more = hand_over(claim, message);
    }
    if (!more)
        op_end(claim, WEFT_OK);
    weft_status status = more ? post(worker, claim) : WEFT_OK;
    worker_leave(worker);
    return status;
}

weft_status weft_message_recv(weft_message *message, const struct iovec *pieces, size_t count,
                              weft_op *op)
{
    struct cursor cursor;
    size_t length;
    if (!message || !op_is_free(op))
        return op_invalid(op, "the message or the operation is NULL");
    if (!cursor_open(&cursor, pieces, count, &length))
        return op_invalid(op, "a buffer is NULL, or its length is impossible");
    weft_worker *worker = message->envelope.sender->worker;
    worker_enter(worker);
    weft_status status;
    if (message_of(message)->kind > MESSAGE_STALE) {
        status = op_invalid(op, "only a claimed message can be received");
    } else {
        struct op *receive = op_begin(op, worker, NULL, OP_RECV);
        receive->cursor = cursor;
        receive->length = length;
        consume(message_of(message), receive);
        status = op_report(receive);
    }
    worker_leave(worker);
    return status;
}

void weft_message_release(weft_message *message)
{
    if (!message)
        return;
    weft_endpoint *sender = message->envelope.sender;
    struct message *inner = message_of(message);
    weft_worker *worker = sender->worker;
    worker_enter(worker);
    if (inner->kind == MESSAGE_OFFER) {
        send_fetch(sender->peer, inner->offer_id, 0, 0);
        link_push(sender->peer->link);
    }
    if (inner->kind == MESSAGE_KEPT_IN_HANDLER)
        inner->kind = MESSAGE_ACTIVE;
    else if (inner->kind != MESSAGE_BORROWED && inner->kind != MESSAGE_ACTIVE)
        free_tagged(inner);
    worker_leave(worker);
}
