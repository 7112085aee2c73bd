/* A queue pair: its send queue, and the steps of its end. */
#include "link/verbs/rc.h"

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

static struct loop *loop_of(const struct rc_pair *pair)
{
    return pair->bank->rc->transport.host->loop;
}

static void timer_fired(struct timer *timer)
{
    struct rc_pair *pair = container_of(timer, struct rc_pair, timer);
    if (pair->state != RC_DRAINING) { /* it has been accepting or closing for too long */
        rc_pair_release(pair, false);
        return;
    }
    rc_bank_drain(pair->bank); /* destroying would discard completions, and their buffers */
    rc_pair_destroy(pair);
}

static weft_status create_queue_pair(struct rc_pair *pair, struct cause *cause)
{
    struct rc_bank *bank = pair->bank;
    struct ibv_qp_init_attr attributes = {
        .qp_context = pair,
        .send_cq = bank->sent.queue,
        .recv_cq = bank->received.queue,
        .srq = bank->receives,
        .cap = {.max_send_wr = RC_SEND_DEPTH,
                .max_send_sge = 1,
                .max_inline_data = pair->iwarp ? IWARP_INLINE : RC_INLINE_MAX},
        .qp_type = IBV_QPT_RC,
    };
    pair->queue_pair = verbs_create_queue_pair(bank->device, &attributes, cause);
    if (!pair->queue_pair)
        return cause->status;
    pair->inline_limit = attributes.cap.max_inline_data;
    pair->number = pair->queue_pair->qp_num;
    if (map_put(&bank->pairs, pair->number, pair))
        return WEFT_OK;
    ibv_destroy_qp(pair->queue_pair);
    return cause_no_memory(cause);
}

struct rc_pair *rc_pair_open(struct rc_transport *rc, struct verbs_port *port, struct cause *cause)
{
    struct rc_bank *bank = rc_bank_for(rc, port->device, cause);
    if (!bank)
        return NULL;
    struct rc_pair *pair = calloc(1, sizeof *pair);
    if (!pair) {
        cause_no_memory(cause);
        return NULL;
    }
    pair->bank = bank;
    pair->port = port;
    pair->iwarp = port->iwarp;
    pair->credits = RC_WINDOW_MIN;
    pair->timer.fire = timer_fired;
    if (create_queue_pair(pair, cause) != WEFT_OK) {
        free(pair);
        return NULL;
    }
    rc_window_set(pair, RC_WINDOW_MIN);
    rc->pairs++;
    loop_add_poller(loop_of(pair), &rc->poller);
    return pair;
}

void rc_pair_break(struct rc_pair *pair, weft_status status, const char *format, ...)
{
    if (pair->broken)
        return;
    va_list arguments;
    va_start(arguments, format);
    cause_set_list(&pair->cause, status, format, arguments);
    va_end(arguments);
    pair->broken = true;
    rc_pair_due(pair);
}

void rc_pair_post(struct rc_pair *pair, struct ibv_send_wr *request, struct rc_slot slot)
{
    slot.signalled |=
        slot.work != RC_WORK_FRAME || slot.buffer || pair->unsignalled >= SIGNAL_EVERY;
    request->wr_id = pair->posted;
    request->send_flags |= slot.signalled ? IBV_SEND_SIGNALED : 0;

    struct ibv_send_wr *refused;
    int error = ibv_post_send(pair->queue_pair, request, &refused);
    if (unlikely(error)) {
        struct cause cause;
        cause_errno(&cause, abs(error), "the connection broke");
        rc_pair_break(pair, WEFT_ERR_PEER_LOST, "%s", cause.text);
        if (slot.buffer)
            rc_buffer_give(pair->bank, slot.buffer);
        return;
    }
    pair->slots[pair->posted++ % RC_SEND_DEPTH] = slot;
    if (slot.work != RC_WORK_PING)
        pair->needed = pair->posted;
    pair->unsignalled = slot.signalled ? 0 : pair->unsignalled + 1;
    pair->bank->awaited += slot.signalled;
    pair->exposed += slot.exposed;
    pair->buffers += slot.buffer != NULL;
}

void rc_pair_read_beacon(struct rc_pair *pair, struct rc_slot slot)
{
    const struct ibv_mr *own = pair->bank->beacon;
    struct ibv_sge sink = {(uintptr_t)own->addr + sizeof(uint64_t), sizeof(uint64_t), own->lkey};
    struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_READ,
                                  .sg_list = &sink,
                                  .num_sge = 1,
                                  .wr.rdma = {pair->beacon.address, pair->beacon.key}};
    rc_pair_post(pair, &request, slot);
}

void rc_pair_ping(struct rc_pair *pair)
{
    if (pair->pinging || pair->broken || !rc_pair_room(pair))
        return;
    pair->pinging = true;
    rc_pair_read_beacon(pair, (struct rc_slot){.work = RC_WORK_PING});
}

static void explain(struct rc_pair *pair, enum ibv_wc_status status)
{
    if (status == IBV_WC_RETRY_EXC_ERR)
        rc_pair_break(pair, WEFT_ERR_TIMEOUT, "the peer's adapter does not answer");
    else if (status == IBV_WC_REM_ACCESS_ERR)
        rc_pair_break(pair, WEFT_ERR_ACCESS, "the peer's adapter refused a key that was withdrawn");
    else
        rc_pair_break(pair, WEFT_ERR_PEER_LOST, "the connection broke: %s",
                      ibv_wc_status_str(status));
}

void rc_pair_completed(struct rc_pair *pair, const struct ibv_wc *completion)
{
    uint32_t number = (uint32_t)completion->wr_id;
    struct rc_slot *slot = &pair->slots[number % RC_SEND_DEPTH];
    if (unlikely(completion->status != IBV_WC_SUCCESS)) {
        explain(pair, completion->status);
    } else if (!pair->iwarp || completion->opcode == IBV_WC_RDMA_READ) {
        pair->heard = true; /* on iWARP, a send or a write is complete once TCP has it */
        pair->arrived = number + 1;
    }
    if (unlikely(number - pair->retired >= pair->posted - pair->retired || slot->completed))
        return;

    slot->completed = true;
    slot->status = (uint8_t)completion->status;
    pair->bank->awaited -= slot->signalled;
    pair->exposed -= slot->exposed;
    if ((int32_t)(number - pair->reached) >= 0)
        pair->reached = number + 1;
    rc_pair_due(pair);
}

static void forget_oldest(struct rc_pair *pair)
{
    const struct rc_slot *slot = &pair->slots[pair->retired++ % RC_SEND_DEPTH];
    pair->bank->awaited -= slot->signalled && !slot->completed;
    pair->pinging &= slot->work != RC_WORK_PING;
    if (slot->buffer) {
        pair->buffers--;
        rc_buffer_give(pair->bank, slot->buffer);
    }
}

/* Soft iWARP completes a send ahead of an earlier read, so each signalled slot waits for its own.
 */
static void retire_slots(struct rc_pair *pair)
{
    while (pair->retired != pair->reached) {
        const struct rc_slot *slot = &pair->slots[pair->retired % RC_SEND_DEPTH];
        if (slot->signalled && !slot->completed)
            break;
        if (slot->work >= RC_WORK_PIECE && pair->link)
            rc_access_finish(pair->link, slot);
        forget_oldest(pair);
    }
}

static void destroy_queue_pair(struct rc_pair *pair)
{
    if (!pair->queue_pair)
        return;
    ibv_destroy_qp(pair->queue_pair);
    pair->queue_pair = NULL;
}

/* On return the device has let go of the caller's memory. Flushing does not involve the peer. */
static void halt(struct rc_pair *pair)
{
    if (!pair->queue_pair)
        return;
    pair->broken = true;
    ibv_modify_qp(pair->queue_pair, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE);
    for (uint64_t deadline = clock_now() + SECOND; pair->exposed && clock_now() < deadline;)
        if (!rc_bank_reap(pair->bank))
            sched_yield();
    if (pair->exposed) {
        cm_id_close(&pair->id);
        destroy_queue_pair(pair);
    }
}

static void conclude(struct rc_pair *pair)
{
    if (pair->link) {
        halt(pair);
        rc_bank_drain(pair->bank);
        retire_slots(pair);
        pair->link->link.all_read = list_empty(&pair->link->held) && rc_pair_acknowledged(pair);
        rc_link_lost(pair->link, &pair->cause);
    } else {
        rc_pair_release(pair, false);
    }
}

void rc_pair_settle(struct rc_pair *pair)
{
    struct rc_link *link = pair->link;
    if (unlikely(pair->broken) && pair->state != RC_DRAINING) {
        conclude(pair);
        return;
    }
    retire_slots(pair);
    if (pair->state == RC_CLOSING && pair->retired == pair->posted)
        rc_pair_release(pair, false);
    if (!link)
        return;

    if (pair->heard)
        liveness_heard(&link->liveness, clock_now());
    pair->heard = false;
    if (!rc_pair_usable(pair))
        return;
    rc_transfer_advance(pair);
    rc_frames_advance(pair);
}

/* A sender may reuse a buffer that it had offered as soon as its link is gone. */
static bool forbid_access(struct rc_pair *pair)
{
    return !pair->shared ||
           (!pair->iwarp &&
            ibv_modify_qp(pair->queue_pair, &(struct ibv_qp_attr){0}, IBV_QP_ACCESS_FLAGS) == 0);
}

static bool start_closing(struct rc_pair *pair)
{
    if (!rc_pair_usable(pair) || pair->exposed || !forbid_access(pair))
        return false;
    pair->state = RC_CLOSING;
    if ((!rc_send_goodbye(pair) || pair->iwarp) && !pair->broken && rc_pair_room(pair))
        rc_pair_read_beacon(pair, (struct rc_slot){.work = RC_WORK_PING});
    loop_start_timer(loop_of(pair), &pair->timer,
                     pair->bank->rc->transport.host->settings->peer_timeout);
    return true;
}

void rc_pair_release(struct rc_pair *pair, bool linger)
{
    if (pair->link)
        pair->link->pair = NULL;
    pair->link = NULL;
    if (pair->state == RC_DRAINING || (linger && start_closing(pair)))
        return;
    /* iWARP cannot withdraw a request: destroying its identifier would wait for the answer. */
    if (pair->state == RC_ASKING && pair->iwarp && pair->id.id)
        return;

    rc_seat_leave(pair->bank->rc, &pair->seat);
    bool quiet = pair->quiet || pair->state == RC_ASKING;
    pair->state = RC_DRAINING;
    halt(pair);
    cm_id_close(&pair->id);
    loop_start_timer(loop_of(pair), &pair->timer, quiet ? 0 : drain_time);
}

void rc_pair_destroy(struct rc_pair *pair)
{
    struct rc_bank *bank = pair->bank;
    cm_id_close(&pair->id);
    destroy_queue_pair(pair);
    list_remove(&pair->starved);
    while (pair->retired != pair->posted)
        forget_oldest(pair);
    rc_window_set(pair, 0);
    list_remove(&pair->due);
    map_remove(&bank->pairs, pair->number);
    loop_stop_timer(loop_of(pair), &pair->timer);
    if (!--bank->rc->pairs)
        loop_remove_poller(loop_of(pair), &bank->rc->poller);
    free(pair);
}
