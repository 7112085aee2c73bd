#include "active/unhandled.h"

#include "active/active.h"
#include "connection/links.h"
#include "flow/flow.h"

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
    struct connection *conn;
    struct list node; /* in active->unhandled */
    struct list kept;
    size_t bytes;
    struct timer timer;
    uint64_t give_up_at;
    struct link_events events; /* the link's, while it waits */
    struct cause failure;      /* of the link, after all that was kept */
};

void unhandled_free(struct connection *conn)
{
    struct unhandled *unhandled = flow_of(conn)->unhandled;
    if (!unhandled)
        return;
    for (struct list *node; (node = list_pop(&unhandled->kept));)
        free(container_of(node, struct kept, node));
    list_remove(&unhandled->node);
    loop_stop_timer(&conn->worker->loop, &unhandled->timer);
    free(unhandled);
    flow_of(conn)->unhandled = NULL;
}

static void replay(struct timer *timer)
{
    struct unhandled *unhandled = container_of(timer, struct unhandled, timer);
    struct connection *conn = unhandled->conn;
    struct link *link = conn->link;
    if (!connection_is_up(conn))
        return;
    const struct link_events *normal = link->events = conn->worker->connections->events;
    while (link->events == normal && !list_empty(&unhandled->kept)) {
        struct kept *kept = container_of(unhandled->kept.next, struct kept, node);
        (kept->is_body ? normal->body : normal->frame)(link, kept->bytes, kept->length);
        if (link->events == &unhandled->events)
            return;
        unhandled->bytes -= sizeof *kept + kept->length;
        free(container_of(list_pop(&unhandled->kept), struct kept, node));
    }
    if (unhandled->failure.status != WEFT_OK)
        link->events->failed(link, &unhandled->failure);
    unhandled_free(conn);
}

void unhandled_end(struct connection *conn)
{
    if (!flow_of(conn)->unhandled)
        return;
    flow_of(conn)->unhandled->give_up_at = 0;
    replay(&flow_of(conn)->unhandled->timer);
}

static void keep(struct connection *conn, bool is_body, const void *bytes, size_t length)
{
    struct unhandled *unhandled = flow_of(conn)->unhandled;
    struct kept *kept = malloc(sizeof *kept + length);
    if (!kept) {
        connection_no_memory(conn);
        return;
    }
    kept->is_body = is_body;
    kept->length = length;
    copy_bytes(kept->bytes, bytes, length);
    list_append(&unhandled->kept, &kept->node);
    unhandled->bytes += sizeof *kept + length;
    if (unhandled->bytes > BYTES_MAX)
        unhandled_end(conn);
}

static void keep_frame(struct link *link, const void *bytes, size_t length)
{
    keep(link->owner, false, bytes, length);
}

static void keep_body(struct link *link, const void *bytes, size_t length)
{
    keep(link->owner, true, bytes, length);
}

static void keep_failure(struct link *link, const struct cause *cause)
{
    flow_of(link->owner)->unhandled->failure = *cause;
}

bool unhandled_wait(struct connection *conn, const void *frame, size_t length)
{
    struct unhandled *unhandled = flow_of(conn)->unhandled;
    bool first = !unhandled;
    if (first) {
        unhandled = flow_of(conn)->unhandled = calloc(1, sizeof *unhandled);
        if (!unhandled)
            return false;
        unhandled->conn = conn;
        unhandled->timer.fire = replay;
        unhandled->give_up_at = clock_now() + PATIENCE;
        unhandled->events = *conn->link->events;
        unhandled->events.frame = keep_frame;
        unhandled->events.place = no_place;
        unhandled->events.body = keep_body;
        unhandled->events.failed = keep_failure;
        list_init(&unhandled->kept);
        list_append(&conn->worker->active->unhandled, &unhandled->node);
    }
    if (clock_now() >= unhandled->give_up_at)
        return false;
    timers_start(&conn->worker->loop.timers, &unhandled->timer, unhandled->give_up_at);
    link_divert(conn->link, &unhandled->events);
    delivery_drop_frame(conn); /* it will be given again */
    if (first)
        keep(conn, false, frame, length);
    return true;
}

void unhandled_review(weft_worker *worker)
{
    for (struct list *at = worker->active->unhandled.next; at != &worker->active->unhandled;
         at = at->next)
        loop_start_timer(&worker->loop, &container_of(at, struct unhandled, node)->timer, 0);
}
