/* Moves frames through the rings of shm links, and decides which links are worth a look. */
#include "link/shm/shm.h"

#include <sys/mman.h>

enum {
    BATCH = 32, /* frames from one link in one round */
    BATCH_BYTES = RING_SIZE,
    COOL_TICKS = 3,      /* without traffic, before a link goes cold */
    FENCED_FRAMES = 256, /* received without sleeping, before the sender is spared its fence */
    COLD_ROUNDS = 64, /* between two looks at a cold link, which cost cache misses, if any is hot */
    BULK = 1024,      /* a frame that counts toward a wide ring */
    BULK_IDLE_TICKS = 16, /* before a wide ring may be taken from a link */
};

static struct shm_link *link_at(struct list *node)
{
    return container_of(node, struct shm_link, node);
}

static struct shm_transport *transport_of(const struct shm_link *link)
{
    return shm_of(link->link.transport);
}

void shm_heat(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    link->last_active = shm->ticks;
    if (link->hot || link->state != SHM_RUNNING)
        return;
    link->hot = true;
    list_remove(&link->node);
    list_append(&shm->hot, &link->node);
    loop_add_poller(shm->transport.host->loop, &shm->poller);
}

/* ---- Sending ---- */

/* Gives back the pages past the narrow part, which needs the reader to be done with them. */
static bool narrow(struct shm_link *link)
{
    struct ring_writer *writer = &link->writer;
    if (atomic_load_explicit(writer->reported, memory_order_acquire) != writer->position)
        return false;
    madvise(writer->bytes + SHM_NARROW, RING_SIZE - SHM_NARROW, MADV_REMOVE);
    writer->size = SHM_NARROW;
    writer->limit = writer->position;
    link->link.frame_limit = SHM_NARROW_FRAME;
    link->wide = false;
    return true;
}

static void try_to_widen(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    for (unsigned i = 0; i < SHM_WIDE_LINKS; i++) {
        struct shm_link *holder = shm->wide[i];
        if (holder && (shm->ticks - holder->last_bulk < BULK_IDLE_TICKS || !narrow(holder)))
            continue;
        shm->wide[i] = link;
        link->wide = true;
        link->writer.size = RING_SIZE;
        link->link.frame_limit = SHM_WIDE_FRAME;
        return;
    }
}

static __attribute__((noinline)) void *reserve_slowly(struct shm_link *link, size_t length)
{
    if (link->state != SHM_RUNNING)
        return NULL;
    /* A lap has ended. If it was of long frames, or the reader lags, more room is worth having. */
    if (length >= BULK || !ring_has_room(&link->writer, length)) {
        link->last_bulk = transport_of(link)->ticks;
        if (!link->wide)
            try_to_widen(link);
    }
    uint64_t before = link->writer.position;
    void *room = ring_reserve(&link->writer, length);
    if (room)
        return room;
    if (link->writer.position != before && doze_must_wake(link->their_doze, DOZE_FOR_DATA))
        shm_wake_peer(link);
    link->wanted = length;
    shm_heat(link);
    return NULL;
}

void *shm_reserve(struct link *link, size_t length, enum link_mode mode)
{
    (void)mode;
    struct ring_writer *writer = &shm_link_of(link)->writer;
    if (unlikely(writer->position + ring_footprint(length) > writer->limit))
        return reserve_slowly(shm_link_of(link), length);
    return ring_reserve(writer, length);
}

enum link_result shm_commit(struct link *link, size_t length, enum link_mode mode)
{
    (void)mode;
    struct shm_link *shm_link = shm_link_of(link);
    ring_commit(&shm_link->writer, length);
    /* The reader still has these lines from the last lap, and a stream would wait for each. */
    __builtin_prefetch(ring_word(shm_link->writer.bytes, shm_link->writer.position + 4 * RING_LINE),
                       1);
    if (unlikely(doze_must_wake(shm_link->their_doze, DOZE_FOR_DATA)))
        shm_wake_peer(shm_link);
    if (unlikely(!shm_link->hot))
        shm_heat(shm_link); /* an answer is likely */
    return LINK_SENT;
}

enum link_result shm_write(struct link *link, const void *head, size_t head_length,
                           const void *body, size_t body_length)
{
    uint8_t *frame = shm_reserve(link, head_length + body_length, LINK_MAY_HOLD);
    if (!frame)
        return LINK_REFUSED;
    copier_copy(&shm_link_of(link)->copier, frame + head_length, body, body_length);
    memcpy(frame, head, head_length);
    return shm_commit(link, head_length + body_length, LINK_MAY_HOLD);
}

/* ---- Receiving ---- */

static __attribute__((cold)) void fail_scribbled(struct shm_link *link)
{
    shm_fail(link,
             &(struct cause){WEFT_ERR_PROTOCOL, "protocol error: the shared ring is damaged"});
}

static unsigned receive(struct shm_link *link, uint32_t length)
{
    struct ring_reader *reader = &link->reader;
    uint64_t end = reader->position + BATCH_BYTES;
    unsigned count = 0;
    do {
        const uint8_t *frame = ring_frame(reader, length);
        if (likely(frame)) {
            /* First, because the program may exit from the callback that the frame leads to. */
            atomic_store_explicit(link->our_mark, reader->position + 1, memory_order_relaxed);
            link_events(&link->link)->frame(&link->link, frame, length);
        } else if (length != RING_WRAP) {
            fail_scribbled(link);
            return 1;
        }
        if (ring_consume(reader, length) && doze_must_wake(link->their_doze, DOZE_FOR_ROOM))
            shm_wake_peer(link);
    } while (++count < BATCH && reader->position < end && (length = ring_peek(reader)));
    return count;
}

void shm_drain(struct shm_link *link)
{
    /* Bounded, in case the peer only shut its socket and goes on writing. */
    uint64_t end = link->reader.position + 2 * RING_SIZE;
    for (uint32_t length; link->state == SHM_RUNNING && link->reader.position < end &&
                          (length = ring_peek(&link->reader));)
        receive(link, length);
}

bool shm_all_taken(const struct shm_link *link)
{
    const struct shm_mark *marks = link->area->marks;
    uint64_t mark = atomic_load(&marks[link->our_mark == &marks[0].taken].taken);
    struct ring_reader theirs = {.bytes = link->writer.bytes,
                                 .position = mark / RING_LINE * RING_LINE};
    if (atomic_load(link->writer.reported) == link->writer.position)
        return true;
    if (mark)
        theirs.position = ring_after(&theirs, ring_peek(&theirs));
    if (ring_peek(&theirs) == RING_WRAP)
        theirs.position = ring_after(&theirs, RING_WRAP);
    return theirs.position == link->writer.position;
}

static inline bool has_work(struct shm_link *link)
{
    /* With this, a frame of two lines comes in the time of one. */
    __builtin_prefetch(ring_word(link->reader.bytes, link->reader.position + RING_LINE));
    return ring_peek(&link->reader) || (link->wanted && ring_has_room(&link->writer, link->wanted));
}

/* We have polled for a while, so the peer may stop paying for fences. */
static void stop_dozing(struct shm_link *link)
{
    atomic_store_explicit(link->our_doze, 0, memory_order_relaxed);
}

static __attribute__((noinline)) unsigned serve(struct shm_link *link)
{
    link->last_active = transport_of(link)->ticks;
    /* An answer often follows. Taking its lines from the peer now overlaps with handling the frame.
     */
    __builtin_prefetch(ring_word(link->writer.bytes, link->writer.position), 1);
    __builtin_prefetch(ring_word(link->writer.bytes, link->writer.position + RING_LINE), 1);
    uint32_t length = ring_peek(&link->reader);
    unsigned work = length ? receive(link, length) : 0;
    if (unlikely(link->fenced_frames > 0) && (link->fenced_frames -= (int)work) <= 0)
        stop_dozing(link);
    if (link->wanted && link->state == SHM_RUNNING && ring_has_room(&link->writer, link->wanted)) {
        link->wanted = 0;
        link_events(&link->link)->writable(&link->link);
        work++;
    }
    return work;
}

static __attribute__((noinline)) void on_tick(struct shm_transport *shm)
{
    shm->tick = shm->transport.host->loop->tick;
    shm->ticks++;
    for (struct list *at = shm->cold.next; at != &shm->cold;) {
        struct shm_link *link = link_at(at);
        at = at->next;
        if (has_work(link))
            shm_heat(link);
    }
    for (struct list *at = shm->hot.next; at != &shm->hot;) {
        struct shm_link *link = link_at(at);
        at = at->next;
        if (shm->ticks - link->last_active < COOL_TICKS || link->wanted)
            continue;
        ring_report(&link->reader); /* so that an idle writer can narrow its ring */
        link->hot = false;
        list_remove(&link->node);
        list_append(&shm->cold, &link->node);
    }
}

static unsigned shm_poll(struct poller *poller)
{
    struct shm_transport *shm = container_of(poller, struct shm_transport, poller);
    if (unlikely(shm->tick != shm->transport.host->loop->tick))
        on_tick(shm);
    if (!list_empty(&shm->cold) && (++shm->rounds % COLD_ROUNDS == 0 || list_empty(&shm->hot))) {
        struct list *node = list_pop(&shm->cold);
        list_append(&shm->cold, node);
        if (ring_peek(&link_at(node)->reader))
            shm_heat(link_at(node));
    }
    /* While a link is served, links join this list but only that one can leave it. */
    unsigned work = 0;
    for (struct list *at = shm->hot.next; at != &shm->hot;) {
        struct shm_link *link = link_at(at);
        at = at->next;
        if (has_work(link))
            work += serve(link);
    }
    return work;
}

/* ---- Sleeping ---- */

static bool set_dozing(struct list *links)
{
    bool first_time = false;
    for (struct list *at = links->next; at != links; at = at->next) {
        struct shm_link *link = link_at(at);
        link->fenced_frames = FENCED_FRAMES;
        first_time |= doze_set(link->our_doze, DOZE_FOR_DATA | (link->wanted ? DOZE_FOR_ROOM : 0));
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

static bool shm_arm(struct poller *poller)
{
    struct shm_transport *shm = container_of(poller, struct shm_transport, poller);

    bool first_time = set_dozing(&shm->hot);
    if (set_dozing(&shm->cold) || first_time)
        loop_start_timer(shm->transport.host->loop, &shm->recheck, DOZE_RECHECK);
    doze_fence();
    return !heat_any_with_work(&shm->hot) && !heat_any_with_work(&shm->cold);
}

/* Ending the sleep is all that is needed: the next one starts with a look at every ring. */
static void recheck(struct timer *timer)
{
    (void)timer;
}

void shm_traffic_init(struct shm_transport *shm)
{
    list_init(&shm->hot);
    list_init(&shm->cold);
    shm->poller = (struct poller){.poll = shm_poll, .arm = shm_arm};
    shm->recheck.fire = recheck;
}

void shm_traffic_start(struct shm_link *link, struct shm_area *area, bool is_server)
{
    struct shm_side *ours = &area->sides[is_server], *theirs = &area->sides[!is_server];
    link->writer = (struct ring_writer){
        .bytes = area->rings[is_server], .size = SHM_NARROW, .reported = &theirs->reported};
    link->reader =
        (struct ring_reader){.bytes = area->rings[!is_server], .reported = &ours->reported};
    link->our_doze = &ours->doze;
    link->their_doze = &theirs->doze;
    link->our_mark = &area->marks[is_server].taken;
    link->link.our_hang_up = &ours->hang_up;
    link->link.their_hang_up = &theirs->hang_up;
    link->state = SHM_RUNNING;
    shm_heat(link);
}

void shm_traffic_stop(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    link->state = SHM_DEAD;
    link->writer.limit = 0;
    list_remove(&link->node);
    for (unsigned i = 0; i < SHM_WIDE_LINKS; i++)
        if (shm->wide[i] == link)
            shm->wide[i] = NULL;
    if (list_empty(&shm->hot) && list_empty(&shm->cold)) {
        loop_remove_poller(shm->transport.host->loop, &shm->poller);
        loop_stop_timer(shm->transport.host->loop, &shm->recheck);
    }
}
