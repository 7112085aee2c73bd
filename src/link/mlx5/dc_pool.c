/* The initiators: who has one, who waits, and what follows when a request ends. */
#include "link/mlx5/dc.h"

#include <stdlib.h>

enum {
    ACK_TIMEOUT = 17, /* 0.54 s, so a dead peer holds an initiator for about 4 s */
    RETRIES = 7,
    RETRY_FOR_EVER = 7, /* when the peer has no buffer: one that is computing is not dead */
    READS_IN_FLIGHT = 16,
};

static weft_status restart(struct dc *dc, struct dc_initiator *initiator, struct cause *cause)
{
    static const int masks[] = {IBV_QP_PKEY_INDEX | IBV_QP_PORT, IBV_QP_PATH_MTU | IBV_QP_AV,
                                IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
    const struct verbs_device *device = dc->adapter.port->device;
    struct ibv_qp_attr attributes = dc_path_attributes(dc);
    attributes.timeout = ACK_TIMEOUT;
    attributes.retry_cnt = RETRIES;
    attributes.rnr_retry = RETRY_FOR_EVER;
    attributes.max_rd_atomic =
        (uint8_t)min_size(READS_IN_FLIGHT, (size_t)device->limits.max_qp_init_rd_atom);
    memset(initiator->pending, 0, sizeof initiator->pending);
    int error = sender_restart(&initiator->sender, &dc->adapter, &attributes, masks);
    return error ? verbs_failure(cause, device, error, "start a DC initiator") : WEFT_OK;
}

static void destroy(struct dc_initiator *initiator)
{
    sender_close(&initiator->sender);
    free(initiator);
}

weft_status dc_pool_grow(struct dc *dc, struct cause *cause)
{
    struct dc_initiator *initiator = calloc(1, sizeof *initiator);
    if (!initiator)
        return cause_no_memory(cause);
    struct sender *sender = &initiator->sender;
    struct ibv_qp_init_attr_ex attributes = {
        .qp_type = IBV_QPT_DRIVER,
        .send_cq = dc->adapter.channel.queue,
        .recv_cq = dc->adapter.channel.queue,
        .cap.max_send_wr = adapter_depth(&dc->adapter, DC_DEPTH),
    };
    weft_status status = sender_open(sender, &dc->adapter, &attributes, DC_BUFFER_SIZE, cause);
    if (status == WEFT_OK)
        status = restart(dc, initiator, cause);
    if (status == WEFT_OK && !map_put(&dc->by_number, sender->qp->qp_num, initiator))
        status = cause_no_memory(cause);
    if (status == WEFT_OK)
        list_append(&dc->idle, &initiator->idle);
    else
        destroy(initiator);
    return status;
}

void dc_pool_close(struct dc *dc)
{
    size_t position = 0;
    for (struct dc_initiator *initiator; (initiator = map_next(&dc->by_number, &position));)
        destroy(initiator);
    map_free(&dc->by_number);
    list_init(&dc->idle);
}

static struct dc_initiator *lend(struct dc *dc, struct dc_link *link)
{
    struct dc_initiator *initiator = container_of(list_pop(&dc->idle), struct dc_initiator, idle);
    initiator->owner = link;
    initiator->turn_start = initiator->sender.posted;
    link->initiator = initiator;
    return initiator;
}

static struct dc_initiator *take_back(struct dc_link *link)
{
    struct dc_initiator *initiator = link->initiator;
    initiator->owner = NULL;
    link->initiator = NULL;
    return initiator;
}

struct dc_initiator *dc_pool_ask(struct dc_link *link)
{
    struct dc *dc = dc_of(link->link.transport);
    if (list_empty(&dc->waiting) && !list_empty(&dc->idle))
        return lend(dc, link);
    if (!list_linked(&link->waiting))
        list_append(&dc->waiting, &link->waiting);
    return NULL;
}

void dc_pool_return_if_idle(struct dc_link *link)
{
    const struct dc_initiator *initiator = link->initiator;
    if (initiator && initiator->sender.posted == initiator->sender.completed)
        list_prepend(&dc_of(link->link.transport)->idle, &take_back(link)->idle);
}

void dc_pool_recover(struct dc *dc, struct dc_initiator *initiator)
{
    struct cause cause;
    uint32_t number = initiator->sender.qp->qp_num;
    if (restart(dc, initiator, &cause) == WEFT_OK) {
        list_append(&dc->idle, &initiator->idle);
    } else {
        log_line(dc->transport.host->log, LOG_LEVEL_ERROR, "dc: %s", cause.text);
        map_remove(&dc->by_number, number);
        destroy(initiator);
    }
    completion_ring_disown(&dc->adapter.completions, number);
}

void dc_pool_revoke(struct dc_link *link)
{
    dc_pool_return_if_idle(link);
    if (link->initiator)
        dc_pool_recover(dc_of(link->link.transport), take_back(link));
}

unsigned dc_pool_dispatch(struct dc *dc)
{
    struct cause cause;
    if (!dc->by_number.count && dc_pool_grow(dc, &cause) != WEFT_OK)
        adapter_fail(&dc->adapter, &cause); /* none could be recovered, and none can be made */

    unsigned count = 0;
    for (; !list_empty(&dc->waiting) && !list_empty(&dc->idle); count++) {
        struct dc_link *link = container_of(list_pop(&dc->waiting), struct dc_link, waiting);
        lend(dc, link);
        dc_link_resume(link);
    }
    return count;
}

/* What failed may have taken effect, so nothing is ever tried again. */
static void fail_owner(struct dc_link *link, void *token, uint8_t syndrome)
{
    bool silent = syndrome == MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    weft_status status = WEFT_ERR_SYSTEM;
    if (silent)
        status = link->state == DC_CALLING ? WEFT_ERR_REFUSED : WEFT_ERR_PEER_LOST;
    else if (syndrome == MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR)
        status = WEFT_ERR_ACCESS;
    struct cause cause;
    cause_set(&cause, status, "%s (syndrome %#x on %s)", syndrome_text(syndrome), syndrome,
              dc_of(link->link.transport)->adapter.port->name);

    bool open = link->state == DC_OPEN;
    link->peer_gone |= silent;
    dc_link_halt(link);
    if (open && token)
        link_events(&link->link)->accessed(&link->link, token, status, 0);
    dc_link_fail(link, &cause);
}

void dc_pool_complete(struct dc *dc, const struct mlx5_cqe64 *entry)
{
    struct dc_initiator *initiator = map_find(&dc->by_number, completion_queue_number(entry));
    if (!initiator)
        return; /* from before a recovery */
    struct dc_link *link = initiator->owner;
    struct sender *sender = &initiator->sender;
    struct dc_pending *pending = &initiator->pending[sender_place(sender, sender->completed)];
    if (unlikely(completion_kind(entry) != MLX5_CQE_REQ)) {
        fail_owner(link, pending->token, completion_syndrome(entry));
        return;
    }

    /* The place stays taken during the event, in which the core may post. */
    if (pending->token && link->state == DC_OPEN)
        dc_access_done(link, pending, sender_buffer(sender, sender->completed));
    link->unacknowledged -= pending->frame;
    *pending = (struct dc_pending){0};
    sender->completed++;
    dc_pool_return_if_idle(link);
    dc_link_resume(link);
}
