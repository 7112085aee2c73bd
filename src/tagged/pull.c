#include "tagged/pull.h"

enum {
    STEP = 1 << 20,
    ASKED_FROM = 4 << 20, /* beside so many bytes, asking in vain costs nothing */
    RUN_MAX = 127,
};

uint8_t *pull_offer(struct connection *conn, const struct op *op, uint8_t *at, uint64_t *seal)
{
    *seal = (conn->worker->connections->neighbors.seals += 2) | 1;
    return write_u64(write_u64(write_u64(at, (uintptr_t)op->cursor.at), (uintptr_t)&op->seal),
                     *seal);
}

bool pull_is_preferred(struct neighbor *neighbor, size_t length)
{
    if (length > ASKED_FROM)
        return false;
    if (!neighbor->pulls_ahead)
        return neighbor_is_absent(neighbor);
    neighbor->pulls_ahead--;
    return true;
}

void pull_note_stall(struct neighbor *neighbor)
{
    if (neighbor->pulls_ahead)
        return;
    neighbor->pulls_ahead = neighbor->pull_run;
    neighbor->pull_run = (uint8_t)min_size(2U * neighbor->pull_run + 1, RUN_MAX);
}

void pull_note_delivery(struct neighbor *neighbor)
{
    neighbor->pull_run /= 4;
}

weft_status pull_step(struct connection *conn, struct op *op)
{
    struct offer *offer = op->matched.offer;
    struct reader where = reader_of(offer + 1, PULL_WHERE);
    uint64_t buffer = read_u64(&where), seal_at = read_u64(&where), seal = read_u64(&where);
    size_t begun = offer->arrived + (conn->body->offer == offer ? slice_length(conn->body) : 0);
    size_t sent = offer->message.buffer
                      ? 0
                      : begun - (conn->body->offer == offer ? conn->body->remaining : 0);
    size_t end = op->length - op->pulled;
    size_t length = min_size(end - min_size(sent, end), STEP);
    if (length && (!neighbor_is_usable(conn) ||
                   !neighbor_read_at(conn->neighbor, op->cursor.at + end - length,
                                     buffer + end - length, length, seal_at, seal))) {
        offer->where_length = 0;
        return WEFT_ERR_AGAIN;
    }
    op->pulled += length;
    conn->progress++;
    if (end - length > sent)
        return WEFT_PENDING;
    conn->counters.bytes_received += op->length - min_size(begun, op->length);
    return WEFT_OK;
}
