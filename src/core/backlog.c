#include "core/backlog.h"

#include "core/access.h"
#include "core/active.h"
#include "core/close.h"
#include "core/credit.h"
#include "core/receive.h"
#include "core/tagged.h"

#include <stdlib.h>

enum {
    WRITE_MIN = 8192, /* from here on a body is worth a link's `write` */
    LINE = 64,
    MORE_HEAD = 8,
    MORE_HEAD_ALIGNED = 56, /* after the 8 bytes that shm puts first, the body starts a line */
    LONG_FRAME = 8000,
};

struct control {
    struct list node;
    uint16_t length;
    bool answer;
    uint8_t bytes[];
};

bool link_send(struct link *link, const uint8_t *frame, size_t length)
{
    void *room = link->class->reserve(link, length, LINK_MAY_HOLD);
    if (!room)
        return false;
    memcpy(room, frame, length);
    link->class->commit(link, length, LINK_MAY_HOLD);
    return true;
}

void link_push(struct link *link)
{
    if (link && link->class->push && !worker_of_link(link)->in_round)
        link->class->push(link);
}

/* A peer that never reads, yet keeps asking, must not make us queue without end. */
static bool count_answer(struct peer *peer)
{
    if (++peer->answers <= 2 * REQUEST_LIMIT + peer->withdrawn)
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
    if (link->class->write && length >= WRITE_MIN && cursor_span(cursor) >= WRITE_MIN) {
        length = min_size(length, cursor->left);
        enum link_result result = link->class->write(link, head, head_length, cursor->at, length);
        if (result != LINK_REFUSED) {
            cursor_skip(cursor, length);
            *left -= length;
        }
        return result;
    }
    uint8_t *frame = link->class->reserve(link, head_length + length, LINK_MAY_HOLD);
    if (!frame)
        return LINK_REFUSED;
    cursor_read(cursor, write_bytes(frame, head, head_length), length);
    *left -= length;
    return link->class->commit(link, head_length + length, LINK_MAY_HOLD);
}

static void end_transfer(struct peer *peer, struct op *op)
{
    peer->answers -= op->kind == OP_TRANSFER && op->internal;
}

/* The link has the operation's last byte, or that of its current slice. */
static void body_sent(struct peer *peer, struct op *op, bool held)
{
    if (op->kind == OP_TRANSFER && op->length) {
        op->state = OP_QUEUED;
        list_prepend(&peer->transfers, &op->node);
    } else if (op->id) {
        if (op->state != OP_ON_DEVICE)
            op->state = OP_AWAITING;
        list_append(&peer->awaiting, &op->node);
    } else if (op->flags & WEFT_DELIVERED) {
        op->kind = OP_CONFIRM;
        op->state = OP_QUEUED;
        list_prepend(&peer->backlog, &op->node);
    } else if (held && !op->internal) {
        op->state = OP_HELD;
        list_append(&peer->held, &op->node);
    } else {
        end_transfer(peer, op);
        op_end(op, WEFT_OK);
    }
}

bool backlog_send(struct peer *peer, struct op *op, const uint8_t *head, const uint8_t *end,
                  size_t length)
{
    size_t left = length;
    enum link_result result =
        send_frame(peer->link, head, (size_t)(end - head), &op->cursor, &left);
    if (result == LINK_REFUSED)
        return false;
    list_remove(&op->node);
    if (op->kind == OP_TRANSFER)
        op->length -= length;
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
    size_t slice = min_size(op->length, SLICE_MAX);
    bool is_message = !op->internal;
    uint8_t head[16];
    uint8_t *at = write_u32(write_u32(head, FRAME_DATA), (uint32_t)slice);
    if (!backlog_send(peer, op, head, write_u64(at, op->transfer.peer_id), slice))
        return false;
    peer->bytes_sent += slice;
    if (is_message)
        peer->flushed_messages = 0; /* a flush that saw only the offer has not seen this */
    return true;
}

void backlog_transfer(struct peer *peer, struct op *op)
{
    op->state = OP_QUEUED;
    list_append(&peer->transfers, &op->node);
    if (!op->internal || count_answer(peer))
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

static bool start_next(struct peer *peer)
{
    if (list_empty(&peer->backlog) || peer->fenced || peer->close_sent)
        return false;
    struct op *op = op_at(peer->backlog.next);
    switch (op->kind) {
    case OP_SEND:
        return credit_available(peer) && tagged_start(peer, op);
    case OP_ACTIVE:
        return credit_available(peer) && active_start(peer, op);
    default:
        return access_start(peer, op);
    }
}

static bool advance(struct peer *peer)
{
    if (!send_queued_controls(peer))
        return false;
    if (peer->stream)
        return continue_stream(peer);
    bool moved = peer->transfers_turn ? start_transfer(peer) || start_next(peer)
                                      : start_next(peer) || start_transfer(peer);
    peer->transfers_turn ^= moved;
    return moved;
}

void backlog_pump(struct peer *peer)
{
    while (peer->state == PEER_READY && advance(peer))
        continue;
    bool ending = peer->closing || peer->close_sent || peer->close_received;
    if (ending)
        ending = close_advance(peer);
    peer->clear = peer->state == PEER_READY && !ending && !peer->stream && !peer->fenced &&
                  list_empty(&peer->backlog) && list_empty(&peer->controls);
}

void backlog_writable(struct peer *peer)
{
    op_end_all(&peer->held, WEFT_OK);
    backlog_pump(peer);
}

static weft_status check_sendable(weft_endpoint *endpoint)
{
    weft_status status = peer_demand(endpoint);
    if (status == WEFT_OK && close_refuses_more(endpoint->peer))
        return api_error(WEFT_ERR_CLOSED, "the connection is closing");
    return status;
}

weft_status backlog_submit(struct op *op)
{
    weft_status status = check_sendable(op->endpoint);
    bool internal = op->internal;
    if (status != WEFT_OK) {
        op_end(op, status);
        return status;
    }
    struct peer *peer = op->endpoint->peer;
    bool first = list_empty(&peer->backlog);
    list_append(&peer->backlog, &op->node);
    if (first)
        backlog_pump(peer);
    return internal ? WEFT_OK : op_report(op);
}

weft_status backlog_hold(struct peer *peer, weft_op *outer)
{
    struct op *op = op_begin(outer, peer->worker, peer->endpoint, OP_SEND);
    op->state = OP_HELD;
    list_append(&peer->held, &op->node);
    return op_report(op);
}

weft_status backlog_not_now(weft_endpoint *endpoint, size_t length)
{
    if (length > WEFT_TRY_MAX)
        return api_error(WEFT_ERR_INVALID, "more than WEFT_TRY_MAX (%d) bytes need an operation",
                         WEFT_TRY_MAX);
    weft_status status = check_sendable(endpoint);
    if (status != WEFT_OK)
        return status;
    credit_available(endpoint->peer);
    return WEFT_ERR_AGAIN;
}

/* ---- Ending early ---- */

/* The answer to an abandoned request still comes, so a stand-in takes it and drops the bytes. */
static void leave_stand_in(struct peer *peer, struct op *op)
{
    struct op *stand_in = op_new(peer->endpoint, op->kind);
    if (peer->sink.op == op) {
        peer->sink.op = stand_in;
        sink_discard(&peer->sink);
    }
    if (!stand_in) {
        peer_no_memory(peer);
        return;
    }
    stand_in->state = OP_AWAITING;
    stand_in->length = op->length;
    stand_in->id = op->id;
    ids_replace(&peer->ids, op->id, stand_in);
    op->id = 0;
    list_append(&peer->awaiting, &stand_in->node);
}

static void recall_from_wire(struct peer *peer, struct op *op, weft_status status)
{
    if (op->state == OP_STREAMING) {
        uint8_t frame[] = {FRAME_ABORT};
        peer->stream = NULL;
        backlog_control(peer, frame, frame + 1);
    }
    if (op->kind == OP_TRANSFER) {
        end_transfer(peer, op);
        peer->withdrawn++;
        backlog_reply(peer, op->transfer.peer_id, op->internal ? status : WEFT_ERR_CANCELED, 0);
    } else if (op->state == OP_QUEUED) {
        access_unqueue(peer, op);
    } else if (op->state == OP_FILLING) {
        peer->sink.op = NULL;
        sink_discard(&peer->sink);
    } else if (op->kind == OP_SEND && op->id) {
        tagged_withdraw(peer, op);
    } else if (op->id) {
        leave_stand_in(peer, op);
    }
}

bool backlog_withdraw(struct peer *peer, struct op *op, weft_status status)
{
    if (op->state == OP_ON_DEVICE) {
        op->result = (int16_t)status;
        op->flags |= OP_RESULT_FIXED;
        endpoint_fail(peer->endpoint, status, "an operation %s while a device used its buffer",
                      status == WEFT_ERR_TIMEOUT ? "timed out" : "was canceled");
        return true;
    }
    bool too_late = op->state == OP_HELD && status == WEFT_ERR_CANCELED;
    if (op->state != OP_HELD)
        recall_from_wire(peer, op, status);
    op_end(op, too_late ? peer->endpoint->failure : status);
    backlog_pump(peer);
    return !too_late;
}

void backlog_abort(struct peer *peer, weft_status cause)
{
    for (struct list *node; (node = list_pop(&peer->awaiting));) {
        struct op *op = op_at(node);
        op_end(op, op->flags & OP_RESULT_FIXED ? op->result : cause);
    }
    op_end_all(&peer->held, peer->endpoint->closed_cleanly ? WEFT_OK : cause);
    if (peer->stream)
        op_end(peer->stream, cause);
    op_end_all(&peer->transfers, cause);
    op_end_all(&peer->backlog, cause);
    for (struct list *node; (node = list_pop(&peer->controls));)
        free(container_of(node, struct control, node));
}
