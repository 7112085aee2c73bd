#include "link/shm/traffic.h"

#include "link/shm/polling.h"

#include <sys/mman.h>

enum {

    BATCH_BYTES = RING_SIZE,
    BULK = 1024,          /* a frame that counts toward a wide ring */
    BULK_IDLE_TICKS = 16, /* before a wide ring may be taken from a link */
};

/* A full socket holds wake-ups enough, and a broken one is noticed by reading it. */
static void wake(struct ring_link *ring, unsigned reasons)
{
    if (sleep_flag_must_wake(ring->their_sleep_flag, reasons))
        send(shm_link_of(&ring->link)->socket.fd, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

/* ---- Sending ---- */

/* Gives back the pages past the narrow part, which needs the reader to be done with them. */
static bool narrow(struct shm_link *link)
{
    struct ring_writer *writer = &link->ring.writer;
    if (atomic_load_explicit(writer->reported, memory_order_acquire) != writer->position)
        return false;
    madvise(writer->bytes + SHM_NARROW, RING_SIZE - SHM_NARROW, MADV_REMOVE);
    writer->size = SHM_NARROW;
    writer->limit = writer->position;
    link->ring.link.frame_limit = SHM_NARROW_FRAME;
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
        link->ring.writer.size = RING_SIZE;
        link->ring.link.frame_limit = SHM_WIDE_FRAME;
        return;
    }
}

static __attribute__((noinline)) void *reserve_slowly(struct shm_link *link, size_t length)
{
    if (link->state != SHM_RUNNING)
        return NULL;
    /* Unless it was cold, a lap has ended. If that was of long frames, or the reader lags, more
     * room is worth having. */
    if (link->cold) {
        shm_heat(link); /* an answer is likely */
    } else if (length >= BULK || !ring_has_room(&link->ring.writer, length)) {
        link->last_bulk = transport_of(link)->ticks;
        if (!link->wide)
            try_to_widen(link);
    }
    uint64_t before = link->ring.writer.position;
    void *room = ring_reserve(&link->ring.writer, length);
    if (room)
        return room;
    if (link->ring.writer.position != before && sleep_flag_is_set(link->ring.their_sleep_flag))
        wake(&link->ring, SLEEP_FOR_DATA);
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
                           const void *body, size_t body_length)
{
    uint8_t *frame = shm_reserve(link, head_length + body_length, LINK_MAY_HOLD);
    if (!frame)
        return LINK_REFUSED;
    streaming_copy(&shm_link_of(link)->copy, frame + head_length, body, body_length);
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
            ring_link_mark(ring, ring_after(reader, length));
            ring->link.events->frame(&ring->link, frame, length);
        } else if (length != RING_WRAP) {
            fail_scribbled(shm_link_of(&ring->link));
            return 1;
        }
        reader->position = ring_after(reader, length);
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
    uint64_t end = link->ring.reader.position + 2 * RING_SIZE;
    while (link->state == SHM_RUNNING && link->ring.reader.position < end &&
           receive(&link->ring, RING_BATCH))
        continue;
}

/* ---- Start and end ---- */

/* True if a peer that has gone had taken every frame. */
static bool all_taken(const struct shm_link *link)
{
    const struct shm_mark *marks = link->area->marks;
    uint64_t mark = atomic_load(&marks[link->ring.taken == &marks[0].taken].taken);
    struct ring_reader theirs = {.bytes = link->ring.writer.bytes,
                                 .position = mark / RING_LINE * RING_LINE};
    if (ring_peek(&theirs) == RING_WRAP)
        theirs.position = ring_after(&theirs, RING_WRAP);
    return theirs.position == link->ring.writer.position ||
           atomic_load(link->ring.writer.reported) == link->ring.writer.position;
}

void shm_traffic_start(struct shm_link *link, bool is_server)
{
    struct shm_area *area = link->area;
    struct shm_side *ours = &area->sides[is_server], *theirs = &area->sides[!is_server];
    link->ring.writer = (struct ring_writer){
        .bytes = area->rings[is_server], .size = SHM_NARROW, .reported = &theirs->reported};
    link->ring.reader =
        (struct ring_reader){.bytes = area->rings[!is_server], .reported = &ours->reported};
    link->our_sleep_flag = &ours->sleep_flag;
    link->ring.their_sleep_flag = &theirs->sleep_flag;
    link->ring.taken = &area->marks[is_server].taken;
    link->ring.link.our_hang_up = &ours->hang_up;
    link->ring.link.their_hang_up = &theirs->hang_up;
    link->ring.receive = receive;
    link->ring.wake = wake;
    link->ring.link.is_ring = true;
    link->state = SHM_RUNNING;
    shm_heat(link);
}

void shm_traffic_stop(struct shm_link *link)
{
    struct shm_transport *shm = transport_of(link);
    link->state = SHM_DEAD;
    link->ring.writer.limit = 0;
    shm_polling_stop(link);
    for (unsigned i = 0; i < SHM_WIDE_LINKS; i++)
        if (shm->wide[i] == link)
            shm->wide[i] = NULL;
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
