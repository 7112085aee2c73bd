#include "link/ugni/link.h"

#include "link/ugni/access.h"
#include "link/ugni/datagram.h"
#include "link/ugni/liveness.h"
#include "link/ugni/mailbox.h"

#include <stdlib.h>

static void retry_due(struct timer *timer)
{
    struct ugni_link *link = container_of(timer, struct ugni_link, retry);
    link->has_room = true;
    ugni_schedule(link);
}

/* Accepts any partial state. Nothing is in flight, or else the domain has gone. */
void ugni_link_free(struct ugni_link *link)
{
    struct ugni *ugni = link->ugni;
    if (link->datagram)
        ugni_datagram_cancel(link->datagram);
    mailbox_drop_queued(link);
    if (ugni->nic && link->endpoint) {
        transfers_abandon(link);
        GNI_EpUnbind(link->endpoint);
        GNI_EpDestroy(link->endpoint);
    }
    pages_close(ugni, &link->mailbox);
    loop_stop_timer(ugni_loop(ugni), &link->retry);
    list_remove(&link->scheduled);
    if (link->id)
        ids_remove(&ugni->links, link->id);
    if (!--ugni->link_count)
        loop_stop_timer(ugni_loop(ugni), &ugni->probe_timer);
    free(link);
}

/* ---- Connecting ---- */

static weft_status bind_endpoint(struct ugni_link *link, struct cause *cause)
{
    struct ugni *ugni = link->ugni;
    link->id = ids_add(&ugni->links, link);
    if (!link->id)
        return cause_no_memory(cause);
    if ((uint32_t)link->id > EVENT_DATA_MAX)
        return cause_set(cause, WEFT_ERR_LIMIT, "more than %d links", EVENT_DATA_MAX);
    return ugni_bind(ugni, ugni->local.queue, &link->peer, &link->endpoint, cause);
}

struct ugni_link *ugni_link_new(struct ugni *ugni, struct location peer,
                                const struct handshake *request, struct handshake *own,
                                struct cause *cause)
{
    struct ugni_link *link = calloc(1, sizeof *link);
    if (!link) {
        cause_no_memory(cause);
        return NULL;
    }
    link_init(&link->link, &ugni->transport, FRAME_LIMIT);
    link->ugni = ugni;
    link->peer = peer;
    link->retry.fire = retry_due;
    link->probe.link = link;
    list_init(&link->send_queue);
    list_init(&link->transfers);
    if (!ugni->link_count++)
        probe_timer_start(ugni);

    if (!bind_endpoint(link, cause) && !mailbox_open(link, own, cause) &&
        (!request || !mailbox_join(link, request, cause)) &&
        !ugni_datagram_send(ugni, &peer, own, link, cause))
        return link;
    ugni_link_free(link);
    return NULL;
}

/* If this fails too, the other side gives up after its peer timeout. */
static void refuse(struct ugni *ugni, struct location to, const struct handshake *request,
                   enum refusal why)
{
    struct handshake refusal = {
        .kind = HANDSHAKE_REFUSE, .refusal = why, .to_link = request->from_link};
    struct cause cause;
    ugni->transport.dropped++;
    ugni_datagram_send(ugni, &to, &refusal, NULL, &cause);
}

static void take_request(struct ugni *ugni, struct location from, const struct handshake *request)
{
    const struct transport_host *host = ugni->transport.host;
    struct handshake answer = {.kind = HANDSHAKE_ACCEPT, .to_link = request->from_link};
    struct ugni_link *link;
    struct cause cause;
    if (!ugni->serving || request->worker_id != host->worker_id) {
        refuse(ugni, from, request, REFUSAL_WRONG_WORKER);
    } else if (!mailbox_matches(ugni, request)) {
        refuse(ugni, from, request, REFUSAL_MAILBOX);
    } else if (!(link = ugni_link_new(ugni, from, request, &answer, &cause))) {
        log_line(host->log, LOG_LEVEL_ERROR, "ugni: cannot accept a link: %s", cause.text);
        refuse(ugni, from, request, REFUSAL_RESOURCES);
    } else {
        link->state = STATE_OPEN;
        host->events->accepted(&link->link, NULL);
    }
}

static void take_answer(struct ugni_link *link, const struct handshake *answer)
{
    static const char *const refusals[REFUSAL_COUNT] = {
        [REFUSAL_WRONG_WORKER] = "another worker is there",
        [REFUSAL_MAILBOX] = "the peer cannot use our mailbox",
        [REFUSAL_RESOURCES] = "the peer is out of memory or NIC resources",
    };
    struct cause cause;
    if (answer->kind == HANDSHAKE_REFUSE) {
        ugni_fail_later(link, WEFT_ERR_REFUSED, "%s", refusals[answer->refusal]);
    } else if (!mailbox_matches(link->ugni, answer)) {
        ugni_fail_later(link, WEFT_ERR_PROTOCOL, "the peer offered a mailbox that we cannot use");
    } else if (mailbox_join(link, answer, &cause)) {
        ugni_fail_later(link, cause.status, "%s", cause.text);
    } else {
        link->state = STATE_OPEN;
        link->waiting_intervals = 0;
        link->link.events->connected(&link->link);
    }
}

void ugni_link_handshake(struct ugni *ugni, struct location from, const struct handshake *handshake)
{
    struct ugni_link *link = ids_find(&ugni->links, handshake->to_link);
    if (handshake->kind == HANDSHAKE_REQUEST)
        take_request(ugni, from, handshake);
    else if (link && link->state < STATE_OPEN && link->peer.address == from.address &&
             link->peer.instance == from.instance)
        take_answer(link, handshake);
    else
        ugni->transport.dropped++;
}

/* ---- Running and leaving ---- */

void ugni_link_disconnect(struct link *base)
{
    struct ugni_link *link = ugni_link_of(base);
    bool peer_is_well = link->state == STATE_OPEN || link->cause.status == WEFT_ERR_NO_MEMORY;
    bool orderly = link->peer_closed || (peer_is_well && link->receiving);
    if (link->peer_closed || !orderly)
        mailbox_drop_queued(link);
    link->state = orderly ? STATE_CLOSING : STATE_CLOSED;
    transfers_abandon(link);
    if (orderly && !mailbox_send_close(link))
        link->state = STATE_CLOSED;

    if (link->state == STATE_CLOSED && !link->in_flight)
        ugni_link_free(link);
    else
        ugni_schedule(link);
}

static void progress_open(struct ugni_link *link)
{
    mailbox_push(&link->link);
    transfers_advance(link);
    /* What we started before its close came may well have succeeded, so see it end first. */
    if (link->peer_closed && !link->in_flight)
        ugni_fail_later(link, WEFT_ERR_PEER_LOST, "the peer disconnected");

    if (ugni_is_open(link) && link->wants_writable && link->has_room && !link->queued) {
        link->wants_writable = false;
        link->link.events->writable(&link->link);
    }
}

static void progress_closing(struct ugni_link *link)
{
    transfers_abandon(link);
    mailbox_push(&link->link);
    if (link->peer_closed && !link->queued)
        link->state = STATE_CLOSED;
    if (link->state != STATE_CLOSED)
        return;
    mailbox_drop_queued(link);
    if (!link->in_flight)
        ugni_link_free(link);
}

void ugni_link_progress(struct ugni_link *link)
{
    mailbox_receive(link);
    probe_advance(link);
    if (link->state == STATE_OPEN) {
        progress_open(link);
    } else if (link->state == STATE_FAILING && !link->readable) {
        link->state = STATE_FAILED;

        mailbox_drop_queued(link);
        link->link.events->failed(&link->link, &link->cause);
    } else if (link->state >= STATE_CLOSING) {
        progress_closing(link);
    }
}
