#include "link/ugni/datagram.h"

#include <stdlib.h>

enum {
    WILDCARDS = 8,
    REFUSALS_BELOW = 1024, /* datagrams; past that a refusal is dropped */
    DATAGRAM_BATCH = 16,
    IDLE_ROUNDS = 256, /* between probes, each of which is a system call */
};

#define REPOST_DELAY (250 * MICROSECOND)

struct datagram {
    struct ugni *ugni;
    uint64_t id;
    gni_ep_handle_t endpoint;
    enum { DATAGRAM_WAITING, DATAGRAM_POSTED, DATAGRAM_CANCELED } state;
    bool wildcard;
    struct ugni_link *link;
    struct timer timer; /* to post again, or else the deadline */
    uint64_t since;     /* when it began to wait for its post */
    struct handshake handshake;
    uint8_t sent[HANDSHAKE_SIZE];
    uint8_t received[GNI_DATAGRAM_MAXSIZE];
};

/* Datagrams that share a word only start a requester's deadline early. */
static _Atomic uint64_t *probe_word(const struct datagram *datagram)
{
    return (_Atomic uint64_t *)datagram->ugni->probe_page.bytes + 2 +
           (uint32_t)datagram->id % (PROBE_WORDS - 2);
}

static void datagram_disown(struct datagram *datagram)
{
    if (datagram->link)
        datagram->link->datagram = NULL;
    datagram->link = NULL;
    loop_stop_timer(ugni_loop(datagram->ugni), &datagram->timer);
}

static void datagram_free(struct datagram *datagram)
{
    datagram_disown(datagram);
    if (datagram->endpoint)
        GNI_EpDestroy(datagram->endpoint);
    if (datagram->id)
        ids_remove(&datagram->ugni->datagrams, datagram->id);
    datagram->ugni->bound_datagrams -= !datagram->wildcard;
    free(datagram);
}

/* A post lives on until its end is reported: it may yet complete, with a real handshake. */
void ugni_datagram_cancel(struct datagram *datagram)
{
    datagram_disown(datagram);
    if (datagram->state == DATAGRAM_WAITING ||
        (datagram->state == DATAGRAM_POSTED &&
         GNI_EpPostDataCancelById(datagram->endpoint, datagram->id) == GNI_RC_NO_MATCH))
        datagram_free(datagram);
    else
        datagram->state = DATAGRAM_CANCELED;
}

static uint64_t datagram_deadline(const struct datagram *datagram)
{
    if (datagram->wildcard || datagram->handshake.kind == HANDSHAKE_REQUEST)
        return NEVER;
    return datagram->since + datagram->ugni->transport.host->settings->peer_timeout;
}

/* GNI_RC_ERROR_RESOURCE: another exchange with this peer is under way or not yet reaped. */
static weft_status datagram_post(struct datagram *datagram, struct cause *cause)
{
    struct loop *loop = ugni_loop(datagram->ugni);
    struct handshake *handshake = &datagram->handshake;
    handshake->probe_word =
        (struct target){(uintptr_t)probe_word(datagram), datagram->ugni->probe_page.handle};
    *probe_word(datagram) = handshake->serial = ++datagram->ugni->last_serial;
    handshake_write(handshake, datagram->sent);
    memset(datagram->received, 0, sizeof datagram->received);

    gni_return_t code =
        GNI_EpPostDataWId(datagram->endpoint, datagram->sent, sizeof datagram->sent,
                          datagram->received, sizeof datagram->received, datagram->id);
    datagram->state = code == GNI_RC_SUCCESS ? DATAGRAM_POSTED : DATAGRAM_WAITING;
    if (datagram->state == DATAGRAM_WAITING) {
        uint64_t delay = REPOST_DELAY + (clock_now() - datagram->since) / 4;
        loop_start_timer(loop, &datagram->timer, min_size(delay, 100 * MILLISECOND));
    } else if (datagram_deadline(datagram) != NEVER) {
        timers_start(&loop->timers, &datagram->timer, datagram_deadline(datagram));
    }
    return code == GNI_RC_ERROR_RESOURCE ? WEFT_OK : ugni_check(code, "GNI_EpPostDataWId", cause);
}

static void datagram_due(struct timer *timer)
{
    struct datagram *datagram = container_of(timer, struct datagram, timer);
    struct cause cause = {0};
    if (clock_now() >= datagram_deadline(datagram))
        cause_set(&cause, WEFT_ERR_TIMEOUT, "the peer took no datagram within the peer timeout");
    else
        datagram_post(datagram, &cause);
    if (!cause.status || datagram->wildcard)
        return;
    if (datagram->link)
        ugni_fail_later(datagram->link, cause.status, "%s", cause.text);
    ugni_datagram_cancel(datagram);
}

weft_status ugni_datagram_send(struct ugni *ugni, const struct location *to,
                               const struct handshake *handshake, struct ugni_link *link,
                               struct cause *cause)
{
    if (handshake->kind == HANDSHAKE_REFUSE && ugni->bound_datagrams >= REFUSALS_BELOW)
        return cause_set(cause, WEFT_ERR_LIMIT, "too many datagrams are in flight");
    struct datagram *datagram = calloc(1, sizeof *datagram);
    if (!datagram)
        return cause_no_memory(cause);
    datagram->ugni = ugni;
    datagram->wildcard = !to;
    datagram->timer.fire = datagram_due;
    datagram->since = clock_now();
    ugni->bound_datagrams += !datagram->wildcard;
    datagram->handshake = *handshake;
    datagram->handshake.version = HANDSHAKE_VERSION;
    datagram->id = ids_add(&ugni->datagrams, datagram);

    if ((!datagram->id && cause_no_memory(cause)) ||
        ugni_bind(ugni, NULL, to, &datagram->endpoint, cause) || datagram_post(datagram, cause)) {
        datagram_free(datagram);
        return cause->status;
    }
    datagram->link = link;
    if (link)
        link->datagram = datagram;
    return WEFT_OK;
}

weft_status wildcards_post(struct ugni *ugni, struct cause *cause)
{
    const struct handshake wildcard = {.kind = HANDSHAKE_WILDCARD};
    for (int i = 0; i < WILDCARDS; i++)
        if (ugni_datagram_send(ugni, NULL, &wildcard, NULL, cause))
            return cause->status;
    return WEFT_OK;
}

/* ---- Posts that have ended ---- */

/* The peer's NIC took the request, in exchange for `reply`. */
static void request_delivered(struct ugni_link *link, bool understood,
                              const struct handshake *reply)
{
    if (understood) {
        link->probe_target = reply->probe_word;
        link->serial = reply->serial;
        link->state = STATE_REACHED;
        link->link.events->reached(&link->link);
    } else if (reply->version && reply->version != HANDSHAKE_VERSION) {
        ugni_fail_later(link, WEFT_ERR_VERSION,
                        "the peer speaks version %u over uGNI, and we speak %u", reply->version,
                        HANDSHAKE_VERSION);
    } else {
        ugni_fail_later(link, WEFT_ERR_REFUSED, "what answers there is not a Weft worker");
    }
}

static void datagram_ended(struct datagram *datagram, bool completed, struct location from,
                           handshake_handler *handle)
{
    struct ugni *ugni = datagram->ugni;
    struct ugni_link *link = datagram->link;
    struct handshake handshake;
    bool understood = handshake_read(datagram->received, &handshake);

    *probe_word(datagram) = 0;
    if (link && !completed)
        ugni_fail_later(link,
                        link->state == STATE_REQUESTING ? WEFT_ERR_REFUSED : WEFT_ERR_PEER_LOST,
                        "no worker took the datagram");
    else if (link && link->state == STATE_REQUESTING)
        request_delivered(link, understood, &handshake);

    if (datagram->wildcard && datagram->state != DATAGRAM_CANCELED) {
        struct cause ignored; /* its timer tries again */
        datagram->since = clock_now();
        datagram_post(datagram, &ignored);
    } else {
        datagram_free(datagram);
    }

    if (completed && understood && handshake.kind != HANDSHAKE_WILDCARD)
        handle(ugni, from, &handshake);
    ugni->transport.dropped += completed && !understood;
}

/* Returns false if no post has ended. */
static bool reap_one(struct ugni *ugni, handshake_handler *handle)
{
    uint64_t id;
    if (GNI_PostDataProbeById(ugni->nic, &id) != GNI_RC_SUCCESS)
        return false;
    struct datagram *datagram = ids_find(&ugni->datagrams, id);
    if (!datagram)
        return false;

    gni_post_state_t state;
    struct location from = {0};
    if (GNI_EpPostDataTestById(datagram->endpoint, id, &state, &from.address, &from.instance) !=
        GNI_RC_SUCCESS)
        state = GNI_POST_ERROR;
    if (state == GNI_POST_PENDING || state == GNI_POST_REMOTE_DATA)
        return false;
    datagram_ended(datagram, state == GNI_POST_COMPLETED, from, handle);
    return true;
}

/* A probe consumes nothing, so it is safe beside the watcher's. */
unsigned ugni_datagrams_poll(struct ugni *ugni, handshake_handler *handle)
{
    if (ugni->datagram_watcher.state == WATCHER_FOUND)
        ugni->datagram_watcher.state = WATCHER_IDLE;
    else if (!ugni->bound_datagrams && ugni->probed_tick == ugni_loop(ugni)->tick &&
             ++ugni->idle_rounds < IDLE_ROUNDS)
        return 0;

    unsigned count = 0;
    while (count < DATAGRAM_BATCH && reap_one(ugni, handle))
        count++;
    ugni->idle_rounds = count ? IDLE_ROUNDS : 0;
    ugni->probed_tick = ugni_loop(ugni)->tick;
    return count;
}

void ugni_datagrams_cancel(struct ugni *ugni)
{
    for (uint32_t number = 1; number <= ugni->datagrams.used; number++) {
        struct datagram *datagram = find_by_number(&ugni->datagrams, number);
        if (datagram)
            ugni_datagram_cancel(datagram);
    }
}

void ugni_datagrams_free(struct ugni *ugni)
{
    for (uint32_t number = 1; number <= ugni->datagrams.used; number++) {
        struct datagram *datagram = find_by_number(&ugni->datagrams, number);
        gni_post_state_t state;
        struct location from;
        if (!datagram)
            continue;
        GNI_EpPostDataWaitById(datagram->endpoint, datagram->id, 100, &state, &from.address,
                               &from.instance);
        datagram_free(datagram);
    }
    ids_free(&ugni->datagrams);
}
