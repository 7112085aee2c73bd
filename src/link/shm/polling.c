#include "link/shm/polling.h"

enum {
    COOL_TICKS = 3,          /* without traffic, before a link goes cold */
    FENCED_BYTES = 16 << 10, /* read without sleeping, before the sender is spared its fence */
    SLICE = 4,               /* warm links in one look, and as many cold ones */

    /* In rounds. */
    ACTIVE_ROUNDS = 1024, /* without traffic, before a link gives up its place in the list */
    SHARED_REST = 255,    /* at most, while some links are not listed */
    SOLE_REST = 512,
};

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

/* ---- The three lists ---- */

/* The core walks this chain. While it gives the frames of one link, no other can leave. */
static void publish_listed(struct shm_transport *shm)
{
    struct ring_link **place = shm->transport.host->listed_rings;
    shm->listed_count = 0;
    for (struct list *at = shm->listed.next; at != &shm->listed;
         at = at->next, shm->listed_count++) {
        *place = &link_at(at)->ring;
        place = &link_at(at)->ring.next;
    }
    *place = NULL;
}

/* `list` is NULL for none. */
static void move(struct shm_link *link, struct list *list)
{
    struct shm_transport *shm = transport_of(link);
    bool was_listed = link->listed;
    shm->cold_count += (list == &shm->cold) - link->cold;
    shm->warm_count +=
        (list == &shm->warm) - (list_linked(&link->node) && !link->cold && !was_listed);
    list_remove(&link->node);
    if (list)
        list_append(list, &link->node);
    link->cold = list == &shm->cold;
    link->listed = list == &shm->listed;
    if (link->cold) /* so that we hear of the next frame that is sent */
        link->ring.writer.limit = link->ring.writer.position;
    if (was_listed || list == &shm->listed)
        publish_listed(shm);

    bool expecting = !list_empty(&shm->warm) || !list_empty(&shm->cold);
    loop_of(shm)->expecting += expecting - shm->expecting;
    shm->expecting = expecting;
}

static void note_traffic(struct shm_transport *shm, struct shm_link *link)
{
    link->last_active = shm->ticks;
    link->seen_in = shm->active_in = this_round(shm);
}

void shm_heat(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    if (link->state != SHM_RUNNING)
        return;
    /* One frame now and then is not worth a look in every round, unless there are few links. */
    bool again = this_round(shm) - link->seen_in < ACTIVE_ROUNDS || !shm->listed_count;
    bool is_new = !list_linked(&link->node);
    note_traffic(shm, link);
    if (link->listed)
        return;
    if ((again || is_new) && shm->listed_count < SHM_LISTED_LINKS)
        move(link, &shm->listed);
    else if (link->cold || is_new)
        move(link, &shm->warm);
    else
        return;
    loop_add_poller(loop_of(shm), &shm->poller);
}

void shm_want_room(struct shm_link *link, size_t length)
{
    struct shm_transport *shm = transport_of(link);
    shm->blocked_count += (length != 0) - (link->wanted != 0);
    link->wanted = length;
    if (length) {
        shm_heat(link);
        loop_add_poller(loop_of(shm), &shm->poller);
    }
}

void shm_polling_stop(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    shm_want_room(link, 0);
    move(link, NULL);
    loop_hasten(loop_of(shm));
    if (!shm->listed_count && !shm->expecting) {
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
        atomic_store_explicit(link->our_sleep_flag, 0, memory_order_relaxed);
    }
}

/* While a link is served, links join this list but only that one can leave it. */
static unsigned poll_listed(struct shm_transport *shm)
{
    unsigned work = 0;
    for (struct list *at = shm->listed.next; at != &shm->listed;) {
        struct shm_link *link = link_at(at);
        at = at->next;
        if (has_work(link))
            work += shm->serve(link);
        review(shm, link);
        if (link->listed && shm->active_in - link->seen_in > ACTIVE_ROUNDS && shm->expecting)
            move(link, &shm->warm);
    }
    return work;
}

/* Looks at up to `count` links, each of which goes to the back. Any may leave meanwhile. */
static unsigned poll_in_turn(struct shm_transport *shm, struct list *links, size_t count)
{
    unsigned work = 0;
    for (; count && !list_empty(links); count--) {
        struct shm_link *link = link_at(list_pop(links));
        list_append(links, &link->node);
        if (unlikely(has_work(link))) {
            shm_heat(link);
            work += shm->serve(link);
            review(shm, link);
        }
    }
    return work;
}

static void cool(struct shm_transport *shm, struct list *links)
{
    for (struct list *at = links->next; at != links;) {
        struct shm_link *link = link_at(at);
        at = at->next;
        if (shm->ticks - link->last_active < COOL_TICKS || link->wanted)
            continue;
        ring_report(&link->ring.reader); /* so that an idle writer can narrow its ring */
        if (!link->listed || shm->expecting)
            move(link, &shm->cold);
    }
}

static unsigned poll_others(struct shm_transport *shm, bool ticked)
{
    bool all = loop_of(shm)->late;
    unsigned work =
        poll_in_turn(shm, &shm->warm, all ? shm->warm_count : min_size(SLICE, shm->warm_count));
    work +=
        poll_in_turn(shm, &shm->cold, ticked ? shm->cold_count : min_size(SLICE, shm->cold_count));
    shm->rest = work && !all ? shm->rest / 4 : (unsigned)min_size(2 * shm->rest + 1, SHARED_REST);
    return work;
}

static unsigned poll(struct poller *poller)
{
    struct shm_transport *shm = container_of(poller, struct shm_transport, poller);
    struct loop *loop = loop_of(shm);
    bool ticked = shm->tick != loop->tick;
    shm->tick = loop->tick;
    shm->ticks += ticked;

    unsigned work = poll_listed(shm);
    if (shm->expecting)
        work += poll_others(shm, ticked);
    if (ticked) {
        cool(shm, &shm->warm);
        cool(shm, &shm->listed);
    }

    loop->memory_busy = shm->listed_count && loop->round - shm->active_in < ACTIVE_ROUNDS;
    if (shm->listed_count && !shm->blocked_count && (loop->memory_busy || !shm->expecting))
        loop_rest(loop, poller, shm->expecting ? shm->rest : SOLE_REST);
    return work;
}

/* ---- Sleeping ---- */

static bool set_sleep_flags(struct list *links)
{
    bool first_time = false;
    for (struct list *at = links->next; at != links; at = at->next) {
        struct shm_link *link = link_at(at);
        link->fenced_until = link->ring.reader.position + FENCED_BYTES;
        first_time |= sleep_flag_set(link->our_sleep_flag,
                                     SLEEP_FOR_DATA | (link->wanted ? SLEEP_FOR_ROOM : 0));
    }
    return first_time;
}

static bool heat_any_with_work(struct list *links)
{
    for (struct list *at = links->next; at != links; at = at->next) {
        if (has_work(link_at(at))) {
            shm_heat(link_at(at));
            return true;
        }
    }
    return false;
}

static bool arm(struct poller *poller)
{
    struct shm_transport *shm = container_of(poller, struct shm_transport, poller);
    if (set_sleep_flags(&shm->listed) + set_sleep_flags(&shm->warm) + set_sleep_flags(&shm->cold))
        loop_start_timer(loop_of(shm), &shm->recheck, SLEEP_RECHECK);
    sleep_flag_fence();
    return !heat_any_with_work(&shm->listed) && !heat_any_with_work(&shm->warm) &&
           !heat_any_with_work(&shm->cold);
}

/* Ending the sleep is all that is needed: the next one starts with a look at every ring. */
static void recheck(struct timer *timer)
{
    (void)timer;
}

void shm_polling_init(struct shm_transport *shm)
{
    list_init(&shm->listed);
    list_init(&shm->warm);
    list_init(&shm->cold);
    shm->poller = (struct poller){.poll = poll, .arm = arm};
    shm->recheck.fire = recheck;
}
