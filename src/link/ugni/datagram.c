/* Delivers notices with uGNI datagrams.
 *
 * A letter is one post with an endpoint of its own: a wildcard, which is always posted again, or a
 * post bound to a peer. Whatever any of them receives is handled alike, so posts that cross need no
 * case of their own. */
#include "link/ugni/ugni.h"

#include <stdlib.h>

enum {
    WILDCARDS = 8,
    REFUSALS_BELOW = 1024, /* letters; past that a refusal is dropped */
    LETTER_BATCH = 16,
    IDLE_ROUNDS = 256, /* between probes, each of which is a system call */
};

#define REPOST_DELAY (250 * MICROSECOND)

struct letter {
    struct ugni *ugni;
    uint64_t id;
    gni_ep_handle_t endpoint;
    enum { LETTER_WAITING, LETTER_POSTED, LETTER_CANCELED } state;
    bool wildcard;
    struct ugni_link *link;
    struct timer timer; /* to post again, or else the deadline */
    uint64_t since;     /* when it began to wait for its post */
    struct notice notice;
    uint8_t sent[NOTICE_SIZE];
    uint8_t received[GNI_DATAGRAM_MAXSIZE];
};

/* Letters that share a word only make a requester less patient. */
static _Atomic uint64_t *beacon_word(const struct letter *letter)
{
    return (_Atomic uint64_t *)letter->ugni->beacon.bytes + 2 +
           (uint32_t)letter->id % (BEACON_WORDS - 2);
}

static void letter_disown(struct letter *letter)
{
    if (letter->link)
        letter->link->letter = NULL;
    letter->link = NULL;
    loop_stop_timer(loop_of(letter->ugni), &letter->timer);
}

static void letter_free(struct letter *letter)
{
    letter_disown(letter);
    if (letter->endpoint)
        GNI_EpDestroy(letter->endpoint);
    if (letter->id)
        ids_remove(&letter->ugni->letters, letter->id);
    letter->ugni->bound_letters -= !letter->wildcard;
    free(letter);
}

/* A posted letter lives on until its end is reported: it may yet complete, with a real notice. */
void letter_cancel(struct letter *letter)
{
    letter_disown(letter);
    if (letter->state == LETTER_WAITING ||
        (letter->state == LETTER_POSTED &&
         GNI_EpPostDataCancelById(letter->endpoint, letter->id) == GNI_RC_NO_MATCH))
        letter_free(letter);
    else
        letter->state = LETTER_CANCELED;
}

static uint64_t letter_deadline(const struct letter *letter)
{
    if (letter->wildcard || letter->notice.kind == NOTICE_REQUEST)
        return NEVER;
    return letter->since + letter->ugni->transport.host->settings->peer_timeout;
}

/* GNI_RC_ERROR_RESOURCE means that another exchange with this peer is under way or not yet reaped.
 */
static weft_status letter_post(struct letter *letter, struct cause *cause)
{
    struct loop *loop = loop_of(letter->ugni);
    struct notice *notice = &letter->notice;
    notice->beacon = (struct target){(uintptr_t)beacon_word(letter), letter->ugni->beacon.handle};
    *beacon_word(letter) = notice->ticket = ++letter->ugni->last_ticket;
    notice_write(notice, letter->sent);
    memset(letter->received, 0, sizeof letter->received);

    gni_return_t code = GNI_EpPostDataWId(letter->endpoint, letter->sent, sizeof letter->sent,
                                          letter->received, sizeof letter->received, letter->id);
    letter->state = code == GNI_RC_SUCCESS ? LETTER_POSTED : LETTER_WAITING;
    if (letter->state == LETTER_WAITING) {
        uint64_t delay = REPOST_DELAY + (clock_now() - letter->since) / 4;
        loop_start_timer(loop, &letter->timer, min_size(delay, 100 * MILLISECOND));
    } else if (letter_deadline(letter) != NEVER) {
        timers_start(&loop->timers, &letter->timer, letter_deadline(letter));
    }
    return code == GNI_RC_ERROR_RESOURCE ? WEFT_OK : ugni_check(code, "GNI_EpPostDataWId", cause);
}

static void letter_due(struct timer *timer)
{
    struct letter *letter = container_of(timer, struct letter, timer);
    struct cause cause = {0};
    if (clock_now() >= letter_deadline(letter))
        cause_set(&cause, WEFT_ERR_TIMEOUT, "the peer took no datagram within the peer timeout");
    else
        letter_post(letter, &cause);
    if (!cause.status || letter->wildcard)
        return;
    if (letter->link)
        link_doom(letter->link, cause.status, "%s", cause.text);
    letter_cancel(letter);
}

static weft_status letter_address(struct letter *letter, const struct place *to,
                                  struct cause *cause)
{
    letter->id = ids_add(&letter->ugni->letters, letter);
    if (!letter->id)
        return cause_no_memory(cause);
    if (ugni_check(GNI_EpCreate(letter->ugni->nic, NULL, &letter->endpoint), "GNI_EpCreate", cause))
        return cause->status;
    if (!to)
        return WEFT_OK;
    return ugni_check(GNI_EpBind(letter->endpoint, to->address, to->instance), "GNI_EpBind", cause);
}

static struct letter *letter_new(struct ugni *ugni, const struct place *to,
                                 const struct notice *notice, struct cause *cause)
{
    struct letter *letter = calloc(1, sizeof *letter);
    if (!letter) {
        cause_no_memory(cause);
        return NULL;
    }
    letter->ugni = ugni;
    letter->wildcard = !to;
    letter->timer.fire = letter_due;
    letter->since = clock_now();
    ugni->bound_letters += !letter->wildcard;
    letter->notice = *notice;
    letter->notice.version = NOTICE_VERSION;

    if (!letter_address(letter, to, cause) && !letter_post(letter, cause))
        return letter;
    letter_free(letter);
    return NULL;
}

weft_status wildcards_post(struct ugni *ugni, struct cause *cause)
{
    for (int i = 0; i < WILDCARDS; i++)
        if (!letter_new(ugni, NULL, &(struct notice){.kind = NOTICE_WILDCARD}, cause))
            return cause->status;
    return WEFT_OK;
}

weft_status letter_send(struct ugni *ugni, struct place to, const struct notice *notice,
                        struct ugni_link *link, struct cause *cause)
{
    if (!link && ugni->bound_letters >= REFUSALS_BELOW)
        return cause_set(cause, WEFT_ERR_LIMIT, "too many datagrams are in flight");
    struct letter *letter = letter_new(ugni, &to, notice, cause);
    if (!letter)
        return cause->status;
    letter->link = link;
    if (link)
        link->letter = letter;
    return WEFT_OK;
}

/* ---- Posts that have ended ---- */

/* Tells a link that is still requesting what the exchange showed of its peer. */
static void request_delivered(struct ugni_link *link, bool understood, const struct notice *answer)
{
    if (understood)
        link_request_delivered(link, answer);
    else if (answer->version && answer->version != NOTICE_VERSION)
        link_doom(link, WEFT_ERR_VERSION, "the peer speaks version %u over uGNI, and we speak %u",
                  answer->version, NOTICE_VERSION);
    else
        link_doom(link, WEFT_ERR_REFUSED, "what answers there is not a Weft worker");
}

static void letter_ended(struct letter *letter, bool completed, struct place from)
{
    struct ugni *ugni = letter->ugni;
    struct ugni_link *link = letter->link;
    struct notice notice;
    bool understood = notice_read(letter->received, &notice);

    *beacon_word(letter) = 0;
    if (link && !completed)
        link_doom(link, link->state == STATE_REQUESTING ? WEFT_ERR_REFUSED : WEFT_ERR_PEER_LOST,
                  "no worker took the datagram");
    else if (link && link->state == STATE_REQUESTING)
        request_delivered(link, understood, &notice);

    if (letter->wildcard && letter->state != LETTER_CANCELED) {
        struct cause ignored; /* its timer tries again */
        letter->since = clock_now();
        letter_post(letter, &ignored);
    } else {
        letter_free(letter);
    }

    if (completed && understood)
        link_notice(ugni, from, &notice);
    ugni->transport.dropped += completed && !understood;
}

/* Returns false if no post has ended. */
static bool reap_one(struct ugni *ugni)
{
    uint64_t id;
    if (GNI_PostDataProbeById(ugni->nic, &id) != GNI_RC_SUCCESS)
        return false;
    struct letter *letter = ids_find(&ugni->letters, id);
    if (!letter)
        return false;

    gni_post_state_t state;
    struct place from = {0};
    if (GNI_EpPostDataTestById(letter->endpoint, id, &state, &from.address, &from.instance) !=
        GNI_RC_SUCCESS)
        state = GNI_POST_ERROR;
    if (state == GNI_POST_PENDING || state == GNI_POST_REMOTE_DATA)
        return false;
    letter_ended(letter, state == GNI_POST_COMPLETED, from);
    return true;
}

/* A probe consumes nothing, so it is safe beside the watcher's. */
unsigned letters_poll(struct ugni *ugni)
{
    if (ugni->datagrams.state == WATCHER_FOUND)
        ugni->datagrams.state = WATCHER_IDLE;
    else if (!ugni->bound_letters && ugni->probed_tick == loop_of(ugni)->tick &&
             ++ugni->idle_rounds < IDLE_ROUNDS)
        return 0;

    unsigned count = 0;
    while (count < LETTER_BATCH && reap_one(ugni))
        count++;
    ugni->idle_rounds = count ? IDLE_ROUNDS : 0;
    ugni->probed_tick = loop_of(ugni)->tick;
    return count;
}

void letters_cancel(struct ugni *ugni)
{
    for (uint32_t number = 1; number <= ugni->letters.used; number++) {
        struct letter *letter = find_by_number(&ugni->letters, number);
        if (letter)
            letter_cancel(letter);
    }
}

void letters_free(struct ugni *ugni)
{
    for (uint32_t number = 1; number <= ugni->letters.used; number++) {
        struct letter *letter = find_by_number(&ugni->letters, number);
        gni_post_state_t state;
        struct place from;
        if (!letter)
            continue;
        GNI_EpPostDataWaitById(letter->endpoint, letter->id, 100, &state, &from.address,
                               &from.instance);
        letter_free(letter);
    }
    ids_free(&ugni->letters);
}
