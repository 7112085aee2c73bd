#include "core/unhandled.h"

#include <stdlib.h>

#define PATIENCE (2 * SECOND)
enum { BYTES_MAX = 4 << 20 };

struct kept {
    struct list node;
    bool is_body;
    size_t length;
    uint8_t bytes[];
};

struct unhandled {
    struct peer *peer;
    struct list node; /* in worker->unhandled */
    struct list kept;
    size_t bytes;
    struct timer timer;
    uint64_t give_up_at;
    struct cause failure; /* of the link, after all that was kept */
};

void unhandled_free(struct peer *peer)
{
    struct unhandled *unhandled = peer->unhandled;
    if (!unhandled)
        return;
    for (struct list *node; (node = list_pop(&unhandled->kept));)
        free(container_of(node, struct kept, node));
    list_remove(&unhandled->node);
    loop_stop_timer(&peer->worker->loop, &unhandled->timer);
    free(unhandled);
    peer->unhandled = NULL;
}

static void replay(struct timer *timer)
{
    struct unhandled *unhandled = container_of(timer, struct unhandled, timer);
    struct peer *peer = unhandled->peer;
    struct link *link = peer->link;
    if (peer->state != PEER_READY)
        return;
    link->role = LINK_OF_PEER;
    while (link->role == LINK_OF_PEER && !list_empty(&unhandled->kept)) {
        struct kept *kept = container_of(unhandled->kept.next, struct kept, node);
        (kept->is_body ? link_events(link)->body : link_events(link)->frame)(link, kept->bytes,
                                                                             kept->length);
        if (link->role == LINK_OF_WAITING_PEER)
            return;
        unhandled->bytes -= sizeof *kept + kept->length;
        free(container_of(list_pop(&unhandled->kept), struct kept, node));
    }
    if (unhandled->failure.status != WEFT_OK)
        link_events(link)->failed(link, &unhandled->failure);
    unhandled_free(peer);
}

void unhandled_end(struct peer *peer)
{
    if (!peer->unhandled)
        return;
    peer->unhandled->give_up_at = 0;
    replay(&peer->unhandled->timer);
}

void unhandled_keep(struct peer *peer, bool is_body, const void *bytes, size_t length)
{
    struct unhandled *unhandled = peer->unhandled;
    struct kept *kept = malloc(sizeof *kept + length);
    if (!kept) {
        peer_no_memory(peer);
        return;
    }
    kept->is_body = is_body;
    kept->length = length;
    copy_bytes(kept->bytes, bytes, length);
    list_append(&unhandled->kept, &kept->node);
    unhandled->bytes += sizeof *kept + length;
    if (unhandled->bytes > BYTES_MAX)
        unhandled_end(peer);
}

bool unhandled_wait(struct peer *peer, const void *frame, size_t length)
{
    struct unhandled *unhandled = peer->unhandled;
    bool first = !unhandled;
    if (first) {
        unhandled = peer->unhandled = calloc(1, sizeof *unhandled);
        if (!unhandled)
            return false;
        unhandled->peer = peer;
        unhandled->timer.fire = replay;
        unhandled->give_up_at = clock_now() + PATIENCE;
        list_init(&unhandled->kept);
        list_append(&peer->worker->unhandled, &unhandled->node);
    }
    if (clock_now() >= unhandled->give_up_at)
        return false;
    timers_start(&peer->worker->loop.timers, &unhandled->timer, unhandled->give_up_at);
    peer->link->role = LINK_OF_WAITING_PEER;
    if (first)
        unhandled_keep(peer, false, frame, length);
    return true;
}

void unhandled_failed(struct peer *peer, const struct cause *cause)
{
    peer->unhandled->failure = *cause;
}

void unhandled_review(weft_worker *worker)
{
    for (struct list *at = worker->unhandled.next; at != &worker->unhandled; at = at->next)
        loop_start_timer(&worker->loop, &container_of(at, struct unhandled, node)->timer, 0);
}
