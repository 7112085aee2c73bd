#include "connection/closing.h"

#include "connection/flush.h"
#include "connection/sweep.h"
#include "connection/transmit.h"

/* What is left of a close that no longer stands is its promise of delivery. */
static bool flush_instead(struct connection *conn)
{
    struct op *op = list_empty(&conn->closes) ? NULL : op_at(conn->closes.next);
    if (!op || has_older(conn, op->sequence))
        return false;
    if (!delivery_needs_round_trip(conn)) {
        close_end(op, WEFT_OK);
        return true;
    }
    list_remove(&op->node);
    list_prepend(&conn->queue.flushes, &op->node);
    op->state = OP_QUEUED;
    return true;
}

static bool waits_for_a_receive(const struct op *op, uint64_t full)
{
    return op->kind == OP_SEND && (op->state == OP_AWAITING || (full && op->state == OP_PARKED));
}

/* A side that was only asked to close does not wait for messages that may never be received. */
static bool give_up_offers(struct connection *conn)
{
    struct send_queue *queue = &conn->queue;
    if (has_queued(conn) || queue->stream || !list_empty(&queue->transfers) ||
        (queue->parked ? !queue->peer_full : list_empty(&queue->awaiting)))
        return false;
    for (struct list *at = queue->awaiting.previous; at != &queue->awaiting; at = at->previous)
        if (!waits_for_a_receive(op_at(at), false))
            return false;
    uint32_t before = queue->ids.first_free;
    sweep_all(conn, waits_for_a_receive, queue->peer_full, WEFT_ERR_CLOSED);
    return queue->ids.first_free != before;
}

/* True if we cannot close before the other program has received something that we must not give up.
 * It may be waiting for our answer first. */
static bool needs_their_program(const struct connection *conn)
{
    const struct send_queue *queue = &conn->queue;
    if ((queue->announced && queue->put_off) || (queue->parked && queue->peer_full))
        return conn->wants_close || (!conn->dialed && (queue->unobserved || queue->announced));
    if (is_sending(conn) || !(conn->wants_close || (queue->unobserved && !conn->dialed)))
        return false;
    bool any = false;
    for (struct list *at = queue->awaiting.previous; at != &queue->awaiting; at = at->previous) {
        if (op_at(at)->kind != OP_SEND)
            return false;
        any |= conn->wants_close || op_at(at)->internal;
    }
    return any;
}

/* It also tells how their unanswered accesses went. */
static void send_answer(struct connection *conn, enum frame_type type)
{
    uint8_t frame[2];
    transmit_answer(conn, frame,
                    write_status(write_u8(frame, type), delivery_take_their_fault(conn)));
}

bool closing_step(struct connection *conn, enum connection_event event)
{
    struct transition step = connection_step(conn, event);
    if (step.frames & SEND_CLOSE) {
        for (struct list *at = conn->closes.next; at != &conn->closes; at = at->next)
            op_at(at)->flags |= OP_STARTED;
        transmit_type(conn, FRAME_CLOSE);
    }
    if (step.frames & (SEND_KEEP | SEND_CLOSED))
        send_answer(conn, step.frames & SEND_KEEP ? FRAME_KEEP : FRAME_CLOSED);
    return step.allowed;
}

static bool drain(struct connection *conn)
{
    if (is_sending(conn) || conn->attaching || !list_empty(&conn->queue.awaiting))
        return !conn->wants_close && give_up_offers(conn);
    closing_step(conn, EVENT_DRAINED);
    return false;
}

bool closing_advance(struct connection *conn)
{
    /* Once closed it must end now, or the peer's hang-up would look like a failure. */
    if (conn->state != CONNECTION_CLOSED && !list_empty(&conn->closes) &&
        list_linked(&op_at(conn->closes.previous)->due.node))
        return false;
    if (!conn->wants_close && conn->state <= CONNECTION_OPEN)
        return flush_instead(conn);
    if (conn->state == CONNECTION_CLOSE_RECEIVED &&
        (conn->endpoint->addressed || needs_their_program(conn)))
        return closing_step(conn, EVENT_NEEDED);
    if (conn->state == CONNECTION_OPEN || conn->state == CONNECTION_CLOSE_RECEIVED)
        return drain(conn);
    if (conn->state == CONNECTION_CONNECTING && !has_queued(conn) && !conn->awaited)
        connection_finish(conn, "closed while connecting");
    else if (conn->state == CONNECTION_CLOSED && list_empty(&conn->queue.controls))
        connection_finish(conn, "the connection was closed");
    return false;
}
