#include "core/receive.h"

#include "core/access.h"
#include "core/accumulate.h"
#include "core/announcement.h"
#include "core/backlog.h"
#include "core/close.h"
#include "core/credit.h"
#include "core/lookahead.h"
#include "core/parked.h"
#include "core/remote.h"
#include "core/target.h"

#include <stdlib.h>

const struct sink blank_sink;

bool sink_borrow(struct peer *peer)
{
    struct sink *sink = peer->worker->spare_sink;
    if (!sink && !(sink = calloc(1, sizeof *sink))) {
        peer_no_memory(peer);
        return false;
    }
    peer->worker->spare_sink = NULL;
    peer->sink = sink;
    return true;
}

void sink_return(struct peer *peer)
{
    if (peer->sink->finish || peer->sink == &blank_sink)
        return;
    if (unlikely(peer->worker->spare_sink))
        free(peer->worker->spare_sink);
    peer->worker->spare_sink = peer->sink;
    peer->sink = (struct sink *)&blank_sink;
}

static void sink_finish(struct peer *peer, weft_status status)
{
    void (*finish)(struct peer *, weft_status) = peer->sink->finish;
    peer->sink->finish = NULL;
    peer->sink->remaining = 0;
    finish(peer, status);
    peer->sink->op = NULL;
    sink_return(peer);
}

void sink_abort(struct peer *peer, weft_status cause)
{
    if (peer->sink->finish)
        sink_finish(peer, cause);
}

void receive_body(struct peer *peer, const void *bytes, size_t length)
{
    struct sink *sink = peer->sink;
    if (!sink->finish || length > sink->remaining) {
        peer_protocol_error(peer, "more bytes than it announced");
        return;
    }
    if (bytes)
        cursor_write(sink->cursor, bytes, length);
    else
        cursor_skip(sink->cursor, length);
    sink->remaining -= length;
    peer->progress += sink->op || sink->offer;
    if (!sink->remaining)
        sink_finish(peer, WEFT_OK);
}

void *receive_place(struct peer *peer, size_t *room)
{
    struct sink *sink = peer->sink;
    *room = sink->finish ? min_size(sink->remaining, cursor_span(sink->cursor)) : 0;
    return *room ? sink->cursor->at : NULL;
}

void sink_open(struct peer *peer, struct cursor *cursor, size_t length, struct reader *frame,
               void (*finish)(struct peer *peer, weft_status status))
{
    peer->sink->cursor = cursor;
    peer->sink->remaining = length;
    peer->sink->finish = finish;
    receive_body(peer, frame->at, frame->remaining);
}

static void on_more(struct peer *peer, struct reader *frame)
{
    read_bytes(frame, read_u8(frame));
    if (frame->overrun)
        peer_protocol_error(peer, "a short MORE frame");
    else
        receive_body(peer, frame->at, frame->remaining);
}

static void on_abort(struct peer *peer, struct reader *frame)
{
    (void)frame;
    if (peer->sink->finish)
        sink_finish(peer, WEFT_ERR_CANCELED);
    else
        peer_protocol_error(peer, "ABORT outside a body");
}

/* ---- Answers to our requests ---- */

static void request_answered(struct peer *peer, struct op *op, weft_status status, uint64_t value)
{
    access_answered(peer, op, status, value);
    backlog_resume(peer);
}

/* After an aborted slice, a REPLY tells why. */
static void slice_finished(struct peer *peer, weft_status status)
{
    struct op *op = peer->sink->op;
    if (op && status == WEFT_OK && !op->length)
        request_answered(peer, op, WEFT_OK, 0);
    else if (op && status != WEFT_OK)
        op->length = SIZE_MAX;
}

static void on_data(struct peer *peer, struct reader *frame)
{
    read_bytes(frame, 3);
    size_t length = read_u32(frame);
    struct op *op = ids_find(&peer->ids, read_u64(frame));
    if (frame->overrun || !op || op->state != OP_AWAITING || op->kind != OP_GET ||
        length > op->length) {
        peer_protocol_error(peer, "data that was not asked for");
        return;
    }
    op->length -= length;
    peer->bytes_received += length;
    peer->sink->op = op;
    sink_open(peer, &op->cursor, length, frame, slice_finished);
}

static void on_reply(struct peer *peer, struct reader *frame)
{
    weft_status status = read_status(frame);
    struct op *op = ids_find(&peer->ids, read_u64(frame));
    uint64_t value = read_u64(frame);
    bool accumulates = op && op->kind == OP_ACCUMULATE;
    if (frame->overrun || !op || (accumulates ? !op->parts : op->state != OP_AWAITING) ||
        op->kind <= OP_ACTIVE || op == peer->sink->op ||
        (status == WEFT_OK && op->kind == OP_GET && op->length)) {
        peer_protocol_error(peer, "a reply that fits no request");
    } else if (accumulates) {
        accumulate_answered(peer, op, status, frame);
        backlog_resume(peer);
    } else {
        request_answered(peer, op, status, value);
    }
}

static void (*const handlers[FRAME_TYPE_COUNT])(struct peer *peer, struct reader *frame) = {
    [FRAME_TAGGED] = tagged_on_message,
    [FRAME_PUT] = target_on_put,
    [FRAME_DATA] = on_data,
    [FRAME_MORE] = on_more,
    [FRAME_ABORT] = on_abort,
    [FRAME_OFFER] = tagged_on_offer,
    [FRAME_FETCH] = tagged_on_fetch,
    [FRAME_WITHDRAW] = offer_on_withdraw,
    [FRAME_GET] = target_on_get,
    [FRAME_ATOMIC] = target_on_atomic,
    [FRAME_FLUSH] = target_on_flush,
    [FRAME_REPLY] = on_reply,
    [FRAME_ATTACH] = target_on_attach,
    [FRAME_ATTACHED] = remote_on_attached,
    [FRAME_DETACH] = remote_on_detach,
    [FRAME_CREDIT] = credit_on_credit,
    [FRAME_RECALL] = credit_on_recall,
    [FRAME_RETURN] = credit_on_return,
    [FRAME_CLOSE] = close_on_close,
    [FRAME_KEEP] = close_on_keep,
    [FRAME_CLOSED] = close_on_closed,
    [FRAME_BYE] = close_on_bye,
    [FRAME_SLICE] = offer_on_slice,
    [FRAME_DONE] = tagged_on_done,
    [FRAME_ANNOUNCE] = announcement_on_frame,
    [FRAME_ACCUMULATE] = accumulate_on_frame,
    [FRAME_FULL] = credit_on_full,
    [FRAME_SHOW] = lookahead_on_show,
    [FRAME_ASK] = parked_on_ask,
    [FRAME_TAKE] = parked_on_take,
    [FRAME_PASSED] = lookahead_on_passed,
    [FRAME_LEAVING] = close_on_leaving,
};

#define FRAME_SET(type) (UINT64_C(1) << FRAME_##type)

static const uint64_t start_bodies =
    FRAME_SET(TAGGED) | FRAME_SET(PUT) | FRAME_SET(DATA) | FRAME_SET(SLICE) | FRAME_SET(ACCUMULATE);

/* The others have a place in the order of messages. */
static const uint64_t between_bodies = start_bodies | FRAME_SET(ACTIVE) | FRAME_SET(OFFER) |
                                       FRAME_SET(ANNOUNCE) | FRAME_SET(SHOW) | FRAME_SET(PASSED);

/* These help our own frames to leave, and promise the other side nothing. */
static const uint64_t while_closing = FRAME_SET(DATA) | FRAME_SET(REPLY) | FRAME_SET(ATTACHED) |
                                      FRAME_SET(DETACH) | FRAME_SET(CREDIT) | FRAME_SET(FULL) |
                                      FRAME_SET(ASK) | FRAME_SET(TAKE) | FRAME_SET(FETCH) |
                                      FRAME_SET(DONE) | FRAME_SET(BYE) | FRAME_SET(LEAVING);

void receive_while_closing(struct peer *peer, const void *bytes, size_t length)
{
    unsigned type = length ? *(const uint8_t *)bytes : 0;
    bool continues = (type == FRAME_MORE || type == FRAME_ABORT) && peer->sink->finish;
    if (continues || (type < FRAME_TYPE_COUNT && while_closing >> type & 1))
        receive_any_frame(peer, bytes, length);
}

static void start_body(struct peer *peer, unsigned type, struct reader *frame)
{
    if (!sink_borrow(peer))
        return;
    handlers[type](peer, frame);
    sink_return(peer);
}

void receive_any_frame(struct peer *peer, const void *bytes, size_t length)
{
    struct reader frame = reader_of(bytes, length);
    unsigned type = read_u8(&frame);
    if (unlikely(type - 1 >= FRAME_TYPE_COUNT - 1))
        peer_protocol_error(peer, "an unknown frame");
    else if (unlikely(peer->sink->finish) && between_bodies >> type & 1)
        peer_protocol_error(peer, "a message inside another");
    else if (type == FRAME_ACTIVE)
        active_on_frame(peer, bytes, length);
    else if (!(start_bodies >> type & 1))
        handlers[type](peer, &frame);
    else
        start_body(peer, type, &frame);
}
