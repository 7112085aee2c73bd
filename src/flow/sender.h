/* The sender's side of credit, and of offers. */
#ifndef WEFT_FLOW_SENDER_H
#define WEFT_FLOW_SENDER_H

#include "flow/credit.h"

/* For a message with `length` bytes of payload. */
static inline void credit_spend(struct connection *conn, size_t length)
{
    flow_of(conn)->credit -= (int64_t)(MESSAGE_COST + length);
    conn->counters.messages_sent++;
    conn->counters.bytes_sent += length;
}

/* True if a message may be sent; otherwise counts a stall. */
static inline bool credit_available(struct connection *conn)
{
    if (flow_of(conn)->credit > 0)
        return true;
    conn->counters.credit_stalls += !flow_of(conn)->stalled && conn->counters.messages_sent;
    flow_of(conn)->stalled = true;
    return false;
}

/* True if a message may take the short cut, with a head and `length` more bytes. */
static inline bool credit_allows_short_cut(const struct connection *conn, size_t head,
                                           size_t length, const weft_op *outer)
{
    enum { DIRECT_MAX = 8000 }; /* a longer one may be worth the link's `write` */
    return likely(conn && conn->can_send && flow_of(conn)->credit > 0) &&
           (likely(length <= WEFT_TRY_MAX) ||
            (outer && length <= DIRECT_MAX && head + length <= conn->link->frame_limit));
}

/* For a message without an operation that could not go at once. If trying again would be in vain,
 * since the receiver's budget is full, returns an operation with room for a copy, to be submitted.
 * Otherwise returns NULL and the call's result.
 */
struct op *credit_adopt(struct endpoint *endpoint, enum op_kind kind, size_t length,
                        weft_status *status);

void credit_on_credit(struct connection *conn, struct reader *frame);

void credit_on_full(struct connection *conn, struct reader *frame);

void credit_on_recall(struct connection *conn, struct reader *frame);

/* The other side wants more of an offer, tagged or active; or no more. */
void fetch_on_frame(struct connection *conn, struct reader *frame);
void fetch_on_done(struct connection *conn, struct reader *frame);

#endif
