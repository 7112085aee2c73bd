#include "core/close.h"

#include "core/access.h"
#include "core/backlog.h"
#include "core/target.h"
#include "core/wait.h"

enum { BYE_HEAD = 10, BYE_TEXT_MAX = 200, DRAIN_STEP_MS = 1 };

static bool is_sending(const struct peer *peer)
{
    return peer->stream || !list_empty(&peer->backlog) || !list_empty(&peer->transfers);
}

/* A side that was only asked to close does not wait for offers that may never be received. */
static bool has_drained(struct peer *peer)
{
    if (is_sending(peer) || peer->attaching)
        return false;
    if (peer->closing)
        return list_empty(&peer->awaiting);
    for (struct list *at = peer->awaiting.next; at != &peer->awaiting; at = at->next)
        if (op_at(at)->kind != OP_SEND || op_at(at)->state == OP_ON_DEVICE)
            return false;
    op_end_all(&peer->awaiting, WEFT_ERR_CLOSED);
    return true;
}

static void send_verdict(struct peer *peer, enum frame_type type)
{
    uint8_t frame[2];
    backlog_answer(peer, frame, write_status(write_u8(frame, type), target_take_fault(peer)));
}

bool close_advance(struct peer *peer)
{
    if (peer->state != PEER_READY)
        return true;
    if (peer->close_received && !peer->close_sent && peer->endpoint->addressed) {
        peer->close_received = false;
        send_verdict(peer, FRAME_KEEP);
        return false;
    }
    if (!peer->close_sent && has_drained(peer)) {
        uint8_t frame[] = {FRAME_CLOSE};
        peer->close_sent = true;
        backlog_control(peer, frame, frame + 1);
    }
    if (peer->close_sent && peer->close_received && !peer->closed_sent) {
        peer->closed_sent = true;
        send_verdict(peer, FRAME_CLOSED);
    }
    if (peer->closed_sent && peer->endpoint->closed_cleanly && list_empty(&peer->controls))
        endpoint_fail(peer->endpoint, WEFT_ERR_CLOSED, "the connection was closed");
    return true;
}

void close_finish(struct peer *peer, weft_status status)
{
    if (peer->close_op)
        op_end(peer->close_op, status == WEFT_OK ? access_take_fault(peer, status) : status);
    peer->close_op = NULL;
}

void close_give_up(struct op *op, weft_status status)
{
    weft_endpoint *endpoint = op->endpoint;
    if (endpoint->addressed)
        close_finish(endpoint->peer, status); /* the program uses it again */
    else
        endpoint_fail(endpoint, status, "closing %s",
                      status == WEFT_ERR_TIMEOUT ? "timed out" : "was canceled");
}

/* What is left of a close that no longer stands is its promise of delivery. */
static void turn_close_into_flush(struct peer *peer)
{
    struct op *op = peer->close_op;
    if (!op)
        return;
    peer->close_op = NULL;
    op->kind = OP_FLUSH;
    op->state = OP_QUEUED;
    list_append(&peer->backlog, &op->node);
}

void close_call_off(struct peer *peer)
{
    if (!peer->close_sent) {
        peer->closing = false;
        turn_close_into_flush(peer);
    }
    backlog_pump(peer);
}

void close_on_close(struct peer *peer, struct reader *frame)
{
    (void)frame;
    if (peer->close_received) {
        peer_protocol_error(peer, "it closed twice");
        return;
    }
    peer->close_received = true;
    backlog_pump(peer);
}

/* Reads the answer to our CLOSE, which also tells how our unanswered accesses went. */
static bool read_verdict(struct peer *peer, struct reader *frame, bool expected)
{
    weft_status fault = read_status(frame);
    if (frame->overrun || !peer->close_sent || !expected) {
        peer_protocol_error(peer, "an answer to a close that was not sent");
        return false;
    }
    peer->our_fault = (int16_t)access_take_fault(peer, fault);
    return true;
}

void close_on_keep(struct peer *peer, struct reader *frame)
{
    if (!read_verdict(peer, frame, !peer->close_received))
        return;
    peer->close_sent = false;
    op_end_all(&peer->held, WEFT_OK); /* they have arrived, whether or not the link has said so */
    if (peer->closing && peer->close_op && peer->close_op->flags & OP_CLOSE_AGAIN) {
        peer->close_op->flags = 0;
    } else {
        peer->closing = false;
        close_finish(peer, WEFT_OK);
        if (!peer->endpoint->handles)
            matcher_end_posted(&peer->worker->matcher, peer->endpoint, UINT64_MAX,
                               WEFT_ERR_CANCELED);
    }
    backlog_pump(peer);
}

void close_on_closed(struct peer *peer, struct reader *frame)
{
    if (!read_verdict(peer, frame, peer->close_received))
        return;
    peer->endpoint->closed_cleanly = true;
    backlog_pump(peer);
}

/* Falls short of what the other side has sent unless all of that is here, bodies too. */
static uint64_t messages_taken(struct peer *peer)
{
    bool partial = peer->sink.finish != NULL;
    for (struct list *at = peer->awaiting.next; at != &peer->awaiting; at = at->next)
        partial |= op_at(at)->kind == OP_RECV;
    return peer->messages_received - partial;
}

void close_say_bye(struct peer *peer, const struct cause *cause)
{
    struct link *link = peer->link;
    if (peer->link_failed || (peer->closed_sent && list_empty(&peer->controls)))
        return;
    size_t text = min_size(strlen(cause->text), BYE_TEXT_MAX);
    uint8_t *frame = link->class->reserve(link, BYE_HEAD + text, LINK_MAY_HOLD);
    if (!frame)
        return;
    frame = write_status(write_u8(frame, FRAME_BYE), cause->status);
    frame = write_u64(frame, messages_taken(peer));
    write_bytes(frame, cause->text, text);
    link->class->commit(link, BYE_HEAD + text, LINK_MAY_HOLD);
}

static void confirm_deliveries(struct list *ops)
{
    for (struct list *at = ops->next, *next; at != ops; at = next) {
        next = at->next;
        if (op_at(at)->kind == OP_CONFIRM)
            op_end(op_at(at), WEFT_OK);
    }
}

void close_on_bye(struct peer *peer, struct reader *frame)
{
    weft_status status = read_status(frame);
    uint64_t received = read_u64(frame);
    if (frame->overrun) {
        peer_protocol_error(peer, "a short goodbye");
        return;
    }
    /* A peer may leave between a message and the question whether it has arrived. */
    if (received == peer->messages_sent) {
        confirm_deliveries(&peer->awaiting);
        confirm_deliveries(&peer->backlog);
    }
    /* A peer that simply closed its worker, having got all we sent, has failed nobody's close. */
    bool chosen = status == WEFT_ERR_CANCELED;
    peer->endpoint->closed_cleanly |= chosen && received == peer->messages_sent &&
                                      !peer->unconfirmed && !is_sending(peer) &&
                                      list_empty(&peer->awaiting);
    peer->link_failed = true;
    endpoint_fail(peer->endpoint,
                  status == WEFT_ERR_PROTOCOL || status == WEFT_ERR_LIMIT ? status
                                                                          : WEFT_ERR_CLOSED,
                  "closed by the peer: %.*s", (int)min_size(frame->remaining, BYE_TEXT_MAX),
                  (const char *)frame->at);
}

/* ---- The program's calls ---- */

static weft_status begin_close(struct peer *peer, weft_op *outer)
{
    weft_endpoint *endpoint = peer->endpoint;
    struct op *op =
        outer ? op_begin(outer, peer->worker, endpoint, OP_CLOSE) : op_new(endpoint, OP_CLOSE);
    peer->closing = true;
    if (!op) {
        peer_no_memory(peer);
        return cause_no_memory(last_error());
    }
    /* It may have been closed, connected and closed again while the first CLOSE is on its way. */
    turn_close_into_flush(peer);
    op->flags = peer->close_sent && !list_empty(&peer->backlog) ? OP_CLOSE_AGAIN : 0;
    op->state = OP_PARKED;
    peer->close_op = op;
    op_set_deadline(op, peer->worker->settings.peer_timeout);
    weft_status status = outer ? op_report(op) : WEFT_OK;

    if (peer->state == PEER_CONNECTING && !is_sending(peer)) {
        endpoint->closed_cleanly = true;
        endpoint_fail(endpoint, WEFT_ERR_CANCELED, "closed while connecting");
    }
    backlog_pump(peer);
    return status;
}

static weft_status close_last(weft_endpoint *endpoint, weft_op *op)
{
    endpoint->owned = endpoint->addressed = false;
    endpoint->on_failure = NULL;
    endpoint->context = NULL;
    if (endpoint->peer)
        return begin_close(endpoint->peer, op);
    bool delivered = !endpoint->failure || endpoint->closed_cleanly;
    return op_answer(op, delivered ? WEFT_OK : endpoint_explain(endpoint, endpoint->failure));
}

weft_status weft_endpoint_close(weft_endpoint *endpoint, weft_op *op)
{
    if (!endpoint)
        return op_answer(op, WEFT_OK);
    if (op && !op_is_free(op))
        return op_invalid(op, "");
    weft_worker *worker = endpoint->worker;
    worker_enter(worker);
    weft_status status;
    if (!endpoint->handles) {
        status = op_invalid(op, "the endpoint is only borrowed, or was closed already");
    } else {
        if (endpoint->handles == 1 && (endpoint->owned || !endpoint->peer))
            status = close_last(endpoint, op);
        else if (op && (endpoint->peer || endpoint->failure))
            status = weft_flush(endpoint, op);
        else
            status = op_answer(op, WEFT_OK);
        endpoint->handles--;
        endpoint_check_unused(endpoint);
    }
    worker_leave(worker);
    return status;
}

static bool is_in_transit(const struct peer *peer)
{
    struct link *link = peer->link;
    return is_sending(peer) || !list_empty(&peer->controls) || !list_empty(&peer->held) ||
           (link && link->class->in_transit && link->class->in_transit(link));
}

static bool worker_has_drained(const weft_worker *worker)
{
    for (struct list *at = worker->endpoints.next; at != &worker->endpoints; at = at->next) {
        const weft_endpoint *endpoint = container_of(at, weft_endpoint, node);
        if (endpoint->peer && !endpoint->failure && is_in_transit(endpoint->peer))
            return false;
    }
    return true;
}

static bool never(void *context)
{
    (void)context;
    return false;
}

/* Looking costs a system call for each peer, so it is done between steps and not in every round. */
weft_status weft_worker_drain(weft_worker *worker)
{
    if (!worker)
        return api_null("the worker");
    worker_enter(worker);
    uint64_t deadline = clock_now() + worker->settings.peer_timeout;
    weft_status status = WEFT_ERR_TIMEOUT;
    while (status == WEFT_ERR_TIMEOUT && clock_now() < deadline)
        status =
            worker_has_drained(worker) ? WEFT_OK : worker_block(worker, never, NULL, DRAIN_STEP_MS);
    if (status == WEFT_ERR_TIMEOUT)
        status = api_error(WEFT_ERR_TIMEOUT,
                           "a peer did not take what was sent to it within WEFT_PEER_TIMEOUT");
    worker_unblock(worker);
    return status;
}
