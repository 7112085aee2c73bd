/* Reads a long message from a neighbor's buffer, with one copy.
 *
 * A receive asks for the bytes as on any link, since two copies that overlap are faster. If none
 * come for a while, it reads them itself: from the end, so that it needs no agreement with a sender
 * that comes back and sends from the start. If that was most of the message, the next few receives
 * do not ask at all, and twice as many each time that it happens again. A matched offer waits for
 * that in neighbor.pullable. */
#ifndef WEFT_TAGGED_PULL_H
#define WEFT_TAGGED_PULL_H

#include "connection/neighbor.h"
#include "flow/offer.h"

enum {
    PULL_WHERE = 24,     /* buffer:8 seal_at:8 seal:8 */
    PULL_MIN = 16 << 10, /* a shorter message is never offered just for this */
};

/* At the sender: writes where the payload is, and returns the end of that. The seal counts once it
 * is in op->seal. */
uint8_t *pull_offer(struct connection *conn, const struct op *op, uint8_t *at, uint64_t *seal);

/* For a receive that has matched an offer. */
static inline bool pull_is_offered(const struct connection *conn, const struct op *op)
{
    return op->matched.offer->where_length == PULL_WHERE && !op->cursor.count &&
           connection_is_up(conn);
}

static inline bool pull_is_possible(const struct connection *conn, const struct op *op)
{
    return neighbor_is_likely(conn) && pull_is_offered(conn, op);
}

/* True if it is better not to ask for the bytes of the next offer. */
bool pull_is_preferred(struct neighbor *neighbor, size_t length);

/* Notes that we had to take a message over; and that the sender has delivered one itself. */
void pull_note_stall(struct neighbor *neighbor);
void pull_note_delivery(struct neighbor *neighbor);

/* Reads some. Returns WEFT_OK if the receive has all now, WEFT_PENDING if more is to read, or
 * WEFT_ERR_AGAIN if the rest must come from the sender. */
weft_status pull_step(struct connection *conn, struct op *op);

#endif
