#include "link/shm/polling.h"

#include "link/shm/bell.h"

enum {
    LISTED_MAX = 8,
    COOL_TICKS = 3,          /* without traffic, before a link goes cold */
    FENCED_BYTES = 16 << 10, /* read without sleeping, before the sender is spared its fence */
    WARM_SLICE = 16,         /* links in one look */
    COLD_SLICE = 2,

    /* In rounds. */
    ACTIVE_ROUNDS = 1024, /* without traffic, before a link gives up its place in the list */
    BELL_ROUNDS = 256,    /* until a frame shows that was sent before its sender knew to ring */
    SHARED_REST = 255,    /* at most, while some links need looks and are not listed */
    SOLE_REST = 512,
};
#define SWEEP_TIME (64 * MILLISECOND) /* at most, for a look at every cold link */

static struct shm_link *link_at(struct list *node)
{
    return container_of(node, struct shm_link, node);
}

static struct loop *loop_of(const struct shm_transport *shm)
{
    return shm->transport.host->loop;
}

static uint64_t this_round(const struct shm_transport *shm)
{
    return loop_of(shm)->round - (uint64_t)loop_of(shm)->skips;
}

/* ---- What the peer is asked to do ---- */

static unsigned lasting_flags(const struct shm_link *link)
{
    return link->belled_in ? SLEEP_UNWATCHED : 0;
}

static void ask_for_wake_up(struct shm_link *link)
{
    link->fenced_until = link->ring.reader.position + FENCED_BYTES;
    transport_of(link)->must_recheck |=
        sleep_flag_set(&link->ours->sleep_flag,
                       lasting_flags(link) | SLEEP_FOR_DATA | (link->wanted ? SLEEP_FOR_ROOM : 0));
}

/* These two leave the other flags alone, for another thread may be asleep. */
static void ask_for_bell(struct shm_transport *shm, struct shm_link *link)
{
    link->belled_in = this_round(shm) | 1;
    shm->must_recheck |= !atomic_fetch_or(&link->ours->sleep_flag, SLEEP_UNWATCHED);
}

static void spare_the_bell(struct shm_link *link)
{
    link->belled_in = 0;
    atomic_fetch_and(&link->ours->sleep_flag, ~(unsigned)SLEEP_UNWATCHED);
}

/* ---- The three lists ---- */

/* The core walks this chain. While it gives the frames of one link, no other can leave. The bell
 * comes first, since the last has the shortest way through a round. */
static void publish_listed(struct shm_transport *shm)
{
    struct ring_link **place = shm->transport.host->listed_rings;
    if (shm->bell) {
        *place = &shm->bell->ring;
        place = &shm->bell->ring.next;
    }
    const struct list *listed = &shm->links[SHM_LISTED];
    for (struct list *at = listed->next; at != listed; at = at->next) {
        *place = &link_at(at)->ring;
        place = &link_at(at)->ring.next;
    }
    *place = NULL;
}

void shm_polling_relist(struct shm_transport *shm)
{
    publish_listed(shm);
    loop_hasten(loop_of(shm));
}

static void note_unarmed(struct shm_transport *shm, struct shm_link *link)
{
    if (link->heat == SHM_COLD && !list_linked(&link->unarmed))
        list_append(&shm->unarmed, &link->unarmed);
}

static void move(struct shm_link *link, enum shm_heat heat)
{
    struct shm_transport *shm = transport_of(link);
    enum shm_heat before = link->heat;
    link->heat = heat;
    shm->counts[before]--;
    shm->counts[heat]++;
    list_remove(&link->node);
    list_remove(&link->unarmed);
    if (heat != SHM_UNPOLLED)
        list_append(&shm->links[heat], &link->node);
    note_unarmed(shm, link);
    if (!link->belled_in)
        shm->unbelled_count += (heat == SHM_COLD) - (before == SHM_COLD);
    else if (heat == SHM_LISTED)
        spare_the_bell(link);
    if (before == SHM_LISTED || heat == SHM_LISTED)
        publish_listed(shm);

    bool expecting = shm->counts[SHM_WARM] || shm->unbelled_count;
    loop_of(shm)->expecting += expecting - shm->expecting;
    shm->expecting = expecting;
}

static void note_traffic(struct shm_transport *shm, struct shm_link *link)
{
    link->last_active = shm->ticks;
    link->seen_in = shm->active_in = this_round(shm);
}

void shm_warm(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    if (link->state != SHM_RUNNING)
        return;
    link->last_active = shm->ticks;
    if (link->heat == SHM_COLD || link->heat == SHM_UNPOLLED)
        move(link, SHM_WARM);
    loop_add_poller(loop_of(shm), &shm->poller);
}

void shm_heat(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    if (link->state != SHM_RUNNING)
        return;
    /* One frame now and then is not worth a look in every round, unless there are few links. */
    bool deserves = this_round(shm) - link->seen_in < ACTIVE_ROUNDS || !shm->counts[SHM_LISTED] ||
                    link->heat == SHM_UNPOLLED;
    note_traffic(shm, link);
    if (link->heat != SHM_LISTED && deserves && shm->counts[SHM_LISTED] < LISTED_MAX) {
        move(link, SHM_LISTED);
        loop_add_poller(loop_of(shm), &shm->poller);
    } else if (link->heat == SHM_UNPOLLED || (link->heat == SHM_COLD && !link->belled_in)) {
        shm_warm(link);
    }
    note_unarmed(shm, link);
}

void shm_want_room(struct shm_link *link, size_t length)
{
    struct shm_transport *shm = transport_of(link);
    shm->blocked_count += (length != 0) - (link->wanted != 0);
    link->wanted = length;
    if (length) {
        shm_heat(link);
        shm_warm(link);
    }
}

static unsigned unlisted_count(const struct shm_transport *shm)
{
    return shm->counts[SHM_WARM] + shm->counts[SHM_COLD];
}

void shm_polling_stop(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    shm_want_room(link, 0);
    move(link, SHM_UNPOLLED);
    loop_hasten(loop_of(shm));
    if (!shm->counts[SHM_LISTED] && !unlisted_count(shm)) {
        loop_remove_poller(loop_of(shm), &shm->poller);
        loop_stop_timer(loop_of(shm), &shm->recheck);
        loop_of(shm)->memory_busy = false;
    }
}

/* ---- Looking ---- */

static inline bool has_work(struct shm_link *link)
{
    return ring_peek(&link->ring.reader) ||
           (link->wanted && ring_has_room(&link->ring.writer, link->wanted));
}

/* The core moves frames on a listed link without a word to us, so its positions must tell. */
static void review(struct shm_transport *shm, struct shm_link *link)
{
    uint64_t read = link->ring.reader.position, positions = read + link->ring.writer.position;
    if (positions != link->seen)
        note_traffic(shm, link);
    link->seen = positions;
    if (link->fenced_until && read >= link->fenced_until) {
        link->fenced_until = 0;
        atomic_store_explicit(&link->ours->sleep_flag, lasting_flags(link), memory_order_relaxed);
    }
}

/* With few links, all stay listed. */
static bool is_crowded(const struct shm_transport *shm)
{
    return shm->bell || unlisted_count(shm);
}

/* While a link is served, links join this list but only that one can leave it. */
static unsigned poll_listed(struct shm_transport *shm)
{
    unsigned work = 0;
    const struct list *listed = &shm->links[SHM_LISTED];
    for (struct list *at = listed->next; at != listed;) {
        struct shm_link *link = link_at(at);
        at = at->next;
        if (has_work(link))
            work += shm->serve(link);
        review(shm, link);
        if (link->heat == SHM_LISTED && is_crowded(shm) &&
            (shm->active_in - link->seen_in > ACTIVE_ROUNDS ||
             shm->ticks - link->last_active >= COOL_TICKS))
            move(link, SHM_WARM);
    }
    return work;
}

/* For a link that need not be listed, and need not have work. */
static unsigned serve_other(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    if (!has_work(link))
        return 0;
    shm_heat(link);
    unsigned work = shm->serve(link);
    review(shm, link);
    if (link->heat == SHM_COLD && has_work(link))
        shm_warm(link);
    return work;
}

static unsigned answer_bell(struct ring_link *bell, unsigned most)
{
    (void)most;
    return shm_bell_answer(shm_of(bell->link.transport), serve_other);
}

/* For a warm link with nothing to do. */
static void cool(struct shm_transport *shm, struct shm_link *link)
{
    bool long_idle = shm->ticks - link->last_active >= COOL_TICKS;
    if (link->belled_in) {
        if (long_idle || this_round(shm) > link->belled_in + BELL_ROUNDS)
            move(link, SHM_COLD);
    } else if (shm->bell && link->id &&
               atomic_load_explicit(&link->theirs->rings_bell, memory_order_relaxed)) {
        ask_for_bell(shm, link);
        link->last_active = shm->ticks;
    } else if (long_idle) {
        ask_for_wake_up(link);
        link->ring.writer.limit = link->ring.writer.position; /* so that a send heats it */
        move(link, SHM_COLD);
    }
}

/* Looks at up to `count` links, each of which goes to the back. Any may leave meanwhile. */
static unsigned poll_in_turn(struct shm_transport *shm, enum shm_heat heat, size_t count)
{
    unsigned work = 0;
    struct list *links = &shm->links[heat];
    for (count = min_size(count, shm->counts[heat]); count && !list_empty(links); count--) {
        struct shm_link *link = link_at(list_pop(links));
        list_append(links, &link->node);
        if (unlikely(has_work(link)))
            work += serve_other(link);
        else if (heat == SHM_WARM && !link->wanted)
            cool(shm, link);
    }
    return work;
}

static unsigned poll_others(struct shm_transport *shm, uint64_t elapsed)
{
    bool all = loop_of(shm)->late;
    size_t swept = shm->counts[SHM_COLD] * min_size(elapsed, SWEEP_TIME) / SWEEP_TIME;
    unsigned work = poll_in_turn(shm, SHM_WARM, all ? SIZE_MAX : WARM_SLICE);
    work += poll_in_turn(shm, SHM_COLD, COLD_SLICE + swept);
    shm->rest = work && !all ? shm->rest / 4 : (unsigned)min_size(2 * shm->rest + 1, SHARED_REST);
    return work;
}

static unsigned poll(struct poller *poller)
{
    struct shm_transport *shm = container_of(poller, struct shm_transport, poller);
    struct loop *loop = loop_of(shm);
    uint64_t elapsed = loop->tick - shm->tick;
    shm->tick = loop->tick;
    shm->ticks += elapsed != 0;

    unsigned work = poll_listed(shm);
    if (shm->bell && ring_peek(&shm->bell->ring.reader))
        work += shm_bell_answer(shm, serve_other);
    if (unlisted_count(shm))
        work += poll_others(shm, elapsed);

    bool has_listed = *shm->transport.host->listed_rings != NULL;
    loop->memory_busy = has_listed && loop->round - shm->active_in < ACTIVE_ROUNDS;
    if (has_listed && !shm->blocked_count && (loop->memory_busy || !shm->expecting))
        loop_rest(loop, poller, shm->expecting ? shm->rest : SOLE_REST);
    return work;
}

/* ---- Sleeping ---- */

/* Visits the links whose peers might not wake us, until `visit` returns true. */
static inline bool any_unarmed(struct shm_transport *shm, bool (*visit)(struct shm_link *link))
{
    for (enum shm_heat heat = SHM_LISTED; heat <= SHM_WARM; heat++)
        for (struct list *at = shm->links[heat].next; at != &shm->links[heat]; at = at->next)
            if (visit(link_at(at)))
                return true;
    for (struct list *at = shm->unarmed.next; at != &shm->unarmed; at = at->next)
        if (visit(container_of(at, struct shm_link, unarmed)))
            return true;
    return false;
}

static bool arm_link(struct shm_link *link)
{
    ask_for_wake_up(link);
    return false;
}

static bool warm_if_it_has_work(struct shm_link *link)
{
    if (!has_work(link))
        return false;
    shm_warm(link);
    return true;
}

static bool arm(struct poller *poller)
{
    struct shm_transport *shm = container_of(poller, struct shm_transport, poller);
    any_unarmed(shm, arm_link);
    if (shm->must_recheck)
        loop_start_timer(loop_of(shm), &shm->recheck, SLEEP_RECHECK);
    shm->must_recheck = false;
    sleep_flag_fence();
    if (any_unarmed(shm, warm_if_it_has_work))
        return false;
    /* Only a peer that then writes to the socket clears a cold link's flag, so later sleeps can
     * pass these over. */
    while (!shm->recheck.deadline && list_pop(&shm->unarmed))
        continue;
    return true;
}

/* Ending the sleep is all that is needed: the next one starts with a look at those rings. */
static void recheck(struct timer *timer)
{
    (void)timer;
}

void shm_polling_init(struct shm_transport *shm)
{
    for (enum shm_heat heat = SHM_LISTED; heat < SHM_HEATS; heat++)
        list_init(&shm->links[heat]);
    list_init(&shm->unarmed);
    shm->poller = (struct poller){.poll = poll, .arm = arm};
    shm->answer = answer_bell;
    shm->recheck.fire = recheck;
}
