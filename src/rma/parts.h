/* A put or get that is done in parts, as an OP_LIST. It stays at the head of the accesses until its
 * last part has started, and ends with that which ends last. Parts name it by its id, so those of
 * one that was canceled find nothing. */
#ifndef WEFT_RMA_PARTS_H
#define WEFT_RMA_PARTS_H

#include "connection/connection.h"

/* What the owner is told after the last byte. */
struct notice {
    weft_key key;
    uint64_t offset, length, data;
    bool read;
};

/* False while so many notifications wait for room that no more may be promised. */
static inline bool notify_may(const struct connection *conn)
{
    return conn->queue.notifications < 1 << 14;
}

void notify(struct connection *conn, struct notice notice);

static inline struct notice notice_of(const struct op *op)
{
    return (struct notice){op->tag, op->list.first, op->list.length, op->data, op->list.reads};
}

/* No region reaches the end of one whose sum overflows. */
static inline uint64_t extent_of(uint64_t offset, size_t length)
{
    return offset + length < offset ? UINT64_MAX : offset + length;
}

static inline bool is_put_or_get(const struct op *op)
{
    return op->kind == OP_PUT || op->kind == OP_GET || op->kind == OP_LIST;
}

/* Makes an OP_LIST of a put or get of which nothing has left. */
void parts_convert(struct op *op);

/* A part has taken the next `length` bytes, or none of a list that has none. */
static inline void parts_started(struct connection *conn, struct op *op, size_t length)
{
    conn->counters.accesses += !(op->flags & OP_STARTED);
    op->flags |= OP_STARTED;
    op->length -= length;
}

static inline bool parts_are_left(const struct op *op)
{
    return op->length || !(op->flags & OP_STARTED);
}

/* No more will start: since none is left, or with the first failure. It may have ended on return.
 */
void parts_stop(struct connection *conn, struct op *op, weft_status status);

/* For the operation that has this id, if it is still open. */
void parts_one_ended(struct connection *conn, uint64_t id, weft_status status);

/* The entry of struct op_class. */
bool parts_abort(struct op *op, weft_status status);

#endif
