#include "core/close.h"

#include "core/access.h"
#include "core/backlog.h"
#include "core/offer.h"
#include "core/target.h"

enum { BYE_HEAD = 14, BYE_TEXT_MAX = 200 };

/* ---- The operations ---- */

void close_end(struct op *op, weft_status status)
{
    task_cancel(&op->due);
    if (status == WEFT_OK || !op->endpoint->addressed)
        matcher_end_posted(&op->worker->matcher, op->endpoint, op->receives,
                           status == WEFT_OK ? WEFT_ERR_CANCELED : status);
    op_end(op, status == WEFT_OK ? access_take_fault(op->endpoint->peer, status) : status);
}

void close_finish(struct peer *peer, bool all, weft_status status)
{
    while (!list_empty(&peer->closes) && (all || op_at(peer->closes.next)->flags & OP_STARTED))
        close_end(op_at(peer->closes.next), status);
}

static bool is_the_programs_before(const struct op *op, uint64_t sequence)
{
    return !op->internal && op->sequence < sequence;
}

/* The other side of a connection by address may still want it, and may only be computing. */
bool close_give_up(struct op *op, weft_status status)
{
    struct endpoint *endpoint = op->endpoint;
    struct peer *peer = endpoint->peer;
    if (op->state != OP_PARKED)
        return backlog_withdraw(peer, op, status);
    if (!endpoint->addressed && !peer->worker->closing) {
        if (peer->dialed)
            endpoint_fail(endpoint, status, "closing %s",
                          status == WEFT_ERR_TIMEOUT ? "timed out" : "was canceled");
        else
            backlog_sweep(peer, is_the_programs_before, op->sequence, status);
        if (endpoint->failure)
            return endpoint->failure == status && !endpoint->closed_cleanly;
    }
    close_end(op, status);
    backlog_pump(peer);
    return true;
}

static void close_is_due(struct task *task)
{
    backlog_pump(container_of(task, struct op, due)->endpoint->peer);
}

weft_status close_begin(struct peer *peer, weft_op *outer)
{
    struct op *op = outer ? op_begin(outer, peer->worker, peer->endpoint, OP_CLOSE)
                          : op_new(peer->endpoint, OP_CLOSE, 0);
    if (!op) {
        peer_no_memory(peer);
        return cause_no_memory(last_error());
    }
    op->state = OP_PARKED;
    op->sequence = peer->sequence++;
    op->receives = peer->worker->matcher.sequence;
    list_append(&peer->closes, &op->node);
    op_set_deadline(op, peer->worker->settings.peer_timeout);

    /* Nothing is sent before the next round, so the program can still change its mind for free. */
    peer->closing = true;
    peer->clear = peer->accessible = false;
    op->due = (struct task){.run = close_is_due};
    loop_defer(&peer->worker->loop, &op->due);
    return outer ? op_report(op) : WEFT_OK;
}

void close_call_off(struct peer *peer)
{
    peer->closing = false;
    backlog_pump(peer);
}

/* ---- The steps ---- */

/* What is left of a close that no longer stands is its promise of delivery. */
static bool flush_instead(struct peer *peer)
{
    struct op *op = list_empty(&peer->closes) ? NULL : op_at(peer->closes.next);
    if (!op || backlog_has_older(peer, op->sequence))
        return false;
    if (!peer_has_unconfirmed(peer)) {
        close_end(op, WEFT_OK);
        return true;
    }
    list_remove(&op->node);
    list_prepend(&peer->flush_ops, &op->node);
    op->state = OP_QUEUED;
    return true;
}

static bool waits_for_a_receive(const struct op *op, uint64_t full)
{
    return op->kind == OP_SEND && (op->state == OP_AWAITING || (full && op->state == OP_SHOWN));
}

/* A side that was only asked to close does not wait for messages that may never be received. */
static bool give_up_offers(struct peer *peer)
{
    if (backlog_has_queued(peer) || peer->stream || !list_empty(&peer->transfers) ||
        (peer->parked ? !peer->full : list_empty(&peer->awaiting)))
        return false;
    for (struct list *at = peer->awaiting.previous; at != &peer->awaiting; at = at->previous)
        if (!waits_for_a_receive(op_at(at), false))
            return false;
    uint32_t before = peer->ids.first_free;
    backlog_sweep(peer, waits_for_a_receive, peer->full, WEFT_ERR_CLOSED);
    return peer->ids.first_free != before;
}

/* True if we cannot close before the other program has received something that we must not give up.
 * It may be waiting for our answer first. */
static bool needs_their_program(const struct peer *peer)
{
    if ((peer->announced && peer->put_off) || (peer->parked && peer->full))
        return peer->closing || (!peer->dialed && (peer->unobserved || peer->announced));
    if (backlog_is_sending(peer) || !(peer->closing || (peer->unobserved && !peer->dialed)))
        return false;
    bool any = false;
    for (struct list *at = peer->awaiting.previous; at != &peer->awaiting; at = at->previous) {
        if (op_at(at)->kind != OP_SEND)
            return false;
        any |= peer->closing || op_at(at)->internal;
    }
    return any;
}

static void send_close(struct peer *peer)
{
    uint8_t frame[] = {FRAME_CLOSE};
    peer->close_sent = true;
    for (struct list *at = peer->closes.next; at != &peer->closes; at = at->next)
        op_at(at)->flags |= OP_STARTED;
    backlog_control(peer, frame, frame + 1);
}

static void send_verdict(struct peer *peer, enum frame_type type)
{
    uint8_t frame[2];
    backlog_answer(peer, frame, write_status(write_u8(frame, type), target_take_fault(peer)));
}

bool close_advance(struct peer *peer)
{
    if (peer->state > PEER_READY ||
        (!list_empty(&peer->closes) && list_linked(&op_at(peer->closes.previous)->due.node)))
        return false;
    if (!peer->closing && !peer->close_sent && !peer->close_received)
        return flush_instead(peer);
    if (peer->state == PEER_CONNECTING || !peer->heard) {
        if (peer->state == PEER_CONNECTING && !backlog_has_queued(peer))
            peer_finish(peer, "closed while connecting");
        return false;
    }
    if (!peer->close_sent) {
        if (peer->close_received && (peer->endpoint->addressed || needs_their_program(peer))) {
            peer->close_received = false;
            send_verdict(peer, FRAME_KEEP);
            return true;
        }
        if (backlog_is_sending(peer) || peer->attaching || !list_empty(&peer->awaiting))
            return !peer->closing && give_up_offers(peer);
        send_close(peer);
    }
    if (peer->close_received && !peer->closed_sent) {
        peer->closed_sent = true;
        send_verdict(peer, FRAME_CLOSED);
    }
    if (peer->closed_sent && peer->closed_received && list_empty(&peer->controls))
        peer_finish(peer, "the connection was closed");
    return false;
}

/* ---- Frames ---- */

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
    peer_confirm_all(peer);
    op_end_all(&peer->held, WEFT_OK); /* they have arrived, whether or not the link has said so */
    return true;
}

void close_on_keep(struct peer *peer, struct reader *frame)
{
    if (!read_verdict(peer, frame, !peer->close_received))
        return;
    peer->close_sent = false;
    close_finish(peer, false, WEFT_OK);
    peer->closing &= !list_empty(&peer->closes);
    backlog_pump(peer);
}

void close_on_closed(struct peer *peer, struct reader *frame)
{
    if (!read_verdict(peer, frame, peer->close_received))
        return;
    peer->closed_received = true;
    backlog_pump(peer);
}

void close_on_leaving(struct peer *peer, struct reader *frame)
{
    (void)frame;
    peer->leaving = true;
}

/* Falls short of what the other side has sent unless all of that is here, bodies too. */
static uint64_t messages_taken(struct peer *peer)
{
    return peer->messages_received -
           (peer->dropped || peer->sink->finish != NULL || offers_are_partial(peer));
}

void close_say_bye(struct peer *peer, const struct cause *cause)
{
    struct link *link = peer->link;
    if (peer->link_failed || (peer->closed_sent && list_empty(&peer->controls)))
        return;
    size_t text = min_size(strlen(cause->text), BYE_TEXT_MAX);
    uint8_t *frame = link->ops->reserve(link, BYE_HEAD + text, LINK_MAY_HOLD);
    if (!frame)
        return;
    frame = write_status(write_u8(frame, FRAME_BYE), cause->status);
    frame = write_u32(write_u64(frame, messages_taken(peer)), peer->writes_served);
    write_bytes(frame, cause->text, text);
    link->ops->commit(link, BYE_HEAD + text, LINK_MAY_HOLD);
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
    bool has_all = read_u64(frame) == peer->messages_sent;
    bool served_all = read_u32(frame) == peer->writes_sent;
    if (frame->overrun) {
        peer_protocol_error(peer, "a short goodbye");
        return;
    }
    /* A peer may leave between a message and the question whether it has arrived. */
    if (has_all) {
        confirm_deliveries(&peer->awaiting);
        confirm_deliveries(&peer->flush_ops);
    }
    /* A peer that simply closed its worker, having got all we sent, has failed nobody's close. */
    peer->endpoint->closed_cleanly |= status == WEFT_ERR_CANCELED && has_all &&
                                      !peer->unconfirmed && !backlog_is_sending(peer) &&
                                      list_empty(&peer->awaiting);
    peer->said_bye = true;
    peer->has_all = has_all && served_all;
    peer->link_failed = true;
    endpoint_fail(peer->endpoint,
                  status == WEFT_ERR_PROTOCOL || status == WEFT_ERR_LIMIT ? status
                                                                          : WEFT_ERR_CLOSED,
                  "closed by the peer: %.*s", (int)min_size(frame->remaining, BYE_TEXT_MAX),
                  (const char *)frame->at);
}
