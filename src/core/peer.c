#include "core/peer.h"

#include "core/backlog.h"
#include "core/close.h"
#include "core/connector.h"
#include "core/credit.h"
#include "core/receive.h"
#include "core/remote.h"
#include "core/tagged.h"
#include "core/transports.h"

#include <stdlib.h>
#include <unistd.h>

struct peer *peer_new(weft_endpoint *endpoint)
{
    struct peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    peer->endpoint = endpoint;
    peer->worker = endpoint->worker;
    list_init(&peer->backlog);
    list_init(&peer->transfers);
    list_init(&peer->controls);
    list_init(&peer->held);
    list_init(&peer->awaiting);
    endpoint->peer = peer;
    endpoint->references++;
    return peer;
}

weft_status peer_demand(weft_endpoint *endpoint)
{
    if (!endpoint->failure && !endpoint->peer) {
        if (worker_check_open(endpoint->worker) != WEFT_OK)
            return WEFT_ERR_CANCELED;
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
    link->owner = peer;
    peer->link = link;
    peer->state = PEER_READY;
    peer->worker->process = getpid();
    loop_withhold(&peer->worker->loop); /* until now, a daemon's child could take over */
    peer->rank = peer->endpoint->rank = (uint8_t)transports_rank(peer->worker, link);
    if (peer->worker->log.level >= LOG_LEVEL_INFO) {
        weft_endpoint_info info;
        weft_endpoint_query(peer->endpoint, &info);
        log_line(&peer->worker->log, LOG_LEVEL_INFO, "%s: connected over %s (%s)", info.peer,
                 info.transport, info.path);
    }
    credit_start(peer);
    backlog_pump(peer);
}

void peer_stop(struct peer *peer, const struct cause *cause)
{
    if (peer->link) {
        close_say_bye(peer, cause);
        peer->link->role = LINK_RETIRED;
    }
    peer->state = PEER_FAILED;
    peer->clear = false;
    connector_free(peer);
    credit_stop(peer);
    list_append(&peer->worker->failed, &peer->failed_node);
    peer->worker->unsettled = true;
}

void peer_protocol_error(struct peer *peer, const char *problem)
{
    endpoint_fail(peer->endpoint, WEFT_ERR_PROTOCOL, "protocol error: %s", problem);
}

void peer_no_memory(struct peer *peer)
{
    endpoint_fail(peer->endpoint, WEFT_ERR_NO_MEMORY, "out of memory");
}

/* The program connected again while the old connection was closing: what it has started since then
 * goes to a new one. */
static void start_over(weft_endpoint *endpoint, struct list *backlog, struct op *close_op)
{
    if (!peer_new(endpoint)) {
        if (close_op)
            op_end(close_op, WEFT_ERR_NO_MEMORY);
        op_end_all(backlog, endpoint->failure);
        matcher_end_posted(&endpoint->worker->matcher, endpoint, UINT64_MAX, endpoint->failure);
        return;
    }
    endpoint_revive(endpoint);
    endpoint->peer->close_op = close_op;
    endpoint->peer->closing = close_op != NULL;
    list_splice(&endpoint->peer->backlog, backlog);
    connector_start(endpoint->peer);
}

static void report_failure(weft_endpoint *endpoint)
{
    weft_worker *worker = endpoint->worker;
    op_run_callbacks(worker);
    if (worker->closing)
        return;
    if (endpoint->on_failure)
        endpoint->on_failure(endpoint->context, endpoint, endpoint->failure);
    else if (worker->on_failure)
        worker->on_failure(worker->context, endpoint, endpoint->failure);
}

void peer_reap(struct peer *peer)
{
    weft_endpoint *endpoint = peer->endpoint;
    weft_worker *worker = peer->worker;
    weft_status cause = endpoint->failure;
    bool again = close_wants_reconnect(peer), silent = peer->closing || endpoint->unseen;

    /* The link goes first: only then has the device let go of the buffers. */
    if (peer->link) {
        peer_add_counters(peer, &worker->transports[peer->rank].past);
        peer->link->class->disconnect(peer->link);
        peer->link = NULL;
    }
    struct list backlog;
    list_init(&backlog);
    struct op *close_op = again && !endpoint->addressed ? peer->close_op : NULL;
    if (close_op) {
        close_op->flags = 0;
        peer->close_op = NULL;
    }
    if (again)
        list_splice(&backlog, &peer->backlog);
    sink_abort(peer, cause);
    backlog_abort(peer, cause);
    if (!again)
        matcher_end_posted(&worker->matcher, endpoint, UINT64_MAX,
                           silent && endpoint->closed_cleanly ? WEFT_ERR_CANCELED : cause);
    close_finish(peer, endpoint->closed_cleanly ? WEFT_OK : cause);
    tagged_forget_offers(peer);
    remotes_free(peer);
    ids_free(&peer->ids);
    free(peer);

    endpoint->peer = NULL;
    credit_hold(endpoint, 0);
    if (again)
        start_over(endpoint, &backlog, close_op);
    if (!endpoint->peer && !silent) {
        endpoint->reporting = true;
        report_failure(endpoint);
        endpoint->reporting = false;
    }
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
