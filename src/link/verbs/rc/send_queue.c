#include "link/verbs/rc/send_queue.h"

#include <stdlib.h>

enum { SIGNAL_EVERY = 16 };

void rc_qp_break(struct rc_qp *qp, weft_status status, const char *format, ...)
{
    if (qp->broken)
        return;
    va_list arguments;
    va_start(arguments, format);
    cause_set_list(&qp->cause, status, format, arguments);
    va_end(arguments);
    qp->broken = true;
    rc_qp_due(qp);
}

static void give_buffer(struct srq_group *group, struct staging_buffer *buffer)
{
    staging_give(buffer);
    for (struct list *node; (node = list_pop(&group->starved));)
        rc_qp_due(container_of(node, struct rc_qp, starved));
}

void rc_qp_post(struct rc_qp *qp, struct ibv_send_wr *request, struct send_slot slot)
{
    slot.signalled |= slot.work != RC_WORK_FRAME || slot.buffer || qp->unsignalled >= SIGNAL_EVERY;
    request->wr_id = qp->posted;
    request->send_flags |= slot.signalled ? IBV_SEND_SIGNALED : 0;

    struct ibv_send_wr *refused;
    int error = ibv_post_send(qp->ibv, request, &refused);
    if (unlikely(error)) {
        struct cause cause;
        cause_errno(&cause, abs(error), "the connection broke");
        rc_qp_break(qp, WEFT_ERR_PEER_LOST, "%s", cause.text);
        if (slot.buffer)
            give_buffer(qp->group, slot.buffer);
        return;
    }
    qp->slots[qp->posted++ % RC_SEND_DEPTH] = slot;
    if (slot.work != RC_WORK_PING)
        qp->needed = qp->posted;
    qp->unsignalled = slot.signalled ? 0 : qp->unsignalled + 1;
    qp->group->awaited += slot.signalled;
    qp->exposed += slot.exposed;
    qp->buffers += slot.buffer != NULL;
}

void rc_qp_post_ping(struct rc_qp *qp, struct send_slot slot)
{
    const struct ibv_mr *own = qp->group->ping_buffer;
    struct ibv_sge sink = {(uintptr_t)own->addr + sizeof(uint64_t), sizeof(uint64_t), own->lkey};
    struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_READ,
                                  .sg_list = &sink,
                                  .num_sge = 1,
                                  .wr.rdma = {qp->ping_buffer.address, qp->ping_buffer.key}};
    rc_qp_post(qp, &request, slot);
}

void rc_qp_ping(struct rc_qp *qp)
{
    if (qp->pinging || qp->broken || !rc_qp_room(qp))
        return;
    qp->pinging = true;
    rc_qp_post_ping(qp, (struct send_slot){.work = RC_WORK_PING});
}

static void explain(struct rc_qp *qp, enum ibv_wc_status status)
{
    if (status == IBV_WC_RETRY_EXC_ERR)
        rc_qp_break(qp, WEFT_ERR_TIMEOUT, "the peer's adapter does not answer");
    else if (status == IBV_WC_REM_ACCESS_ERR)
        rc_qp_break(qp, WEFT_ERR_ACCESS, "the peer's adapter refused a key that was withdrawn");
    else
        rc_qp_break(qp, WEFT_ERR_PEER_LOST, "the connection broke: %s", ibv_wc_status_str(status));
}

static void take_completion(struct rc_qp *qp, const struct ibv_wc *completion)
{
    uint32_t number = (uint32_t)completion->wr_id;
    struct send_slot *slot = &qp->slots[number % RC_SEND_DEPTH];
    if (unlikely(completion->status != IBV_WC_SUCCESS)) {
        explain(qp, completion->status);
    } else if (!qp->iwarp || completion->opcode == IBV_WC_RDMA_READ) {
        qp->heard = true; /* on iWARP, a send or a write is complete once TCP has it */
        qp->arrived = number + 1;
    }
    if (unlikely(number - qp->retired >= qp->posted - qp->retired || slot->completed))
        return;

    slot->completed = true;
    slot->status = (uint8_t)completion->status;
    qp->group->awaited -= slot->signalled;
    qp->exposed -= slot->exposed;
    if ((int32_t)(number - qp->executed) >= 0)
        qp->executed = number + 1;
    rc_qp_due(qp);
}

unsigned srq_group_reap(struct srq_group *group)
{
    unsigned count = verbs_completions_fetch(&group->sent);
    for (const struct ibv_wc *done; (done = verbs_completions_next(&group->sent));) {
        struct rc_qp *qp = map_find(&group->qps, done->qp_num);
        if (likely(qp))
            take_completion(qp, done);
    }
    return count;
}

void rc_qp_retire_oldest(struct rc_qp *qp)
{
    const struct send_slot *slot = &qp->slots[qp->retired++ % RC_SEND_DEPTH];
    qp->group->awaited -= slot->signalled && !slot->completed;
    qp->pinging &= slot->work != RC_WORK_PING;
    if (slot->buffer) {
        qp->buffers--;
        give_buffer(qp->group, slot->buffer);
    }
}
