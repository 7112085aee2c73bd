#include "core/peer.h"

#include "core/backlog.h"
#include "core/close.h"
#include "core/connector.h"
#include "core/credit.h"
#include "core/lookahead.h"
#include "core/receive.h"
#include "core/remote.h"
#include "core/transports.h"
#include "core/unhandled.h"

#include <stdlib.h>
#include <unistd.h>

static const struct peer_regions blank_regions;

static void init_connection(struct peer *peer)
{
    peer->sink = (struct sink *)&blank_sink;
    peer->regions = (struct peer_regions *)&blank_regions;
    list_init(&peer->transfers);
    list_init(&peer->controls);
    list_init(&peer->held);
    list_init(&peer->awaiting);
}

struct peer *peer_new(struct endpoint *endpoint)
{
    struct peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    peer->endpoint = endpoint;
    peer->worker = endpoint->worker;
    list_init(&peer->message_ops);
    list_init(&peer->access_ops);
    list_init(&peer->flush_ops);
    list_init(&peer->fences);
    list_init(&peer->closes);
    init_connection(peer);
    endpoint->peer = peer;
    endpoint->references++;
    credit_review(endpoint);
    return peer;
}

bool peer_use_regions(struct peer *peer)
{
    if (likely(peer->regions != &blank_regions))
        return true;
    struct peer_regions *regions = calloc(1, sizeof *regions);
    if (!regions) {
        peer_no_memory(peer);
        return false;
    }
    regions->peer = peer;
    list_append(&peer->worker->accessors, &regions->node);
    peer->regions = regions;
    return true;
}

weft_status peer_demand(struct endpoint *endpoint)
{
    if (!endpoint->failure && worker_check_open(endpoint->worker) != WEFT_OK)
        return WEFT_ERR_CANCELED;
    if (!endpoint->failure && !endpoint->peer) {
        if (!endpoint->has_address || (!endpoint->handles && !endpoint->references))
            return endpoint_explain(NULL, WEFT_ERR_CLOSED);
        if (!peer_new(endpoint))
            return cause_no_memory(last_error());
        connector_start(endpoint->peer);
    }
    return endpoint->failure ? endpoint_explain(endpoint, endpoint->failure) : WEFT_OK;
}

void peer_connected(struct peer *peer, struct link *link)
{
    connector_free(peer);
    link->role = LINK_OF_PEER;
    link->events = peer->worker->host.events;
    link->owner = peer;
    peer->link = link;
    peer->state = PEER_READY;
    if (peer->worker->process != getpid()) /* a close reads it without the lock */
        peer->worker->process = getpid();
    loop_withhold(&peer->worker->loop); /* until now, a daemon's child could take over */
    peer->rank = peer->endpoint->rank = (uint8_t)transports_rank(peer->worker, link);
    if (peer->worker->log.level >= LOG_LEVEL_INFO) {
        weft_endpoint_info info;
        weft_endpoint_query(peer->endpoint->handle, &info);
        log_line(&peer->worker->log, LOG_LEVEL_INFO, "%s: connected over %s (%s)", info.peer,
                 info.transport, info.path);
    }
    credit_start(peer);
    backlog_pump(peer);
}

static void halt(struct peer *peer, enum peer_state state)
{
    struct link *link = peer->link;
    if (link) {
        link->role = LINK_RETIRED;
        if (link->our_hang_up)
            atomic_store(link->our_hang_up, 1);
    }
    peer->state = state;
    peer->clear = peer->accessible = false;
    connector_free(peer);
    credit_stop(peer);
    list_append(&peer->worker->failed, &peer->failed_node);
    peer->worker->unsettled = true;
}

void peer_stop(struct peer *peer, const struct cause *cause)
{
    if (peer->state == PEER_READY)
        close_say_bye(peer, cause);
    peer->endpoint->closed_cleanly |= peer->closed_received && !backlog_has_queued(peer);
    halt(peer, PEER_FAILED);
}

void peer_finish(struct peer *peer, const char *text)
{
    struct endpoint *endpoint = peer->endpoint;
    bool queued = backlog_has_queued(peer);
    if (endpoint->has_address && (endpoint->addressed || queued) && !peer->worker->closing) {
        halt(peer, PEER_RESTARTING);
        return;
    }
    endpoint->closed_cleanly = !queued;
    endpoint->dismissed |= !peer->heard && !endpoint->handles;
    endpoint_fail(endpoint, WEFT_ERR_CLOSED, "%s", text);
}

void peer_protocol_error(struct peer *peer, const char *problem)
{
    endpoint_fail(peer->endpoint, WEFT_ERR_PROTOCOL, "protocol error: %s", problem);
}

void peer_no_memory(struct peer *peer)
{
    endpoint_fail(peer->endpoint, WEFT_ERR_NO_MEMORY, "out of memory");
}

/* Keeps the first loss for weft_worker_drain(). */
static void note_loss(struct peer *peer, weft_status status)
{
    struct cause *loss = &peer->worker->loss;
    if (loss->status != WEFT_OK || peer->aborted)
        return;
    struct cause before = *last_error();
    endpoint_explain(peer->endpoint, status);
    cause_set(loss, status, "not all that was sent has arrived: %s", last_error()->text);
    *last_error() = before;
}

void peer_unobserved_ended(struct peer *peer, const struct op *op, weft_status status)
{
    peer->unobserved--;
    if (status != WEFT_OK && (op->kind <= OP_ACTIVE || peer->endpoint->failure))
        note_loss(peer, status);
    else if (!peer->our_fault)
        peer->our_fault = (int16_t)status;
}

void peer_disconnect(struct peer *peer)
{
    struct endpoint *endpoint = peer->endpoint;
    struct link *link = peer->link;
    if (endpoint->failure && !endpoint->closed_cleanly &&
        ((link && peer_may_lose(peer) && !(peer->said_bye ? peer->has_all : link->all_read)) ||
         (peer->worker->drains && backlog_is_sending(peer))))
        note_loss(peer, endpoint->failure);
    if (!link)
        return;
    peer_add_counters(peer, &peer->worker->transports[peer->rank].past);
    struct endpoint_details *details = endpoint->failure ? endpoint_details(endpoint) : NULL;
    if (details && (details->counters = calloc(1, sizeof *details->counters)))
        peer_add_counters(peer, details->counters);
    link->ops->disconnect(link);
    peer->link = NULL;
}

/* What the program has started since the old connection began to close goes to a new one. */
static void start_over(struct peer *peer)
{
    close_finish(peer, false, WEFT_OK);
    struct peer old = *peer;
    *peer = (struct peer){.endpoint = old.endpoint,
                          .worker = old.worker,
                          .sequence = old.sequence,
                          .message_ops = old.message_ops,
                          .access_ops = old.access_ops,
                          .flush_ops = old.flush_ops,
                          .fences = old.fences,
                          .closes = old.closes,
                          .ids = old.ids,
                          .unobserved = old.unobserved,
                          .our_fault = old.our_fault,
                          .closing = old.closing};
    init_connection(peer);
    credit_review(peer->endpoint);
    connector_start(peer);
    backlog_pump(peer);
}

static void report_failure(struct endpoint *endpoint)
{
    weft_worker *worker = endpoint->worker;
    op_run_callbacks(worker);
    if (worker->closing || endpoint->dismissed)
        return;
    if (endpoint->on_failure)
        endpoint->on_failure(endpoint->context, endpoint->handle, endpoint->failure);
    else if (worker->on_failure)
        worker->on_failure(worker->context, endpoint->handle, endpoint->failure);
}

void peer_reap(struct peer *peer)
{
    struct endpoint *endpoint = peer->endpoint;
    weft_status cause = endpoint->failure ? endpoint->failure : WEFT_ERR_CLOSED;

    /* The link goes first: only then has the device let go of the buffers. */
    peer_disconnect(peer);
    unhandled_free(peer);
    sink_abort(peer, cause);
    offers_abort(peer, cause);
    lookahead_end(peer);
    backlog_abort_started(peer, cause, !endpoint->failure || endpoint->closed_cleanly);
    if (peer->regions != &blank_regions)
        remotes_free(peer);
    peer->regions = (struct peer_regions *)&blank_regions;
    list_remove(&peer->failed_node); /* a callback just now may have aborted it */
    if (!endpoint->failure) {
        start_over(peer);
        return;
    }

    cause = endpoint->failure;
    backlog_abort_queued(peer, cause);
    bool closed = endpoint->dismissed && endpoint->closed_cleanly;
    matcher_end_posted(&peer->worker->matcher, endpoint, UINT64_MAX,
                       closed ? WEFT_ERR_CANCELED : cause);
    close_finish(peer, true, endpoint->closed_cleanly ? WEFT_OK : cause);
    ids_free(&peer->ids);
    free(peer);
    endpoint->peer = NULL;
    credit_review(endpoint);

    endpoint->reporting = true;
    report_failure(endpoint);
    endpoint->reporting = false;
    endpoint_drop(endpoint);
}

void counters_add(weft_counters *sum, const weft_counters *more)
{
    sum->messages_sent += more->messages_sent;
    sum->messages_received += more->messages_received;
    sum->accesses += more->accesses;
    sum->bytes_sent += more->bytes_sent;
    sum->bytes_received += more->bytes_received;
    sum->resends += more->resends;
    sum->credit_stalls += more->credit_stalls;
    sum->connections += more->connections;
}

void peer_add_counters(const struct peer *peer, weft_counters *sum)
{
    counters_add(sum, &(weft_counters){.messages_sent = peer->messages_sent,
                                       .messages_received = peer->messages_received,
                                       .accesses = peer->accesses,
                                       .bytes_sent = peer->bytes_sent,
                                       .bytes_received = peer->bytes_received,
                                       .resends = peer->link->resends,
                                       .credit_stalls = peer->credit_stalls,
                                       .connections = 1});
}
