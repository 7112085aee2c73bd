/* Ends a peer's operations early, wherever they are. */
#include "core/access.h"
#include "core/backlog.h"
#include "core/parked.h"
#include "core/receive.h"

#include <stdlib.h>

/* The answer to an abandoned request still comes, so a stand-in takes it and drops the bytes. */
static void leave_stand_in(struct peer *peer, struct op *op)
{
    struct op *stand_in = op_new(peer->endpoint, op->kind, 0);
    if (peer->sink->op == op) {
        peer->sink->op = stand_in;
        sink_discard(peer->sink);
    }
    if (!stand_in) {
        peer_no_memory(peer);
        return;
    }
    if (op->kind == OP_ACCUMULATE)
        stand_in->parts = op->parts;
    else
        stand_in->length = op->length;
    stand_in->flags = op->flags & OP_EXCLUSIVE;
    stand_in->sequence = op->sequence;
    stand_in->id = op->id;
    ids_replace(&peer->ids, op->id, stand_in);
    op->id = 0;
    backlog_await(peer, stand_in, OP_AWAITING);
}

static void stop_streaming(struct peer *peer, struct op *op)
{
    if (op->state == OP_STREAMING) {
        uint8_t frame[] = {FRAME_ABORT};
        peer->stream = NULL;
        backlog_control(peer, frame, frame + 1);
    }
    if (peer->announced == op)
        peer->announced = NULL;
}

void backlog_cut_short(struct peer *peer, struct op *op)
{
    stop_streaming(peer, op);
    op_end(op, WEFT_OK);
    backlog_resume(peer);
}

static void recall_from_wire(struct peer *peer, struct op *op, weft_status status)
{
    stop_streaming(peer, op);
    if (op->kind == OP_ANSWER) {
        peer->answers--;
        backlog_reply(peer, op->out.get_id, status, 0);
    } else if (op->kind == OP_SEND || op->kind == OP_ACTIVE) {
        if (op->state == OP_SHOWN)
            parked_remove(peer, op);
        /* A closing worker's BYE speaks for all its offers, and must find room. */
        if (op->id && op->state != OP_QUEUED && !(op->kind == OP_SEND && peer->worker->closing))
            backlog_number(peer, FRAME_WITHDRAW, op->id);
    } else if (op->state == OP_QUEUED && !(op->kind == OP_ACCUMULATE && op->parts)) {
        access_unqueue(peer, op);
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
    bool too_late = op->state == OP_HELD && status == WEFT_ERR_CANCELED && !peer->worker->closing;
    if (op->state == OP_HELD)
        link_push(peer->link);
    else
        recall_from_wire(peer, op, status);
    op_end(op, too_late ? peer->endpoint->failure : status);
    backlog_pump(peer);
    link_push(peer->link);
    return !too_late;
}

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

bool backlog_has_older(const struct peer *peer, uint64_t sequence)
{
    return (peer->stream && peer->stream->sequence < sequence) ||
           holds_older(&peer->message_ops, sequence, true) ||
           holds_older(&peer->access_ops, sequence, true) ||
           (peer->parked && holds_older(&peer->parked->ops, sequence, true)) ||
           holds_older(&peer->held, sequence, false) ||
           holds_older(&peer->flush_ops, sequence, false) ||
           holds_older(&peer->transfers, sequence, false) ||
           holds_older(&peer->awaiting, sequence, false);
}

static void sweep_list(struct peer *peer, struct list *ops, op_choice *chosen, uint64_t argument,
                       weft_status status)
{
    bool was_paused = peer->paused;
    peer->paused = true;
    if (ops == &peer->transfers && peer->stream && chosen(peer->stream, argument))
        op_abort(peer->stream, status);
    struct list rest;
    list_init(&rest);
    list_splice(&rest, ops);
    for (struct list *node; (node = list_pop(&rest));) {
        list_append(ops, node);
        if (chosen(op_at(node), argument))
            op_abort(op_at(node), status);
    }
    peer->paused = was_paused;
}

void backlog_sweep_transfers(struct peer *peer, op_choice *chosen, uint64_t argument,
                             weft_status status)
{
    sweep_list(peer, &peer->transfers, chosen, argument, status);
}

void backlog_sweep(struct peer *peer, op_choice *chosen, uint64_t argument, weft_status status)
{
    struct list *lists[] = {&peer->held,        &peer->awaiting,
                            &peer->transfers,   peer->parked ? &peer->parked->ops : NULL,
                            &peer->message_ops, &peer->access_ops,
                            &peer->flush_ops};
    for (size_t i = 0; i < sizeof lists / sizeof(void *); i++)
        if (lists[i])
            sweep_list(peer, lists[i], chosen, argument, status);
}

void backlog_abort_started(struct peer *peer, weft_status cause, bool delivered)
{
    for (struct list *node; (node = list_pop(&peer->awaiting));) {
        struct op *op = op_at(node);
        op_end(op, op->flags & OP_RESULT_FIXED ? op->result : cause);
    }
    op_end_all(&peer->held, delivered ? WEFT_OK : cause);
    if (peer->stream)
        op_end(peer->stream, cause);
    peer->stream = peer->announced = NULL;
    op_end_all(&peer->transfers, cause);
    parked_abort(peer, cause);
    for (struct list *node; (node = list_pop(&peer->controls));)
        free(node);
}

void backlog_abort_queued(struct peer *peer, weft_status cause)
{
    op_end_all(&peer->flush_ops, cause);
    op_end_all(&peer->message_ops, cause);
    op_end_all(&peer->access_ops, cause);
}
