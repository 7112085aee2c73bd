#include "core/announcement.h"

#include "core/active.h"
#include "core/backlog.h"
#include "core/credit.h"
#include "core/offer.h"

#define TICK (50 * MILLISECOND)
enum {
    QUIET_TICKS = 4,    /* before the program counts as waiting for this message */
    STOPPED_TICKS = 20, /* before a sender that has stopped no longer holds up the others */
};

/* The header follows it. */
struct announcement {
    struct offer offer;
    struct peer *peer;
    struct list node; /* while it waits */
    struct placement placed;
    bool put_off;
};

static struct announcement *waiting_at(struct list *node)
{
    return container_of(node, struct announcement, node);
}

static struct message *finish(struct peer *peer, struct placement *placed)
{
    struct announcement *announcement = peer->announcement;
    struct announcements *all = &peer->worker->announcements;
    peer->announcement = NULL;
    list_remove(&announcement->node);
    if (all->oversize == peer)
        all->oversize = NULL;
    if (list_empty(&all->waiting)) {
        loop_stop_timer(&peer->worker->loop, &all->tick);
        task_cancel(&all->review);
    }
    announcements_review(peer->worker);
    *placed = announcement->placed;
    return &announcement->offer.message;
}

void announcement_arrived(struct peer *peer)
{
    struct placement placed;
    struct message *message = finish(peer, &placed);
    active_finish(peer, message, placed, WEFT_OK);
}

void announcement_abandon(struct peer *peer)
{
    struct placement placed;
    struct message *message = finish(peer, &placed);
    active_finish(peer, message, placed, WEFT_ERR_CANCELED);
}

void announcement_drop(struct peer *peer)
{
    if (!peer->announcement)
        return;
    offer_unlink(peer, &peer->announcement->offer);
    announcement_abandon(peer);
}

/* Only the program can make room now, so the sender's flushes must not wait for that. */
static void put_off(struct peer *peer)
{
    struct announcement *announcement = peer->announcement;
    if (announcement->put_off)
        return;
    announcement->put_off = true;
    offer_fetch(peer, &announcement->offer, 0);
}

/* May take the one place past the budget. */
static bool find_room(struct peer *peer, size_t length)
{
    struct announcements *all = &peer->worker->announcements;
    if (credit_has_room(peer->worker, length))
        return true;
    if (credit_is_hoarded(peer->endpoint)) {
        put_off(peer);
        return false;
    }
    if (length <= CREDIT_BASE)
        return true;
    if (all->oversize)
        return false;
    all->oversize = peer;
    all->oversize_progress = peer->progress;
    all->oversize_ticks = 0;
    return true;
}

/* Returns true if it no longer waits. */
static bool try_to_fetch(struct announcement *announcement)
{
    struct peer *peer = announcement->peer;
    struct message *message = &announcement->offer.message;
    size_t length = message->outer.envelope.length;
    bool placed = message->outer.envelope.flags & WEFT_PLACED;
    if (peer->state != PEER_READY || peer->worker->closing || backlog_must_wait(peer) ||
        (peer->lookahead && peer->quiet_ticks < QUIET_TICKS) ||
        !find_room(peer, placed ? 0 : length))
        return false;
    list_remove(&announcement->node);
    if (!placed && !message_add_buffer(message, length)) {
        peer_no_memory(peer);
        return true;
    }
    if (!placed)
        message->outer.payload = message->buffer;
    offer_fetch_all(peer, &announcement->offer);
    if (!length)
        announcement_arrived(peer);
    return true;
}

static void review(struct task *task)
{
    struct announcements *all = container_of(task, struct announcements, review);
    struct list rest;
    list_init(&rest);
    list_splice(&rest, &all->waiting);
    for (struct list *node; (node = list_pop(&rest));) {
        list_append(&all->waiting, node);
        try_to_fetch(waiting_at(node));
    }
    weft_worker *worker = container_of(all, weft_worker, announcements);
    if (!list_empty(&all->waiting) && !all->tick.deadline)
        loop_start_timer(&worker->loop, &all->tick, TICK);
}

static void tick(struct timer *timer)
{
    struct announcements *all = container_of(timer, struct announcements, tick);
    bool hopeful = all->oversize != NULL;
    for (struct list *at = all->waiting.next; at != &all->waiting; at = at->next) {
        struct peer *peer = waiting_at(at)->peer;
        hopeful |= peer->quiet_ticks < QUIET_TICKS;
        peer->quiet_ticks += peer->quiet_ticks < QUIET_TICKS;
    }
    if (all->oversize && all->oversize->progress != all->oversize_progress) {
        all->oversize_progress = all->oversize->progress;
        all->oversize_ticks = 0;
    } else if (++all->oversize_ticks >= STOPPED_TICKS) {
        all->oversize = NULL;
    }
    /* Otherwise only the program can change anything, by releasing what it keeps. */
    if (hopeful)
        review(&all->review);
}

void announcements_init(weft_worker *worker)
{
    list_init(&worker->announcements.waiting);
    worker->announcements.review.run = review;
    worker->announcements.tick.fire = tick;
}

void announcement_on_frame(struct peer *peer, struct reader *frame)
{
    struct reader whole = reader_of(frame->at - 1, frame->remaining + 1);
    struct message head = {.kind = MESSAGE_BORROWED};
    weft_message *outer = &head.outer;
    active_read_head(peer, frame, outer);
    uint64_t id = read_u64(frame);
    outer->header = read_bytes(frame, outer->header_length);
    if (frame->overrun || outer->header_length > WEFT_AM_HEADER_MAX ||
        outer->envelope.length > ACTIVE_PAYLOAD_MAX || peer->announcement) {
        peer_protocol_error(peer, "an active message that is cut short or too long");
        return;
    }
    const weft_am_handler *handler =
        active_find_handler(peer, outer->envelope.tag, whole.at, whole.remaining);
    struct offer *offer = handler ? offer_new(peer, &outer->envelope, MESSAGE_ACTIVE, id,
                                              sizeof(struct announcement), outer->header_length)
                                  : NULL;
    if (!offer)
        return;
    struct announcement *announcement = container_of(offer, struct announcement, offer);
    peer->announcement = announcement;
    announcement->peer = peer;
    peer->messages_received++;
    peer->bytes_received += outer->header_length;
    weft_message *kept = &offer->message.outer;
    kept->header = announcement + 1;
    kept->header_length = outer->header_length;
    copy_bytes(announcement + 1, outer->header, outer->header_length);

    void *buffer = NULL;
    bool is_long = outer->envelope.length > LINK_FRAME_MIN;
    if (is_long && !active_place(peer, handler, outer, &buffer, &announcement->placed))
        return;
    kept->payload = buffer;
    kept->envelope.flags = buffer ? WEFT_PLACED : 0;
    if (try_to_fetch(announcement))
        return;
    list_append(&peer->worker->announcements.waiting, &announcement->node);
    announcements_review(peer->worker);
}
