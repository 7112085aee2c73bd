/* The way past the queue, for a frame that is all there is to an operation. */
#ifndef WEFT_CONNECTION_SHORT_CUT_H
#define WEFT_CONNECTION_SHORT_CUT_H

#include "connection/connection.h"
#include "link/ring_link.h"

/* Returns room for it in the link, or NULL. With an `outer` the link may gather it. */
static inline uint8_t *short_cut_reserve(struct connection *conn, size_t length,
                                         const weft_op *outer)
{
    struct link *link = conn->link;
    if (likely(link->is_ring) && ring_fits(&ring_link_of(link)->writer, length))
        return ring_at(&ring_link_of(link)->writer);
    if (tell_of_withdrawals(conn->worker))
        return NULL;
    return link->ops->reserve(link, length, outer ? LINK_MAY_HOLD : LINK_NOW);
}

static inline weft_status short_cut_sent(struct connection *conn, weft_op *outer)
{
    conn->delivery.sent++;
    if (outer)
        outer->status = WEFT_OK;
    return WEFT_OK;
}

/* Returns WEFT_OK. */
weft_status short_cut_wake(struct ring_link *ring);
weft_status short_cut_commit_by_call(struct connection *conn, size_t length, weft_op *outer);

static inline weft_status short_cut_commit_ring(struct connection *conn, struct ring_link *ring,
                                                size_t length, weft_op *outer)
{
    bool must_wake = ring_link_commit(ring, length);
    short_cut_sent(conn, outer);
    return must_wake ? short_cut_wake(ring) : WEFT_OK;
}

/* Returns what the caller should: WEFT_OK, WEFT_PENDING, or WEFT_ERR_AGAIN if it did not go. */
static inline weft_status short_cut_commit(struct connection *conn, size_t length, weft_op *outer)
{
    return likely(conn->link->is_ring)
               ? short_cut_commit_ring(conn, ring_link_of(conn->link), length, outer)
               : short_cut_commit_by_call(conn, length, outer);
}

#endif
