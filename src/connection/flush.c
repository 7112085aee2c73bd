#include "connection/flush.h"

#include "connection/neighbor.h"
#include "connection/probe.h"
#include "connection/transmit.h"

weft_status delivery_take_fault(struct connection *conn, weft_status status)
{
    weft_status fault = conn->delivery.our_fault;
    conn->delivery.our_fault = WEFT_OK;
    return fault ? fault : status;
}

weft_status delivery_take_their_fault(struct connection *conn)
{
    weft_status fault = conn->delivery.their_fault;
    conn->delivery.their_fault = WEFT_OK;
    return fault;
}

void close_end(struct op *op, weft_status status)
{
    task_cancel(&op->due);
    if (status == WEFT_OK || !op->endpoint->addressed)
        hooks_of(op->endpoint->conn)
            ->end_receives(op->endpoint, op->receives,
                           status == WEFT_OK ? WEFT_ERR_CANCELED : status);
    op_end(op, status == WEFT_OK ? delivery_take_fault(op->endpoint->conn, status) : status);
}

static bool ask(struct connection *conn, struct op *op)
{
    bool reports = op->kind != OP_CONFIRM;
    uint8_t head[16], *at = write_u8(write_u8(head, FRAME_FLUSH), reports);
    if (!transmit_may_ask(conn, op) || !transmit_op(conn, op, head, write_u64(at, op->id), 0))
        return false;
    conn->queue.requests++;
    if (reports)
        conn->delivery.wrote = conn->delivery.offered = false;
    return true;
}

bool flush_pass_accesses(struct connection *conn, struct op *op)
{
    if (accesses_are_pending(conn))
        return false;
    if (op->kind == OP_FLUSH) {
        list_remove(&op->node);
        list_append(&conn->queue.flushes, &op->node);
        return true;
    }
    if (fence_needs_round_trip(conn))
        return conn->queue.fenced = ask(conn, op);
    atomic_thread_fence(memory_order_seq_cst); /* for what we did in mapped memory */
    list_remove(&op->fence);
    op_end(op, WEFT_OK);
    return true;
}

bool flush_start(struct connection *conn, struct op *op)
{
    if (conn->neighbor && delivery_may_lose(conn) && !(op->flags & OP_ACCESSES_ONLY))
        delivery_confirm(conn, neighbor_consumed(conn));
    if (op->kind == OP_CONFIRM || (op->flags & OP_ACCESSES_ONLY ? accesses_need_round_trip(conn)
                                                                : delivery_needs_round_trip(conn)))
        return ask(conn, op);
    atomic_thread_fence(memory_order_seq_cst); /* as for a fence */
    if (op->kind == OP_CLOSE)
        close_end(op, WEFT_OK);
    else
        op_end(op, delivery_take_fault(conn, peer_status(conn)));
    return true;
}

void flush_answered(struct connection *conn, struct op *op, weft_status status, uint64_t consumed,
                    struct reader *frame)
{
    (void)frame;
    conn->queue.requests--;
    delivery_confirm(conn, consumed);
    if (op->kind != OP_CONFIRM) {
        /* One that nobody waits for leaves a failure to the next. */

        conn->delivery.our_fault = (int16_t)delivery_take_fault(conn, status);
        status =
            op->internal || op->kind == OP_CLOSE ? WEFT_OK : delivery_take_fault(conn, WEFT_OK);
    }
    if (op->kind == OP_FENCE) {
        conn->queue.fenced = false;
        list_remove(&op->fence);
    }
    (op->kind == OP_CLOSE ? close_end : op_end)(op, status);
}

void flush_on_frame(struct connection *conn, struct reader *frame)
{
    bool report = read_u8(frame);
    uint64_t id = read_u64(frame);

    transmit_reply(conn, id, report ? delivery_take_their_fault(conn) : WEFT_OK,
                   conn->delivery.consumed);
}
