#include "worker/dispatch.h"

#include "active/announcement.h"
#include "active/receive.h"
#include "connection/body.h"
#include "connection/close.h"
#include "connection/flush.h"
#include "connection/probe.h"
#include "connection/queue.h"
#include "flow/sender.h"
#include "rma/access.h"
#include "rma/accumulate.h"
#include "rma/target.h"
#include "tagged/lookahead.h"
#include "tagged/parked.h"
#include "tagged/receive.h"
#include "tagged/take_whole.h"

static void (*const handlers[FRAME_TYPE_COUNT])(struct connection *conn, struct reader *frame) = {
    [FRAME_TAGGED] = tagged_on_message,
    [FRAME_PUT] = target_on_put,
    [FRAME_DATA] = access_on_data,
    [FRAME_MORE] = body_on_more,
    [FRAME_ABORT] = body_on_abort,
    [FRAME_OFFER] = tagged_on_offer,
    [FRAME_FETCH] = fetch_on_frame,
    [FRAME_WITHDRAW] = offer_on_withdraw,
    [FRAME_GET] = target_on_get,
    [FRAME_ATOMIC] = target_on_atomic,
    [FRAME_FLUSH] = flush_on_frame,
    [FRAME_REPLY] = queue_on_reply,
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
    [FRAME_DONE] = fetch_on_done,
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

static void start_body(struct connection *conn, unsigned type, struct reader *frame)
{
    if (!body_borrow(conn))
        return;
    handlers[type](conn, frame);
    body_return(conn);
}

static void take_any_frame(struct connection *conn, const void *bytes, size_t length)
{
    struct reader frame = reader_of(bytes, length);
    unsigned type = read_u8(&frame);
    if (unlikely(type - 1 >= FRAME_TYPE_COUNT - 1))
        connection_protocol_error(conn, "an unknown frame");
    else if (unlikely(conn->body->finish) && between_bodies >> type & 1)
        connection_protocol_error(conn, "a message inside another");
    else if (type == FRAME_ACTIVE)
        active_on_frame(conn, bytes, length);
    else if (!(start_bodies >> type & 1))
        handlers[type](conn, &frame);
    else
        start_body(conn, type, &frame);
}

/* Callbacks run between frames, so that one which posts a receive is in time for the next. */
static void run_callbacks(weft_worker *worker)
{
    if (!list_empty(&worker->ended))
        op_run_callbacks(worker);
}

static void on_frame(struct link *link, const void *bytes, size_t length)
{
    struct connection *conn = link->owner;
    unsigned type = length && !conn->body->finish ? *(const uint8_t *)bytes : 0;
    conn->delivery.consumed++;
    link->may_bypass = true; /* until link_divert() */
    if (type == FRAME_ACTIVE)
        active_on_frame(conn, bytes, length);
    else if (type != FRAME_TAGGED || length < TAGGED_HEAD ||
             !tagged_take_whole(conn, bytes, length))
        take_any_frame(conn, bytes, length);
    run_callbacks(conn->worker);
}

static void *on_place(struct link *link, size_t *room)
{
    return body_place(link->owner, room);
}

static void on_body(struct link *link, const void *bytes, size_t length)
{
    struct connection *conn = link->owner;
    body_take(conn, bytes, length);
    run_callbacks(conn->worker);
}

static void on_writable(struct link *link)
{
    queue_writable(link->owner);
}

static void on_accessed(struct link *link, void *token, weft_status status, uint64_t old)
{
    op_class(token)->accessed(link->owner, token, status, old);
}

static void on_failed(struct link *link, const struct cause *cause)
{
    struct connection *conn = link->owner;
    conn->presence = PEER_CUT_OFF;
    if (conn->state == CONNECTION_GREETED)
        connection_finish(conn, "the peer left during the greeting");
    else if (link->their_hang_up && peer_has_hung_up(conn)) /* with no room for a BYE */
        endpoint_fail(conn->endpoint, WEFT_ERR_CLOSED, "closed by the peer");
    else
        endpoint_fail(conn->endpoint,
                      cause->status == WEFT_ERR_AGAIN ? WEFT_ERR_PEER_LOST : cause->status, "%s",
                      cause->text);
}

const struct link_events connection_events = {
    .frame = on_frame,
    .place = on_place,
    .body = on_body,
    .writable = on_writable,
    .accessed = on_accessed,
    .failed = on_failed,
};

/* No frame counts as consumed any more, since one before it may have been ignored. */
static void on_frame_while_closing(struct link *link, const void *bytes, size_t length)
{
    struct connection *conn = link->owner;
    unsigned type = length ? *(const uint8_t *)bytes : 0;
    bool continues = (type == FRAME_MORE || type == FRAME_ABORT) && conn->body->finish;
    if (continues || (type < FRAME_TYPE_COUNT && while_closing >> type & 1))
        take_any_frame(conn, bytes, length);
}

static void on_body_while_closing(struct link *link, const void *bytes, size_t length)
{
    if (((struct connection *)link->owner)->body->finish)
        on_body(link, bytes, length);
}

const struct link_events closing_events = {
    .frame = on_frame_while_closing,
    .place = on_place,
    .body = on_body_while_closing,
    .writable = on_writable,
    .accessed = on_accessed,
    .failed = on_failed,
};
