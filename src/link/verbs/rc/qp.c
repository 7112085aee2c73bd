/* A queue pair: its send queue, and the steps of its end. */
#include "link/verbs/rc/state.h"

#include "base/bytes.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

enum {
    SIGNAL_EVERY = 16,
    IWARP_INLINE = 48, /* some iWARP drivers accept more than they can honour */
};

/* Not every driver reports that a queue pair has taken its last receive. */
static const uint64_t drain_time = 50 * MILLISECOND;

static struct loop *loop_of(const struct rc_qp *qp)
{
    return qp->group->rc->transport.host->loop;
}

static void timer_fired(struct timer *timer)
{
    struct rc_qp *qp = container_of(timer, struct rc_qp, timer);
    if (qp->state != RC_DRAINING) { /* it has been accepting or closing for too long */
        rc_qp_release(qp, false);
        return;
    }
    srq_group_drain(qp->group); /* destroying would discard completions, and their buffers */
    rc_qp_destroy(qp);
}

static weft_status create_queue_pair(struct rc_qp *qp, struct cause *cause)
{
    struct srq_group *group = qp->group;
    struct ibv_qp_init_attr attributes = {
        .qp_context = qp,
        .send_cq = group->sent.queue,
        .recv_cq = group->received.queue,
        .srq = group->receives,
        .cap = {.max_send_wr = RC_SEND_DEPTH,
                .max_send_sge = 1,
                .max_inline_data = qp->iwarp ? IWARP_INLINE : RC_INLINE_MAX},
        .qp_type = IBV_QPT_RC,
    };
    qp->ibv = verbs_create_queue_pair(group->device, &attributes, cause);
    if (!qp->ibv)
        return cause->status;
    qp->inline_limit = attributes.cap.max_inline_data;
    qp->number = qp->ibv->qp_num;
    if (map_put(&group->qps, qp->number, qp))
        return WEFT_OK;
    ibv_destroy_qp(qp->ibv);
    return cause_no_memory(cause);
}

struct rc_qp *rc_qp_open(struct rc_transport *rc, struct verbs_port *port, struct cause *cause)
{
    struct srq_group *group = srq_group_for(rc, port->device, cause);
    if (!group)
        return NULL;
    struct rc_qp *qp = calloc(1, sizeof *qp);
    if (!qp) {
        cause_no_memory(cause);
        return NULL;
    }
    qp->group = group;
    qp->port = port;
    qp->iwarp = port->iwarp;
    qp->timer.fire = timer_fired;
    qp->short_pool = verbs_pool(port->device, RC_SHORT_BUFFER, verbs_sink_rights(port->device));
    if (staging_grow(&qp->short_pool, RC_SHORT_BUFFERS, cause) != WEFT_OK ||
        create_queue_pair(qp, cause) != WEFT_OK) {
        staging_close(&qp->short_pool);
        free(qp);
        return NULL;
    }
    rx_credit_open(&qp->rx_credit, &group->rx_credits);
    qp->credits = rx_credit_grant(&qp->rx_credit); /* each side takes the least for granted */
    rc->qps++;
    loop_add_poller(loop_of(qp), &rc->poller);
    return qp;
}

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
            rc_buffer_give(qp->group, slot.buffer);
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

void rc_qp_completed(struct rc_qp *qp, const struct ibv_wc *completion)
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

static void forget_oldest(struct rc_qp *qp)
{
    const struct send_slot *slot = &qp->slots[qp->retired++ % RC_SEND_DEPTH];
    qp->group->awaited -= slot->signalled && !slot->completed;
    qp->pinging &= slot->work != RC_WORK_PING;
    if (slot->buffer) {
        qp->buffers--;
        rc_buffer_give(qp->group, slot->buffer);
    }
}

/* Soft iWARP completes a send ahead of an earlier read, so each signalled slot waits for its own.
 */
static void retire_slots(struct rc_qp *qp)
{
    while (qp->retired != qp->executed) {
        const struct send_slot *slot = &qp->slots[qp->retired % RC_SEND_DEPTH];
        if (slot->signalled && !slot->completed)
            break;
        if (slot->work >= RC_WORK_PIECE && qp->link)
            rc_access_finish(qp->link, slot);
        forget_oldest(qp);
    }
}

static void destroy_queue_pair(struct rc_qp *qp)
{
    if (!qp->ibv)
        return;
    ibv_destroy_qp(qp->ibv);
    qp->ibv = NULL;
}

/* On return the device has let go of the caller's memory. Flushing does not involve the peer. */
static void halt(struct rc_qp *qp)
{
    if (!qp->ibv)
        return;
    qp->broken = true;
    ibv_modify_qp(qp->ibv, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    for (uint64_t deadline = clock_now() + SECOND; qp->exposed && clock_now() < deadline;)
        if (!srq_group_reap(qp->group))
            sched_yield();
    if (qp->exposed) {
        cm_id_close(&qp->id);
        destroy_queue_pair(qp);
    }
}

static void conclude(struct rc_qp *qp)
{
    if (qp->link) {
        halt(qp);
        srq_group_drain(qp->group);
        retire_slots(qp);
        qp->link->link.all_read = rc_qp_acknowledged(qp);
        rc_link_lost(qp->link, &qp->cause);
    } else {
        rc_qp_release(qp, false);
    }
}

void rc_qp_service(struct rc_qp *qp)
{
    struct rc_link *link = qp->link;
    if (unlikely(qp->broken) && qp->state != RC_DRAINING) {
        conclude(qp);
        return;
    }
    retire_slots(qp);
    if (qp->state == RC_CLOSING && qp->retired == qp->posted)
        rc_qp_release(qp, false);
    if (!link)
        return;

    if (qp->heard)
        liveness_heard(&link->liveness, clock_now());
    qp->heard = false;
    if (!rc_qp_usable(qp))
        return;
    rc_transfer_advance(qp);
    rc_frames_advance(qp);
}

/* A sender may reuse a buffer that it had offered as soon as its link is gone. */
static bool forbid_access(struct rc_qp *qp)
{
    return !qp->shared || (!qp->iwarp && ibv_modify_qp(qp->ibv, &(struct ibv_qp_attr){0},
                                                       IBV_QP_ACCESS_FLAGS) == 0);
}

static bool start_closing(struct rc_qp *qp)
{
    if (!rc_qp_usable(qp) || qp->exposed || !forbid_access(qp))
        return false;
    qp->state = RC_CLOSING;
    if ((!rc_send_goodbye(qp) || qp->iwarp) && !qp->broken && rc_qp_room(qp))
        rc_qp_post_ping(qp, (struct send_slot){.work = RC_WORK_PING});
    loop_start_timer(loop_of(qp), &qp->timer,
                     qp->group->rc->transport.host->settings->peer_timeout);
    return true;
}

void rc_qp_release(struct rc_qp *qp, bool linger)
{
    if (qp->link)
        qp->link->qp = NULL;
    qp->link = NULL;
    if (qp->state == RC_DRAINING || (linger && start_closing(qp)))
        return;
    /* iWARP cannot withdraw a request: destroying its identifier would wait for the answer. */
    if (qp->state == RC_ASKING && qp->iwarp && qp->id.id)
        return;

    rc_peer_slot_release(qp->group->rc, &qp->peer_slot);
    bool quiet = qp->last_wqe_reached || qp->state == RC_ASKING;
    qp->state = RC_DRAINING;
    halt(qp);
    cm_id_close(&qp->id);
    loop_start_timer(loop_of(qp), &qp->timer, quiet ? 0 : drain_time);
}

void rc_qp_destroy(struct rc_qp *qp)
{
    struct srq_group *group = qp->group;
    cm_id_close(&qp->id);
    destroy_queue_pair(qp);
    list_remove(&qp->starved);
    while (qp->retired != qp->posted)
        forget_oldest(qp);
    staging_close(&qp->short_pool);
    rx_credit_close(&qp->rx_credit);
    list_remove(&qp->due);
    map_remove(&group->qps, qp->number);
    loop_stop_timer(loop_of(qp), &qp->timer);
    if (!--group->rc->qps)
        loop_remove_poller(loop_of(qp), &group->rc->poller);
    free(qp);
}
