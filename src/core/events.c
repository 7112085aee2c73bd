#include "core/events.h"

#include "core/access.h"
#include "core/admit.h"
#include "core/backlog.h"
#include "core/connector.h"
#include "core/receive.h"
#include "core/remote.h"
#include "core/unhandled.h"

static void on_reached(struct link *link)
{
    if (link->role == LINK_OF_ATTEMPT)
        ((struct attempt *)link->owner)->state = ATTEMPT_REACHED;
}

static void on_connected(struct link *link)
{
    if (link->role == LINK_OF_ATTEMPT)
        attempt_connected(link->owner);
}

/* Callbacks run between frames, so that one which posts a receive is in time for the next. */
static void run_callbacks(weft_worker *worker)
{
    if (!list_empty(&worker->ended))
        op_run_callbacks(worker);
}

static void on_frame(struct link *link, const void *bytes, size_t length)
{
    if (likely(link->role == LINK_OF_PEER)) {
        struct peer *peer = link->owner;
        receive_frame(peer, bytes, length);
        run_callbacks(peer->worker);
    } else if (link->role == LINK_OF_WAITING_PEER) {
        unhandled_keep(link->owner, false, bytes, length);
    } else if (link->role == LINK_OF_ATTEMPT) {
        attempt_frame(link->owner, bytes, length);
    } else if (link->role == LINK_OF_STRANGER) {
        admit_frame(link->owner, bytes, length);
    }
}

static void *on_place(struct link *link, size_t *room)
{
    return link->role == LINK_OF_PEER ? receive_place(link->owner, room) : NULL;
}

static void on_body(struct link *link, const void *bytes, size_t length)
{
    if (link->role == LINK_OF_PEER) {
        struct peer *peer = link->owner;
        receive_body(peer, bytes, length);
        run_callbacks(peer->worker);
    } else if (link->role == LINK_OF_WAITING_PEER) {
        unhandled_keep(link->owner, true, bytes, length);
    }
}

static bool has_peer(const struct link *link)
{
    return link->role == LINK_OF_PEER || link->role == LINK_OF_WAITING_PEER;
}

static void on_writable(struct link *link)
{
    if (has_peer(link))
        backlog_writable(link->owner);
}

static void on_accessed(struct link *link, void *token, weft_status status, uint64_t old)
{
    if (has_peer(link))
        access_done_natively(link->owner, token, status, old);
}

static void on_failed(struct link *link, const struct cause *cause)
{
    if (link->role == LINK_OF_PEER) {
        struct peer *peer = link->owner;
        peer->link_failed = true;
        /* A client may give up at any time before it has our welcome. */
        if (!peer->heard)
            peer_finish(peer, "the peer left during the greeting");
        else if (link->their_hang_up && remote_has_hung_up(peer)) /* with no room for a BYE */
            endpoint_fail(peer->endpoint, WEFT_ERR_CLOSED, "closed by the peer");
        else
            endpoint_fail(peer->endpoint,
                          cause->status == WEFT_ERR_AGAIN ? WEFT_ERR_PEER_LOST : cause->status,
                          "%s", cause->text);
    } else if (link->role == LINK_OF_WAITING_PEER) {
        unhandled_failed(link->owner, cause);
    } else if (link->role == LINK_OF_ATTEMPT) {
        attempt_failed(link->owner, cause);
    } else if (link->role == LINK_OF_STRANGER) {
        admit_failed(link->owner, cause);
    }
}

const struct link_events core_link_events = {
    .accepted = admit_link,
    .reached = on_reached,
    .connected = on_connected,
    .frame = on_frame,
    .place = on_place,
    .body = on_body,
    .writable = on_writable,
    .accessed = on_accessed,
    .failed = on_failed,
};

static void on_frame_while_closing(struct link *link, const void *bytes, size_t length)
{
    if (link->role == LINK_OF_PEER)
        receive_while_closing(link->owner, bytes, length);
    else
        on_frame(link, bytes, length);
}

static void on_body_while_closing(struct link *link, const void *bytes, size_t length)
{
    if (link->role == LINK_OF_PEER && ((struct peer *)link->owner)->sink->finish)
        on_body(link, bytes, length);
}

const struct link_events closing_link_events = {
    .accepted = admit_link,
    .reached = on_reached,
    .connected = on_connected,
    .frame = on_frame_while_closing,
    .place = on_place,
    .body = on_body_while_closing,
    .writable = on_writable,
    .accessed = on_accessed,
    .failed = on_failed,
};
