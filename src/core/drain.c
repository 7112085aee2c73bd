#include "core/drain.h"

#include "core/backlog.h"
#include "core/parked.h"
#include "core/wait.h"

#include <poll.h>

/* No event tells that a link has drained, and looking costs a system call for each peer. */
enum { STEP_MS = 1 };

static struct peer *live_peer(struct list *node)
{
    const struct endpoint *endpoint = endpoint_in(node);
    return endpoint->failure ? NULL : endpoint->peer;
}

/* True while a disconnect could lose something that the program was told is done. */
static bool owes_delivery(const struct peer *peer)
{
    struct link *link = peer->link;
    return peer->unobserved ||
           (link && peer_may_lose(peer) && link->ops->in_transit && link->ops->in_transit(link));
}

/* Sends that the receiver has no room for wait for their receive, as long ones do. */
static bool has_more_to_send(const struct peer *peer)
{
    return backlog_has_queued(peer) || peer->stream || peer->announced ||
           (peer->parked && !peer->full) || !list_empty(&peer->transfers) ||
           !list_empty(&peer->controls) || !list_empty(&peer->held);
}

static bool has_drained(const weft_worker *worker)
{
    for (struct list *at = worker->endpoints.next; at != &worker->endpoints; at = at->next) {
        const struct peer *peer = live_peer(at);
        if (peer && (has_more_to_send(peer) || owes_delivery(peer)))
            return false;
    }
    return !worker->unsettled;
}

static bool never(void *context)
{
    (void)context;
    return false;
}

weft_status weft_worker_drain(weft_worker *worker)
{
    if (!worker)
        return api_null("the worker");
    worker_enter(worker);
    uint64_t deadline = clock_now() + worker->settings.peer_timeout;
    worker->drains++;
    /* A peer that has died since the last round must not pass for one that has everything. */
    worker->loop.hurry += !worker->loop.hurry;
    weft_status status = worker_block(worker, never, NULL, 0);
    while (status == WEFT_ERR_TIMEOUT && clock_now() < deadline)
        status = has_drained(worker) ? WEFT_OK : worker_block(worker, never, NULL, STEP_MS);
    worker->drains--;
    if (status == WEFT_ERR_TIMEOUT) {
        cause_set(last_error(), status,
                  "a peer did not take what was sent to it within WEFT_PEER_TIMEOUT");
    } else if (status == WEFT_OK && worker->loss.status != WEFT_OK) {
        *last_error() = worker->loss;
        status = worker->loss.status;
        worker->loss.status = WEFT_OK;
    }
    worker_unblock(worker);
    return status;
}

/* Returns false if some peer must be waited for. */
static bool hang_up_where_done(weft_worker *worker, bool first, bool last)
{
    bool all = true;
    for (struct list *at = worker->endpoints.next; at != &worker->endpoints; at = at->next) {
        struct peer *peer = live_peer(at);
        if (!peer)
            continue;
        if (peer->leaving || !owes_delivery(peer)) {
            endpoint_fail(peer->endpoint, WEFT_ERR_CANCELED, "the worker was closed");
        } else if (last) {
            endpoint_fail(peer->endpoint, WEFT_ERR_LIMIT,
                          "the worker was closed, and not all that it had sent was taken within "
                          "WEFT_PEER_TIMEOUT");
        } else {
            uint8_t frame[] = {FRAME_LEAVING};
            if (first)
                backlog_control(peer, frame, frame + 1);
            all = false;
        }
    }
    return all;
}

void drain_and_hang_up(weft_worker *worker)
{
    uint64_t start = clock_now(), now = start;
    for (bool first = true;
         !hang_up_where_done(worker, first, now - start >= worker->settings.peer_timeout);
         first = false, now = clock_now()) {
        while (worker_work(worker) && clock_now() < now + STEP_MS * MILLISECOND)
            continue;
        if (worker_arm(worker))
            poll(&(struct pollfd){.fd = worker->loop.epoll_fd, .events = POLLIN}, 1, STEP_MS);
    }
}
