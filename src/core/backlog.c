#include "core/backlog.h"

#include "core/access.h"
#include "core/active.h"
#include "core/announcement.h"
#include "core/close.h"
#include "core/credit.h"
#include "core/lookahead.h"
#include "core/parked.h"
#include "core/tagged.h"

#include <stdlib.h>

enum {
    WRITE_MIN = 8192, /* from here on a body is worth a link's `write` */
    LINE = 64,
    MORE_HEAD = 8,
    MORE_HEAD_ALIGNED = 56, /* after the 8 bytes that shm puts first, the body starts a line */
    LONG_FRAME = 8000,
    COPIES_MAX = 1024, /* of messages without an operation, beyond those that have one */
};

struct control {
    struct list node; /* first, so that it can be freed as a node */
    uint16_t length;
    bool answer;
    uint8_t bytes[];
};

/* True of frames that nobody misses once we have left. The greeting's start with a letter. */
static bool is_aside(unsigned type)
{
    return (type >= FRAME_CREDIT && type <= FRAME_RETURN) || type == FRAME_FULL ||
           type == FRAME_ASK || type == FRAME_DETACH || type == FRAME_LEAVING ||
           type >= FRAME_TYPE_COUNT;
}

bool link_send(struct link *link, const uint8_t *frame, size_t length)
{
    void *room = link->ops->reserve(link, length, LINK_MAY_HOLD);
    if (!room)
        return false;
    memcpy(room, frame, length);
    link->ops->commit(link, length, is_aside(*frame) ? LINK_ASIDE : LINK_MAY_HOLD);
    return true;
}

void link_push(struct link *link)
{
    if (link && link->ops->push && !worker_of_link(link)->in_round)
        link->ops->push(link);
}

/* A peer that never reads, yet keeps asking, must not make us queue without end. */
static bool count_answer(struct peer *peer)
{
    if (++peer->answers <= 2 * REQUEST_LIMIT)
        return true;
    peer_protocol_error(peer, "too many requests in flight");
    return false;
}

static void send_control(struct peer *peer, const uint8_t *frame, size_t length, bool answer)
{
    if (peer->state != PEER_READY ||
        (list_empty(&peer->controls) && link_send(peer->link, frame, length)) ||
        (answer && !count_answer(peer)))
        return;
    struct control *control = malloc(sizeof *control + length);
    if (!control) {
        peer_no_memory(peer);
        return;
    }
    control->length = (uint16_t)length;
    control->answer = answer;
    memcpy(control->bytes, frame, length);
    list_append(&peer->controls, &control->node);
    peer->clear = false;
}

void backlog_control(struct peer *peer, uint8_t *frame, uint8_t *end)
{
    send_control(peer, frame, (size_t)(end - frame), false);
}

void backlog_number(struct peer *peer, enum frame_type type, uint64_t number)
{
    uint8_t frame[16];
    backlog_control(peer, frame, write_u64(write_u8(frame, type), number));
}

void backlog_answer(struct peer *peer, uint8_t *frame, uint8_t *end)
{
    send_control(peer, frame, (size_t)(end - frame), true);
}

void backlog_reply(struct peer *peer, uint64_t id, weft_status status, uint64_t value)
{
    uint8_t frame[24];
    uint8_t *at = write_status(write_u8(frame, FRAME_REPLY), status);
    backlog_answer(peer, frame, write_u64(write_u64(at, id), value));
}

static bool send_queued_controls(struct peer *peer)
{
    for (struct list *node; (node = list_pop(&peer->controls));) {
        struct control *control = container_of(node, struct control, node);
        if (!link_send(peer->link, control->bytes, control->length)) {
            list_prepend(&peer->controls, node);
            return false;
        }
        peer->answers -= control->answer;
        free(control);
    }
    return true;
}

/* ---- Bodies ---- */

/* Sends one frame: a head and as much as fits of the `*left` bytes at the cursor. */
static enum link_result send_frame(struct link *link, const uint8_t *head, size_t head_length,
                                   struct cursor *cursor, size_t *left)
{
    size_t room = link->frame_limit - head_length;
    size_t length = *left <= room ? *left : room >= LONG_FRAME ? room / LINE * LINE : room;
    if (link->ops->write && length >= WRITE_MIN && cursor_span(cursor) >= WRITE_MIN) {
        length = min_size(length, cursor->left);
        enum link_result result = link->ops->write(link, head, head_length, cursor->at, length);
        if (result != LINK_REFUSED) {
            cursor_skip(cursor, length);
            *left -= length;
        }
        return result;
    }
    uint8_t *frame = link->ops->reserve(link, head_length + length, LINK_MAY_HOLD);
    if (!frame)
        return LINK_REFUSED;
    cursor_read(cursor, write_bytes(frame, head, head_length), length);
    *left -= length;
    return link->ops->commit(link, head_length + length, *left ? LINK_MORE : LINK_MAY_HOLD);
}

static void forget_id(struct peer *peer, struct op *op)
{
    ids_remove(&peer->ids, op->id);
    op->id = 0;
}

/* The link has the operation's last byte, or that of its current slice. */
static void body_sent(struct peer *peer, struct op *op, bool held)
{
    bool sliced = op->flags & OP_STARTED && op->kind <= OP_ANSWER;
    if (sliced && op->out.asked) {
        op->state = OP_FETCHED;
        list_prepend(&peer->transfers, &op->node);
        return;
    }
    if (sliced && !op->length) {
        if (op->id)
            forget_id(peer, op);
        if (peer->announced == op)
            peer->announced = NULL;
        peer->answers -= op->kind == OP_ANSWER;
    }
    if (op->id) {
        backlog_await(peer, op, OP_AWAITING);
    } else if (op->flags & WEFT_DELIVERED) {
        op->kind = OP_CONFIRM;
        op->state = OP_QUEUED;
        op->flags = OP_STARTED;
        list_prepend(&peer->flush_ops, &op->node);
    } else if (held && !op->internal) {
        op->state = OP_HELD;
        list_append(&peer->held, &op->node);
    } else {
        op_end(op, WEFT_OK);
    }
}

bool backlog_emit(struct peer *peer, uint8_t *frame, uint8_t *end)
{
    peer->link_full = peer->link_full || !link_send(peer->link, frame, (size_t)(end - frame));
    return !peer->link_full;
}

bool backlog_send(struct peer *peer, struct op *op, const uint8_t *head, const uint8_t *end,
                  size_t length)
{
    size_t left = length;
    enum link_result result =
        peer->link_full ? LINK_REFUSED
                        : send_frame(peer->link, head, (size_t)(end - head), &op->cursor, &left);
    if (result == LINK_REFUSED) {
        peer->link_full = true;
        return false;
    }
    if (op->state == OP_SHOWN)
        parked_remove(peer, op);
    list_remove(&op->node);
    if (op->state == OP_FETCHED) {
        op->flags |= OP_STARTED;
        op->length -= length;
        op->out.asked -= length;
    } else if (op->id && (*head == FRAME_TAGGED || *head == FRAME_ACTIVE)) {
        forget_id(peer, op); /* it was going to be an offer */
    }
    if (left) {
        op->state = OP_STREAMING;
        peer->stream = op;
        peer->stream_left = left;
    } else {
        body_sent(peer, op, result == LINK_HELD);
    }
    return true;
}

static bool continue_stream(struct peer *peer)
{
    static const uint8_t plain[MORE_HEAD] = {FRAME_MORE, MORE_HEAD - 2};
    static const uint8_t aligned[MORE_HEAD_ALIGNED] = {FRAME_MORE, MORE_HEAD_ALIGNED - 2};
    struct op *op = peer->stream;
    enum link_result result;
    do {
        const uint8_t *head = peer->link->frame_limit >= LONG_FRAME ? aligned : plain;
        result = send_frame(peer->link, head, head[1] + 2U, &op->cursor, &peer->stream_left);
        if (result == LINK_REFUSED)
            return false;
    } while (peer->stream_left);
    peer->stream = NULL;
    body_sent(peer, op, result == LINK_HELD);
    return true;
}

static bool start_transfer(struct peer *peer)
{
    if (list_empty(&peer->transfers))
        return false;
    struct op *op = op_at(peer->transfers.next);
    size_t slice = min_size(op->out.asked, SLICE_MAX);
    bool is_message = op->kind != OP_ANSWER;
    uint8_t head[SLICE_HEAD];
    uint8_t *at =
        write_u32(write_u32(head, is_message ? FRAME_SLICE : FRAME_DATA), (uint32_t)slice);
    if (!backlog_send(peer, op, head, write_u64(at, is_message ? op->id : op->out.get_id), slice))
        return false;
    peer->bytes_sent += slice;
    if (is_message) {
        /* A flush that saw only the offer has not seen this. */
        peer->flushed_messages = 0;
        peer->offered = 0;
    }
    return true;
}

void backlog_transfer(struct peer *peer, struct op *op, size_t length)
{
    op->out.asked += length;
    if (op->state != OP_FETCHED && op->state != OP_STREAMING) {
        op->state = OP_FETCHED;
        list_remove(&op->node);
        list_append(&peer->transfers, &op->node);
    }
    if (op->kind != OP_ANSWER || count_answer(peer))
        backlog_pump(peer);
}

/* ---- The queue ---- */

bool backlog_identify(struct peer *peer, struct op *op)
{
    if (!op->id)
        op->id = ids_add(&peer->ids, op);
    if (!op->id)
        peer_no_memory(peer);
    return op->id != 0;
}

static uint64_t first_sequence(const struct list *ops)
{
    return list_empty(ops) ? UINT64_MAX : op_at(ops->next)->sequence;
}

static bool start_message(struct peer *peer)
{
    if (peer->parked && parked_advance(peer))
        return true;
    if (list_empty(&peer->message_ops) || peer->announced)
        return false;
    struct op *op = op_at(peer->message_ops.next);
    if (!list_empty(&peer->fences) &&
        container_of(peer->fences.next, struct op, fence)->sequence < op->sequence)
        return false;
    if (credit_available(peer))
        return !peer->parked && (op->kind == OP_SEND ? tagged_start : active_start)(peer, op);
    return peer->full && (op->kind == OP_SEND ? parked_show : active_announce)(peer, op);
}

static bool start_access(struct peer *peer)
{
    return !list_empty(&peer->access_ops) && !peer->fenced &&
           access_start(peer, op_at(peer->access_ops.next));
}

/* A flush waits for earlier messages, unless the receiver has said that it has no room for them. */
static bool start_flush(struct peer *peer)
{
    if (list_empty(&peer->flush_ops))
        return false;
    struct op *op = op_at(peer->flush_ops.next);
    bool queued = first_sequence(&peer->message_ops) < op->sequence;
    bool parked = peer->parked && first_sequence(&peer->parked->ops) < op->sequence;
    bool announced = peer->announced && peer->announced->sequence < op->sequence;
    bool held_up =
        peer->announced && peer->announced->state == OP_AWAITING && (peer->full || peer->put_off);
    bool waits = (parked && !peer->full) || ((queued || announced) && !held_up);
    return (!waits || op->kind == OP_CONFIRM) && access_start_flush(peer, op);
}

static bool start_next(struct peer *peer)
{
    if (peer->close_sent || !peer->heard)
        return false;
    if (start_flush(peer))
        return true;
    if (first_sequence(&peer->access_ops) < first_sequence(&peer->message_ops))
        return start_access(peer) || start_message(peer);
    return start_message(peer) || start_access(peer);
}

static bool advance(struct peer *peer)
{
    bool sent = send_queued_controls(peer);
    if (sent && peer->deferred) {
        peer->deferred = false;
        credit_refill(peer);
        announcements_review(peer->worker);
        lookahead_pursue(peer);
        return true;
    }
    if (sent && peer->stream && continue_stream(peer))
        return true;
    /* Without room in the link, an access may still go by itself. */
    peer->link_full = !sent || peer->stream;
    bool moved = peer->transfers_turn ? start_transfer(peer) || start_next(peer)
                                      : start_next(peer) || start_transfer(peer);
    peer->transfers_turn ^= moved;
    return moved;
}

void backlog_pump(struct peer *peer)
{
    if (peer->paused)
        return;
    peer->paused = true;
    do {
        while (peer->state == PEER_READY && advance(peer))
            continue;
    } while (close_is_under_way(peer) && close_advance(peer));
    peer->paused = false;

    bool open = peer->state == PEER_READY && peer->heard && !peer->verdict &&
                !peer->worker->closing && !peer->close_sent && !peer->close_received &&
                !peer->closing;
    peer->accessible = open && !peer->fenced && list_empty(&peer->access_ops);
    peer->clear = peer->accessible && !peer->stream && !peer->parked && !peer->announced &&
                  list_empty(&peer->message_ops) && list_empty(&peer->flush_ops) &&
                  list_empty(&peer->controls);
}

void backlog_writable(struct peer *peer)
{
    op_end_all(&peer->held, WEFT_OK);
    backlog_pump(peer);
}

static weft_status check_sendable(struct endpoint *endpoint)
{
    weft_status status = peer_demand(endpoint);
    if (status == WEFT_OK && endpoint->peer->verdict)
        return endpoint_explain(endpoint, endpoint->peer->verdict);
    if (status == WEFT_OK && close_refuses_more(endpoint->peer))
        return api_error(WEFT_ERR_CLOSED, "the connection is closing");
    return status;
}

weft_status backlog_submit(struct op *op)
{
    weft_status status = check_sendable(op->endpoint);
    bool internal = op->internal;
    if (status != WEFT_OK) {
        op->flags &= ~OP_UNOBSERVED;
        op_end(op, status);
        return status;
    }
    struct peer *peer = op->endpoint->peer;
    struct list *queue = op->kind <= OP_ACTIVE ? &peer->message_ops : &peer->access_ops;
    bool first = list_empty(queue);
    op->sequence = peer->sequence++;
    peer->unobserved += (op->flags & OP_UNOBSERVED) != 0;
    list_append(queue, &op->node);
    if (op->kind == OP_FENCE)
        list_append(&peer->fences, &op->fence);
    if (first)
        backlog_pump(peer);
    if (internal)
        link_push(peer->link);
    return internal ? WEFT_OK : op_report(op);
}

void backlog_fence_first(struct peer *peer)
{
    struct op *fence = op_new(peer->endpoint, OP_FENCE, 0);
    if (!fence) {
        peer_no_memory(peer);
        return;
    }
    fence->sequence = min_size(first_sequence(&peer->access_ops), peer->sequence);
    list_prepend(&peer->access_ops, &fence->node);
}

weft_status backlog_hold(struct peer *peer, weft_op *outer)
{
    struct op *op = op_begin(outer, peer->worker, peer->endpoint, OP_SEND);
    op->state = OP_HELD;
    op->sequence = peer->sequence++;
    list_append(&peer->held, &op->node);
    return op_report(op);
}

weft_status backlog_not_now(struct endpoint *endpoint, size_t length)
{
    if (length > WEFT_TRY_MAX)
        return api_error(WEFT_ERR_INVALID, "more than WEFT_TRY_MAX (%d) bytes need an operation",
                         WEFT_TRY_MAX);
    weft_status status = check_sendable(endpoint);
    return status == WEFT_OK ? WEFT_ERR_AGAIN : status;
}

struct op *backlog_adopt(struct endpoint *endpoint, enum op_kind kind, size_t length,
                         weft_status *status)
{
    *status = backlog_not_now(endpoint, length);
    struct peer *peer = endpoint->peer;
    if (*status != WEFT_ERR_AGAIN)
        return NULL;
    /* A message that ends a flood must get past it, however long that is. */
    size_t parked = peer->parked ? peer->parked->queue.waiting : 0;
    if (credit_available(peer) || !peer->full ||
        2 * (size_t)peer->unobserved >= COPIES_MAX + parked)
        return NULL;
    struct op *op = op_new(endpoint, kind, length);
    if (op)
        op->flags = OP_UNOBSERVED;
    else
        *status = cause_no_memory(last_error());
    return op;
}
