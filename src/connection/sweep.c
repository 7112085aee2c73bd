#include "connection/sweep.h"

#include <stdlib.h>

static bool holds_older(const struct list *ops, uint64_t sequence, bool ordered)
{
    for (struct list *at = ops->next; at != ops; at = at->next) {
        if (op_at(at)->sequence < sequence)
            return true;
        if (ordered)
            break;
    }
    return false;
}

bool has_older(const struct connection *conn, uint64_t sequence)
{
    return (conn->queue.stream && conn->queue.stream->sequence < sequence) ||
           holds_older(&conn->queue.messages, sequence, true) ||
           holds_older(&conn->queue.accesses, sequence, true) ||
           holds_older(&conn->queue.aside, sequence, true) ||
           (conn->queue.parked && holds_older(&conn->queue.parked->ops, sequence, true)) ||
           holds_older(&conn->queue.gathered, sequence, false) ||
           holds_older(&conn->queue.flushes, sequence, false) ||
           holds_older(&conn->queue.transfers, sequence, false) ||
           holds_older(&conn->queue.awaiting, sequence, false);
}

static void sweep_list(struct connection *conn, struct list *ops, op_choice *chosen,
                       uint64_t argument, weft_status status)
{
    bool was_paused = conn->queue.paused;
    conn->queue.paused = true;
    if (ops == &conn->queue.transfers && conn->queue.stream && chosen(conn->queue.stream, argument))
        op_abort(conn->queue.stream, status);
    struct list rest;
    list_init(&rest);
    list_splice(&rest, ops);
    for (struct list *node; (node = list_pop(&rest));) {
        list_append(ops, node);
        if (chosen(op_at(node), argument))
            op_abort(op_at(node), status);
    }
    conn->queue.paused = was_paused;
}

void sweep_transfers(struct connection *conn, op_choice *chosen, uint64_t argument,
                     weft_status status)
{
    sweep_list(conn, &conn->queue.transfers, chosen, argument, status);
}

void sweep_all(struct connection *conn, op_choice *chosen, uint64_t argument, weft_status status)
{
    struct send_queue *queue = &conn->queue;
    struct list *lists[] = {&queue->gathered,  &queue->awaiting,
                            &queue->transfers, queue->parked ? &queue->parked->ops : NULL,
                            &queue->messages,  &queue->aside,
                            &queue->accesses,  &queue->flushes};
    for (size_t i = 0; i < sizeof lists / sizeof(void *); i++)
        if (lists[i])
            sweep_list(conn, lists[i], chosen, argument, status);
}

void abort_started(struct connection *conn, weft_status cause, bool delivered)
{
    for (struct list *node; (node = list_pop(&conn->queue.awaiting));) {
        struct op *op = op_at(node);
        op_end(op, op->flags & OP_RESULT_FIXED ? op->result : cause);
    }
    op_end_all(&conn->queue.gathered, delivered ? WEFT_OK : cause);
    if (conn->queue.stream)
        op_end(conn->queue.stream, cause);
    conn->queue.stream = conn->queue.announced = NULL;
    op_end_all(&conn->queue.transfers, cause);
    for (struct list *node; (node = list_pop(&conn->queue.controls));)
        free(node);
}

void abort_queued(struct connection *conn, weft_status cause)
{
    op_end_all(&conn->queue.flushes, cause);
    op_end_all(&conn->queue.messages, cause);
    op_end_all(&conn->queue.aside, cause);
    op_end_all(&conn->queue.accesses, cause);
}
