#include "core/op.h"

#include "core/backlog.h"
#include "core/close.h"
#include "core/offer.h"

#include <stdlib.h>

/* A matched receive that has had no bytes for this long counts as stopped. */
#define PATIENCE (20 * MILLISECOND)

weft_status op_invalid(weft_op *outer, const char *problem)
{
    if (outer && outer->status == WEFT_PENDING)
        problem = "the operation is still open, or was never zeroed";
    return op_answer(outer, api_error(WEFT_ERR_INVALID, "%s", problem));
}

struct op *op_new(struct endpoint *endpoint, enum op_kind kind, size_t room)
{
    weft_op *outer = calloc(1, sizeof *outer + room);
    if (!outer)
        return NULL;
    struct op *op = op_begin(outer, endpoint->worker, endpoint, kind);
    op->internal = true;
    return op;
}

void op_expire(struct op *op)
{
    bool moving = op->state == OP_MATCHED && receive_is_moving(op);
    if ((moving || !op_abort(op, WEFT_ERR_TIMEOUT)) && op->state != OP_ENDED)
        op_set_deadline(op, PATIENCE);
}

static void deadline_passed(struct timer *timer)
{
    struct op *op = container_of(timer, struct op, timer);
    if (op->kind == OP_TIMER)
        op_end(op, op->result);
    else
        op_expire(op);
}

void op_set_deadline(struct op *op, uint64_t delay)
{
    op->timer.fire = deadline_passed;
    loop_start_timer(&op->worker->loop, &op->timer, delay);
}

void op_end(struct op *op, weft_status status)
{
    weft_op *outer = op_outer(op);
    list_remove(&op->node);
    loop_stop_timer(&op->worker->loop, &op->timer);
    if (op->id)
        ids_remove(&op->endpoint->peer->ids, op->id);
    if (op->kind == OP_ACTIVE)
        free(op->out.packed);
    op->state = OP_ENDED;

    if (op->internal) {
        if (op->flags & OP_UNOBSERVED && op->endpoint->peer)
            peer_unobserved_ended(op->endpoint->peer, op, status);
        free(outer);
    } else if (op->reported && outer->callback) {
        op->result = (int16_t)status;
        list_append(&op->worker->ended, &op->node);
    } else {
        if (unlikely(status != WEFT_OK)) {
            if (op->reported)
                op->result = (int16_t)status; /* for weft_wait() to explain */
            else
                endpoint_explain(op->endpoint, status);
        }
        op->worker->news += op->reported;
        op_publish(outer, status);
    }
}

void op_end_all(struct list *ops, weft_status status)
{
    for (struct list *node; (node = list_pop(ops));)
        op_end(op_at(node), status);
}

unsigned op_run_callbacks(weft_worker *worker)
{
    unsigned count = 0;
    for (struct list *node; (node = list_pop(&worker->ended)); count++) {
        weft_op *outer = op_outer(op_at(node));
        void (*callback)(weft_op *) = outer->callback;
        op_publish(outer, op_at(node)->result);
        callback(outer);
    }
    return count;
}

bool op_abort(struct op *op, weft_status status)
{
    if (op->state == OP_ENDED)
        return false;
    if (op->state == OP_POSTED)
        matcher_unpost(&op->worker->matcher, op);
    if (op->state == OP_POSTED || op->kind == OP_TIMER) {
        op_end(op, status);
        return true;
    }
    if (op->kind == OP_CLOSE)
        return close_give_up(op, status);
    return op->kind == OP_RECV ? receive_give_back(op, status)
                               : backlog_withdraw(op->endpoint->peer, op, status);
}

static bool is_unstarted(const struct op *op)
{
    return op->state == OP_POSTED || op->kind == OP_TIMER ||
           (op->state == OP_QUEUED && !(op->flags & OP_STARTED) && op->kind != OP_CLOSE);
}

static bool cancel(weft_worker *worker, weft_op *op, bool started_too)
{
    if (!worker || !op)
        return false;
    worker_enter(worker);
    bool canceled = op->status == WEFT_PENDING && op_of(op)->worker == worker &&
                    (started_too || is_unstarted(op_of(op))) &&
                    op_abort(op_of(op), WEFT_ERR_CANCELED);
    worker_leave(worker);
    return canceled;
}

bool weft_cancel(weft_worker *worker, weft_op *op)
{
    return cancel(worker, op, true);
}

bool weft_cancel_unstarted(weft_worker *worker, weft_op *op)
{
    return cancel(worker, op, false);
}

weft_status weft_timer(weft_worker *worker, int delay_ms, weft_op *op)
{
    if (!worker || !op_is_free(op) || delay_ms < 0)
        return op_invalid(op, "a timer needs a worker, an operation and a delay of 0 or more");
    worker_enter(worker);
    weft_status status = op_answer(op, worker_check_open(worker));
    if (status == WEFT_OK) {
        struct op *timer = op_begin(op, worker, NULL, OP_TIMER);
        timer->state = OP_PARKED;
        list_append(&worker->timers, &timer->node);
        status = op_report(timer);
        if (op->timeout_ms > 0 && op->timeout_ms < delay_ms)
            timer->result = WEFT_ERR_TIMEOUT;
        else
            op_set_deadline(timer, (uint64_t)delay_ms * MILLISECOND);
    }
    worker_leave(worker);
    return status;
}
