/* The queues and buffers that pairs share.
 *
 * The shared receive queue always holds a buffer for every credit that peers have, so it cannot run
 * dry: iWARP would drop the connection, and elsewhere a busy receiver would look dead. */
#include "link/verbs/rc.h"

#include "base/bytes.h"

#include <errno.h>
#include <stdlib.h>

enum {
    IN_HAND = 1, /* a frame's credit may be given back while the core still reads its buffer */
    RECEIVE_DEPTH = RC_BANK_PAIRS * RC_WINDOW_MIN + RC_SURPLUS + IN_HAND,
    OUTBOUND_STEP = 16,
    OUTBOUND_ENOUGH = 128,
    BEACON_SIZE = 16,
};

void rc_bank_break(struct rc_bank *bank, const char *reason)
{
    bank->broken = true;
    size_t position = 0;
    for (struct rc_pair *pair; (pair = map_next(&bank->pairs, &position));)
        rc_pair_break(pair, WEFT_ERR_SYSTEM, "%s failed: %s", bank->device->name, reason);
}

static void post_receive(struct rc_bank *bank, struct verbs_buffer *buffer)
{
    struct ibv_sge room = {(uintptr_t)buffer->bytes, RC_BUFFER, buffer->key};
    struct ibv_recv_wr request = {.wr_id = (uintptr_t)buffer, .sg_list = &room, .num_sge = 1};
    struct ibv_recv_wr *refused;
    if (unlikely(ibv_post_srq_recv(bank->receives, &request, &refused)))
        rc_bank_break(bank, "it refused a receive");
}

/* Makes sure that `more` receives can be promised. */
static weft_status provide(struct rc_bank *bank, unsigned more, struct cause *cause)
{
    unsigned needed = bank->promised + more + IN_HAND;
    if (needed <= bank->inbound.count)
        return WEFT_OK;
    if (verbs_pool_grow(&bank->inbound, needed - bank->inbound.count, cause) != WEFT_OK)
        return cause->status;
    for (struct verbs_buffer *buffer; (buffer = verbs_pool_take(&bank->inbound));)
        post_receive(bank, buffer);
    return WEFT_OK;
}

static weft_status start_bank(struct rc_bank *bank, struct cause *cause)
{
    struct verbs_device *device = bank->device;
    struct ibv_srq_init_attr receives = {bank, {.max_wr = RECEIVE_DEPTH, .max_sge = 1}};
    if (verbs_completions_open(&bank->received, device, RECEIVE_DEPTH, cause) != WEFT_OK ||
        verbs_completions_open(&bank->sent, device, RC_BANK_PAIRS * RC_SEND_DEPTH, cause) !=
            WEFT_OK)
        return cause->status;
    bank->receives = ibv_create_srq(device->domain, &receives);
    if (!bank->receives)
        return verbs_failure(cause, device, errno, "make a shared receive queue");
    bank->beacon = verbs_allocate(device, BEACON_SIZE,
                                  IBV_ACCESS_REMOTE_READ | verbs_sink_rights(device), cause);
    return bank->beacon ? verbs_pool_grow(&bank->outbound, OUTBOUND_STEP, cause) : cause->status;
}

static struct rc_bank *open_bank(struct rc_transport *rc, struct verbs_device *device,
                                 struct cause *cause)
{
    struct rc_bank *bank = malloc(sizeof *bank);
    if (!bank) {
        cause_no_memory(cause);
        return NULL;
    }
    *bank = (struct rc_bank){
        .rc = rc,
        .device = device,
        .inbound = {.device = device, .buffer_size = RC_BUFFER, .access = IBV_ACCESS_LOCAL_WRITE},
        .outbound = {.device = device,
                     .buffer_size = RC_BUFFER,
                     .access = verbs_sink_rights(device)},
    };
    list_init(&bank->starved);
    list_append(&rc->banks, &bank->node);
    if (start_bank(bank, cause) == WEFT_OK)
        return bank;
    rc_bank_close(bank);
    return NULL;
}

struct rc_bank *rc_bank_for(struct rc_transport *rc, struct verbs_device *device,
                            struct cause *cause)
{
    struct rc_bank *found = NULL;
    for (struct list *node = rc->banks.next; !found && node != &rc->banks; node = node->next) {
        struct rc_bank *bank = container_of(node, struct rc_bank, node);
        if (bank->device == device && !bank->broken && bank->pairs.count < RC_BANK_PAIRS)
            found = bank;
    }
    if (!found)
        found = open_bank(rc, device, cause);
    return found && provide(found, RC_WINDOW_MIN, cause) == WEFT_OK ? found : NULL;
}

void rc_bank_close(struct rc_bank *bank)
{
    for (size_t position = 0; bank->pairs.count; position = 0)
        rc_pair_destroy(map_next(&bank->pairs, &position));
    if (bank->receives)
        ibv_destroy_srq(bank->receives);
    verbs_completions_close(&bank->received);
    verbs_completions_close(&bank->sent);
    verbs_pool_close(&bank->inbound);
    verbs_pool_close(&bank->outbound);
    verbs_release(bank->beacon);
    map_free(&bank->pairs);
    list_remove(&bank->node);
    free(bank);
}

unsigned rc_bank_receive(struct rc_bank *bank)
{
    unsigned count = verbs_completions_fetch(&bank->received);
    for (const struct ibv_wc *done; (done = verbs_completions_next(&bank->received));) {
        struct verbs_buffer *buffer = (struct verbs_buffer *)(uintptr_t)done->wr_id;
        struct rc_pair *pair = map_find(&bank->pairs, done->qp_num);
        if (unlikely(!pair))
            bank->rc->transport.dropped++;
        else if (likely(done->status == IBV_WC_SUCCESS))
            rc_frame_arrived(pair, buffer->bytes, done->byte_len);
        else
            rc_pair_break(pair, WEFT_ERR_PEER_LOST, "the connection broke: %s",
                          ibv_wc_status_str(done->status));
        post_receive(bank, buffer);
    }
    return count;
}

unsigned rc_bank_reap(struct rc_bank *bank)
{
    unsigned count = verbs_completions_fetch(&bank->sent);
    for (const struct ibv_wc *done; (done = verbs_completions_next(&bank->sent));) {
        struct rc_pair *pair = map_find(&bank->pairs, done->qp_num);
        if (likely(pair))
            rc_pair_completed(pair, done);
    }
    return count;
}

void rc_bank_drain(struct rc_bank *bank)
{
    /* Other peers may keep sending, but no more than the queue holds can be ahead. */
    for (unsigned taken = 0, count; taken < RECEIVE_DEPTH && (count = rc_bank_receive(bank));)
        taken += count;
    while (rc_bank_reap(bank))
        continue;
}

/* Growing is a luxury: at the locked-memory limit the bank makes do, and does not keep trying. */
static bool may_grow(const struct rc_bank *bank)
{
    return !bank->grow_after || clock_now() >= bank->grow_after;
}

static bool grew(struct rc_bank *bank, weft_status status, const struct cause *cause)
{
    bank->grow_after = status == WEFT_OK ? 0 : clock_now() + SECOND;
    if (status != WEFT_OK)
        log_line(bank->rc->transport.host->log, LOG_LEVEL_INFO, "rc: %s", cause->text);
    return status == WEFT_OK;
}

struct verbs_buffer *rc_buffer_take(struct rc_pair *pair)
{
    struct rc_bank *bank = pair->bank;
    if (likely(bank->outbound.free))
        return verbs_pool_take(&bank->outbound);

    /* Silent hosts may be sitting on all of them, which must not hold up an idle pair. */
    struct cause cause;
    bool deserved = bank->outbound.count < OUTBOUND_ENOUGH || !pair->buffers;
    if (deserved && may_grow(bank) &&
        grew(bank, verbs_pool_grow(&bank->outbound, OUTBOUND_STEP, &cause), &cause))
        return verbs_pool_take(&bank->outbound);
    if (!list_linked(&pair->starved))
        list_append(&bank->starved, &pair->starved);
    return NULL;
}

void rc_buffer_give(struct rc_bank *bank, struct verbs_buffer *buffer)
{
    verbs_pool_give(&bank->outbound, buffer);
    for (struct list *node; (node = list_pop(&bank->starved));)
        rc_pair_due(container_of(node, struct rc_pair, starved));
}

static unsigned borrowed(unsigned window)
{
    return window > RC_WINDOW_MIN ? window - RC_WINDOW_MIN : 0;
}

void rc_window_set(struct rc_pair *pair, unsigned window)
{
    struct rc_bank *bank = pair->bank;
    bank->promised += window - pair->window;
    bank->lent += borrowed(window) - borrowed(pair->window);
    bank->borrowers += (unsigned)!!borrowed(window) - (unsigned)!!borrowed(pair->window);
    pair->window = window;
}

/* One share of the surplus is left for whoever comes next. */
unsigned rc_window_fair(const struct rc_pair *pair)
{
    unsigned shares = pair->bank->borrowers + !borrowed(pair->window) + 1;
    return (unsigned)min_size(RC_WINDOW_MIN + RC_SURPLUS / shares, RC_WINDOW_MAX);
}

void rc_window_widen(struct rc_pair *pair, unsigned wanted)
{
    struct rc_bank *bank = pair->bank;
    struct cause cause;
    size_t window = min_size(wanted, rc_window_fair(pair));
    window = min_size(window, pair->window + RC_SURPLUS - bank->lent);
    if (window <= pair->window || !may_grow(bank))
        return;
    unsigned gain = (unsigned)window - pair->window;
    if (!grew(bank, provide(bank, gain, &cause), &cause))
        return;
    rc_window_set(pair, (unsigned)window);
    pair->owed += gain;
}
