#include "link/shm/traffic.h"

#include "link/shm/bell.h"
#include "link/shm/polling.h"
#include "link/shm/pool.h"

enum {
    BATCH_BYTES = RING_SIZE,
    DRAIN_LAPS = 4, /* that a writer can be ahead: it may wrap, move and wrap again */
};

static void wake(struct ring_link *ring, unsigned reasons)
{
    struct shm_link *link = shm_link_of(&ring->link);
    if (reasons & SLEEP_FOR_DATA && link->their_bell &&
        atomic_load_explicit(ring->their_sleep_flag, memory_order_relaxed) & SLEEP_UNWATCHED)
        shm_bell_ring(link);
    if (sleep_flag_must_wake(ring->their_sleep_flag, reasons))
        shm_say(link, SHM_LOOK);
}

/* ---- Sending ---- */

static __attribute__((noinline)) void *reserve_slowly(struct shm_link *link, size_t length)
{
    struct ring_writer *writer = &link->ring.writer;
    if (link->state != SHM_RUNNING)
        return NULL;
    if (link->heat == SHM_COLD && !link->belled_in)
        shm_heat(link); /* an answer is likely */
    uint64_t before = writer->position;
    if (ring_lap_is_over(writer, length))
        shm_pool_end_lap(link, length);
    void *room = ring_reserve(writer, length);
    if (room)
        return room;
    if (writer->position != before && sleep_flag_is_set(link->ring.their_sleep_flag))
        wake(&link->ring, SLEEP_FOR_DATA);
    link->holding.lagged = true;
    shm_want_room(link, length);
    return NULL;
}

void *shm_reserve(struct link *link, size_t length, enum link_mode mode)
{
    (void)mode;
    const struct ring_writer *writer = &ring_link_of(link)->writer;
    return ring_fits(writer, length) ? ring_at(writer) : reserve_slowly(shm_link_of(link), length);
}

enum link_result shm_commit(struct link *link, size_t length, enum link_mode mode)
{
    (void)mode;
    if (ring_link_commit(ring_link_of(link), length))
        wake(ring_link_of(link), SLEEP_FOR_DATA);

    return LINK_SENT;
}

enum link_result shm_write(struct link *link, const void *head, size_t head_length,
                           const struct iovec *body, size_t count, size_t body_length)
{
    (void)count;
    uint8_t *frame = shm_reserve(link, head_length + body_length, LINK_MAY_HOLD);
    if (!frame)
        return LINK_REFUSED;
    streaming_copy(&shm_link_of(link)->copy, frame + head_length, body->iov_base, body_length);
    memcpy(frame, head, head_length);
    return shm_commit(link, head_length + body_length, LINK_MAY_HOLD);
}

/* ---- Receiving ---- */

static __attribute__((cold)) void fail_scribbled(struct shm_link *link)
{
    shm_fail(link,
             &(struct cause){WEFT_ERR_PROTOCOL, "protocol error: the shared ring is damaged"});
}

static inline void report(struct ring_link *ring)
{
    if (ring_report_is_due(&ring->reader)) {
        ring_report(&ring->reader);
        if (sleep_flag_is_set(ring->their_sleep_flag))
            wake(ring, SLEEP_FOR_ROOM);
    }
}

static unsigned receive(struct ring_link *ring, unsigned most)
{
    struct ring_reader *reader = &ring->reader;
    uint64_t end = reader->position + BATCH_BYTES;
    unsigned count = 0;
    ring->link.sated = false;
    for (uint32_t length; count < most && !ring->link.sated && reader->position < end &&
                          (length = ring_peek(reader));
         count++) {
        const uint8_t *frame = ring_frame(reader, length);
        if (likely(frame)) {
            uint64_t after = reader->position + ring_footprint(length);
            ring_link_mark(ring, after);
            ring->link.events->frame(&ring->link, frame, length);
            reader->position = after;
        } else if (length >= RING_JUMP) {
            end -= reader->position; /* what a jump leaves out does not count */
            ring_follow(reader, length);
            end += reader->position;
        } else {
            fail_scribbled(shm_link_of(&ring->link));
            return 1;
        }
        report(ring);
    }
    report(ring); /* the core may have taken frames itself */
    return count;
}

unsigned shm_serve_link(struct shm_link *link)
{
    unsigned work = receive(&link->ring, RING_BATCH);
    if (link->wanted && ring_has_room(&link->ring.writer, link->wanted)) {
        shm_want_room(link, 0);
        link->ring.link.events->writable(&link->ring.link);
        work++;
    }
    return work;
}

void shm_drain(struct shm_link *link)
{
    /* Bounded, in case the peer only shut its socket and goes on writing. */
    uint64_t end = link->ring.reader.position + DRAIN_LAPS * (uint64_t)RING_SIZE;
    while (link->state == SHM_RUNNING && link->ring.reader.position < end &&
           receive(&link->ring, RING_BATCH))
        continue;
}

/* ---- Start and end ---- */

/* True if a peer that has gone had taken every frame. */
static bool all_taken(const struct shm_link *link)
{
    uint64_t end = ring_frames_end(&link->ring.writer);
    uint64_t reported = atomic_load(&link->theirs->reported);
    return atomic_load(&link->theirs->taken) == end ||
           (reported >= end && reported <= link->ring.writer.position);
}

void shm_traffic_start(struct shm_link *link, bool is_server)
{
    shm_area_ends(link->area, is_server, &link->ring.writer, &link->ring.reader);
    link->ours = &link->area->sides[is_server];
    link->theirs = &link->area->sides[!is_server];
    link->ring.their_sleep_flag = &link->theirs->sleep_flag;
    link->ring.taken = &link->ours->taken;
    link->ring.link.our_hang_up = &link->ours->hang_up;
    link->ring.link.their_hang_up = &link->theirs->hang_up;
    link->ring.receive = receive;
    link->ring.wake = wake;
    link->ring.link.is_ring = true;
    shm_traffic_resume(link);
}

void shm_traffic_resume(struct shm_link *link)
{
    link->state = SHM_RUNNING;
    shm_pool_join(link);
    shm_heat(link);
}

void shm_traffic_stop(struct shm_link *link)
{
    if (link->state == SHM_RUNNING)
        shm_pool_leave(link);
    link->state = SHM_DEAD;
    link->ring.writer.limit = 0;
    shm_polling_stop(link);
}

void shm_fail(struct shm_link *link, const struct cause *cause)
{
    if (link->state == SHM_DEAD)
        return;
    link->ring.link.all_read = link->state == SHM_RUNNING && all_taken(link);
    shm_traffic_stop(link);
    loop_watch(link->ring.link.transport->host->loop, &link->socket, 0);
    link->ring.link.events->failed(&link->ring.link, cause);
}
