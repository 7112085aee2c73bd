/* Credits bound the memory that a peer's messages can take here.
 *
 * A message costs MESSAGE_COST plus the payload that travels with it, and may be sent while any
 * credit is left. The receiver tops credit up as frames come in, whether or not they were matched;
 * what it must hold for the program shrinks the window that it can afford. Each peer has a small
 * base outside the budget, so a flood from one never stops another. When much is stored, senders
 * are told to send headers only. When it is full they are told so, and park their sends
 * (tagged/parked.h). */
#ifndef WEFT_FLOW_CREDIT_H
#define WEFT_FLOW_CREDIT_H

#include "flow/flow.h"

enum { MESSAGE_COST = 256, CREDIT_BASE = 16 << 10 };

void budget_init(struct budget *budget, const struct flow_hooks *hooks);

/* Gives the endpoint a connection that has no link yet. Returns NULL if memory ran out. */
struct connection *flow_open(struct endpoint *endpoint);

/* As connection_reset(). */
void flow_reset(struct connection *conn);

/* Takes the connection from its endpoint, and frees it. */
void flow_close(struct connection *conn);

/* Sends the first credit on a new connection. */
void credit_start(struct connection *conn);
void credit_stop(struct connection *conn);
void credit_refill(struct connection *conn);

/* Counts `amount` more bytes, or fewer, as stored for an endpoint. */
void credit_store(struct endpoint *endpoint, int64_t amount);

/* The endpoint has gained or lost its peer or its last handle. */
void credit_review(struct endpoint *endpoint);

/* True if so much is stored that payloads should stay at their senders. */
bool credit_is_lean(const weft_worker *worker);

/* True if the program keeps so much, of this sender's and in all, that it must release some. */
bool credit_is_hoarded(const struct endpoint *endpoint);

/* Says, the first time, that senders wait for want of room. */
void credit_log_full(weft_worker *worker);

bool credit_has_room(const weft_worker *worker, size_t length);

/* The receiver's side: true if counting this message is all that it takes. */
static inline bool credit_is_ample(const struct connection *conn, size_t length)
{
    return flow_of(conn)->surplus - (int64_t)(MESSAGE_COST + length) > 0;
}

static inline void credit_count(struct connection *conn, size_t length)
{
    flow_of(conn)->surplus -= (int64_t)(MESSAGE_COST + length);
    conn->counters.messages_received++;
    conn->counters.bytes_received += length;
}

/* Counts a message and tops the credit up. Returns false, having failed the peer, if it had no
 * credit. */
static inline bool credit_charge(struct connection *conn, size_t length)
{
    if (unlikely(allowance_of(conn) <= 0)) {
        connection_protocol_error(conn, "a message without credit");
        return false;
    }
    credit_count(conn, length);
    if (unlikely(flow_of(conn)->surplus <= 0))
        credit_refill(conn);
    return true;
}

void credit_on_return(struct connection *conn, struct reader *frame);

#endif
