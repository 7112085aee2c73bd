/* The life of a uGNI link.
 *
 * One side sends a request with its mailbox, and the other accepts with its own or refuses. The
 * link counts as connected once the peer's NIC has the request, as the peer may be computing. To
 * disconnect, each side sends a farewell as its last message, and frees its mailbox when it has
 * the other's. Every mailbox has a registration of its own, so if it has to go earlier the NIC
 * turns a late writer away. */
#include "link/ugni/ugni.h"

#include <stdlib.h>

#define RETRY_SOONEST (20 * MICROSECOND)
#define RETRY_LATEST (100 * MILLISECOND)

void link_doom(struct ugni_link *link, weft_status status, const char *format, ...)
{
    if (link->state == STATE_LEAVING) {
        link->state = STATE_GONE;
    } else if (link->state <= STATE_OPEN) {
        va_list arguments;
        va_start(arguments, format);
        cause_set_list(&link->cause, status, format, arguments);
        va_end(arguments);
        link->state = STATE_DOOMED;
        link->readable = true;
    }
    link_mark(link);
}

static void retry_due(struct timer *timer)
{
    struct ugni_link *link = container_of(timer, struct ugni_link, retry);
    link->has_room = true;
    link_mark(link);
}

/* The longer the wait has been, the less often it is worth waking for. */
void link_retry(struct ugni_link *link)
{
    if (link->retry.deadline)
        return;
    uint64_t now = clock_now();
    link->waiting_since = link->waiting_since ?: now;
    uint64_t delay = min_size(RETRY_SOONEST + (now - link->waiting_since) / 4, RETRY_LATEST);
    timers_start(&loop_of(link->ugni)->timers, &link->retry, now + delay);
}

/* Accepts any partial state. Nothing is in flight, or else the domain has gone. */
void link_free(struct ugni_link *link)
{
    struct ugni *ugni = link->ugni;
    if (link->letter)
        letter_cancel(link->letter);
    mailbox_drop_held(link);
    if (ugni->nic && link->endpoint) {
        transfers_abandon(link);
        GNI_EpUnbind(link->endpoint);
        GNI_EpDestroy(link->endpoint);
    }
    pages_close(ugni, &link->mailbox);
    loop_stop_timer(loop_of(ugni), &link->retry);
    list_remove(&link->marked);
    if (link->id)
        ids_remove(&ugni->links, link->id);
    if (!--ugni->link_count)
        loop_stop_timer(loop_of(ugni), &ugni->pulse);
    free(link);
}

/* ---- Connecting ---- */

static weft_status link_bind(struct ugni_link *link, struct cause *cause)
{
    struct ugni *ugni = link->ugni;
    link->id = ids_add(&ugni->links, link);
    if (!link->id)
        return cause_no_memory(cause);
    if ((uint32_t)link->id > EVENT_DATA_MAX)
        return cause_set(cause, WEFT_ERR_LIMIT, "more than %d links", EVENT_DATA_MAX);
    gni_return_t code = GNI_EpCreate(ugni->nic, ugni->local.queue, &link->endpoint);
    if (code != GNI_RC_SUCCESS)
        return ugni_check(code, "GNI_EpCreate", cause);
    code = GNI_EpBind(link->endpoint, link->peer.address, link->peer.instance);
    return ugni_check(code, "GNI_EpBind", cause);
}

/* Makes a link with its mailbox, joins it to the peer's if there is a request, and sends `notice`.
 */
static struct ugni_link *link_new(struct ugni *ugni, struct place peer,
                                  const struct notice *request, struct notice *notice,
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
    list_init(&link->held);
    list_init(&link->transfers);
    if (!ugni->link_count++)
        liveness_start(ugni);

    if (!link_bind(link, cause) && !mailbox_open(link, notice, cause) &&
        (!request || !mailbox_join(link, request, cause)) &&
        !letter_send(ugni, peer, notice, link, cause))
        return link;
    link_free(link);
    return NULL;
}

weft_status link_request(struct ugni *ugni, struct place peer, uint64_t worker_id,
                         struct link **link, struct cause *cause)
{
    struct notice request = {.kind = NOTICE_REQUEST, .worker_id = worker_id};
    struct ugni_link *fresh = link_new(ugni, peer, NULL, &request, cause);
    if (!fresh)
        return cause->status;
    *link = &fresh->link;
    return WEFT_OK;
}

void link_request_delivered(struct ugni_link *link, const struct notice *reply)
{
    link->probe_target = reply->beacon;
    link->ticket = reply->ticket;
    link->state = STATE_AWAITING;
    link_events(&link->link)->connected(&link->link);
}

/* If this fails too, the other side gives up after its peer timeout. */
static void refuse(struct ugni *ugni, struct place to, const struct notice *request,
                   enum refusal why)
{
    struct notice refusal = {.kind = NOTICE_REFUSE, .refusal = why, .to_link = request->from_link};
    struct cause cause;
    ugni->transport.dropped++;
    letter_send(ugni, to, &refusal, NULL, &cause);
}

static void take_request(struct ugni *ugni, struct place from, const struct notice *request)
{
    const struct transport_host *host = ugni->transport.host;
    struct notice answer = {.kind = NOTICE_ACCEPT, .to_link = request->from_link};
    struct ugni_link *link;
    struct cause cause;
    if (!ugni->serving || request->worker_id != host->worker_id) {
        refuse(ugni, from, request, REFUSAL_WRONG_WORKER);
    } else if (!mailbox_matches(ugni, request)) {
        refuse(ugni, from, request, REFUSAL_MAILBOX);
    } else if (!(link = link_new(ugni, from, request, &answer, &cause))) {
        log_line(host->log, LOG_LEVEL_ERROR, "ugni: cannot accept a link: %s", cause.text);
        refuse(ugni, from, request, REFUSAL_RESOURCES);
    } else {
        link->state = STATE_OPEN;
        host->events->accepted(&link->link, NULL);
    }
}

static void take_answer(struct ugni_link *link, const struct notice *answer)
{
    static const char *const refusals[REFUSAL_COUNT] = {
        [REFUSAL_WRONG_WORKER] = "another worker is there",
        [REFUSAL_MAILBOX] = "the peer cannot use our mailbox",
        [REFUSAL_RESOURCES] = "the peer is out of memory or NIC resources",
    };
    struct cause cause;
    if (answer->kind == NOTICE_REFUSE) {
        link_doom(link, WEFT_ERR_REFUSED, "%s", refusals[answer->refusal]);
    } else if (!mailbox_matches(link->ugni, answer)) {
        link_doom(link, WEFT_ERR_PROTOCOL, "the peer offered a mailbox that we cannot use");
    } else if (mailbox_join(link, answer, &cause)) {
        link_doom(link, cause.status, "%s", cause.text);
    } else {
        bool announced = link->state == STATE_AWAITING;
        link->state = STATE_OPEN;
        link->waiting_pulses = 0;
        link->has_room = true;
        if (!announced)
            link_events(&link->link)->connected(&link->link);
    }
}

void link_notice(struct ugni *ugni, struct place from, const struct notice *notice)
{
    if (notice->kind == NOTICE_WILDCARD)
        return;
    struct ugni_link *link = ids_find(&ugni->links, notice->to_link);
    if (notice->kind == NOTICE_REQUEST)
        take_request(ugni, from, notice);
    else if (link && link->state < STATE_OPEN && link->peer.address == from.address &&
             link->peer.instance == from.instance)
        take_answer(link, notice);
    else
        ugni->transport.dropped++;
}

/* ---- Running and leaving ---- */

void link_disconnect(struct link *base)
{
    struct ugni_link *link = ugni_link_of(base);
    bool peer_is_well = link->state == STATE_OPEN || link->cause.status == WEFT_ERR_NO_MEMORY;
    bool orderly = link->heard_farewell || (peer_is_well && link->receiving);
    if (link->heard_farewell || !orderly)
        mailbox_drop_held(link);
    link->state = orderly ? STATE_LEAVING : STATE_GONE;
    transfers_abandon(link);
    if (orderly && !mailbox_say_farewell(link))
        link->state = STATE_GONE;

    if (link->state == STATE_GONE && !link->in_flight)
        link_free(link);
    else
        link_mark(link);
}

static void attend_open(struct ugni_link *link)
{
    mailbox_flush(link);
    transfers_advance(link);
    /* What we started before the farewell came may well have succeeded, so see it end first. */
    if (link->heard_farewell && !link->in_flight)
        link_doom(link, WEFT_ERR_PEER_LOST, "the peer disconnected");

    if (link_takes_work(link) && link->owes_writable && link->has_room && !link->held_count) {
        link->owes_writable = false;
        link_events(&link->link)->writable(&link->link);
    }
}

static void attend_disconnected(struct ugni_link *link)
{
    transfers_abandon(link);
    mailbox_flush(link);
    if (link->heard_farewell && !link->held_count)
        link->state = STATE_GONE;
    if (link->state != STATE_GONE)
        return;
    mailbox_drop_held(link);
    if (!link->in_flight)
        link_free(link);
}

void link_attend(struct ugni_link *link)
{
    mailbox_receive(link);
    liveness_advance(link);
    if (link->state == STATE_OPEN) {
        attend_open(link);
    } else if (link->state == STATE_DOOMED && !link->readable) {
        link->state = STATE_FAILED;
        link->link.all_read = !link->unacknowledged;
        mailbox_drop_held(link);
        link_events(&link->link)->failed(&link->link, &link->cause);
    } else if (link->state >= STATE_LEAVING) {
        attend_disconnected(link);
    }
}
