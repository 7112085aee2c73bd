#include "rma/target.h"

#include "connection/body.h"
#include "connection/neighbor.h"
#include "connection/queue.h"
#include "connection/sweep.h"
#include "connection/transmit.h"
#include "memory/atomic.h"
#include "rma/remote.h"

#include <stdlib.h>

/* A put that is coming in, in its body's scratch. */
struct __attribute__((may_alias)) put {
    uint64_t id, offset, length, data;
    uint8_t flags;
};
_Static_assert(sizeof(struct put) <= sizeof blank_body.scratch, "a put outgrew struct body");

static void answer(struct connection *conn, uint64_t id, weft_status status, uint64_t value)
{
    if (id)
        transmit_reply(conn, id, status, value);
    else if (!conn->delivery.their_fault && status != WEFT_ERR_CANCELED)
        conn->delivery.their_fault = (int16_t)status;
    if (!id)
        neighbor_count_served(conn);
}

void target_notify(struct connection *conn, const struct view *view, uint64_t offset,
                   uint64_t length, uint64_t data, bool read)
{
    weft_envelope envelope = {
        conn->handle, view->terms.key, data, length, WEFT_WITH_DATA | (read ? WEFT_READ : 0), 0};
    /* The blocks of a list may overlap, so its length says nothing. */
    if (view->terms.on_put && offset <= view->length)
        view->terms.on_put(view->terms.context, &envelope, offset);
}

void target_on_notify(struct connection *conn, struct reader *frame)
{
    bool read = read_u8(frame);
    weft_key key = read_u64(frame);
    uint64_t offset = read_u64(frame), length = read_u64(frame);
    struct view *view = view_resolve(conn, key, 0, 0, read ? WEFT_ACCESS_READ : WEFT_ACCESS_WRITE);
    if (view)
        target_notify(conn, view, offset, length, read_u64(frame), read);
}

static void put_finished(struct connection *conn, weft_status status)
{
    struct body *body = conn->body;
    struct put *put = (struct put *)body->scratch;
    struct view *view =
        body->guard && !guard_is_withdrawn(body->guard) ? view_of(body->guard) : NULL;
    body->guard = NULL;
    /* One that our close cuts off is still being sent, and can take no reply: the BYE tells. */
    if (status == WEFT_OK || !conn->worker->closing)
        answer(conn, put->id, view ? status : WEFT_ERR_ACCESS, 0);
    if (!view || status != WEFT_OK)
        return;
    conn->counters.bytes_received += put->length;
    if (put->flags & WEFT_WITH_DATA)
        target_notify(conn, view, put->offset, put->length, put->data, false);
}

void target_on_put(struct connection *conn, struct reader *frame)
{
    struct body *body = conn->body;
    struct put *put = (struct put *)body->scratch;
    put->flags = read_u8(frame);
    read_bytes(frame, 6);
    put->id = read_u64(frame);
    weft_key key = read_u64(frame);
    uint64_t offset = put->offset = read_u64(frame);
    uint64_t length = put->length = read_u64(frame);
    put->data = read_u64(frame);
    if (!rma_start(conn))
        return;
    struct view *view = view_resolve(conn, key, offset, length, WEFT_ACCESS_WRITE);
    body->guard = view ? &view->guard : NULL;
    body->own = view && length ? cursor_of(view->base + offset, length) : (struct cursor){0};
    body_open(conn, &body->own, length, frame, put_finished);
}

/* Returns an operation that answers a get, with `room`; or NULL, having replied. */
static struct op *answer_new(struct connection *conn, uint64_t id, struct view *view, size_t length,
                             size_t room)
{
    struct op *op = view && length ? op_new(conn->worker, conn->endpoint, OP_ANSWER, room) : NULL;
    if (!op) {
        transmit_reply(conn, id,
                       !view    ? WEFT_ERR_ACCESS
                       : length ? WEFT_ERR_NO_MEMORY
                                : WEFT_OK,
                       0);
        return NULL;
    }
    op->length = length;
    op->sequence = conn->queue.sequence++;
    op->out.get_id = id;
    op->out.guard = &view->guard;
    return op;
}

void target_on_get(struct connection *conn, struct reader *frame)
{
    uint64_t id = read_u64(frame);
    weft_key key = read_u64(frame);
    uint64_t offset = read_u64(frame), length = read_u64(frame);
    if (!rma_start(conn))
        return;
    struct view *view = view_resolve(conn, key, offset, length, WEFT_ACCESS_READ);
    struct op *op = answer_new(conn, id, view, length, 0);
    if (op) {
        op->cursor = cursor_of(view->base + offset, length);
        queue_transfer(conn, op, length);
    }
}

/* One frame of a list. */
struct list_part {
    uint64_t id;
    struct view *view; /* NULL if it is refused */
    size_t count, length;
    struct iovec pieces[LIST_ENTRIES];
};

/* Returns false, having failed the peer, if it cannot be read. */
static bool read_list(struct connection *conn, struct reader *frame, unsigned right,
                      struct list_part *part)
{
    read_u8(frame);
    part->count = read_u16(frame);
    part->length = 0;
    read_u32(frame);
    part->id = read_u64(frame);
    weft_key key = read_u64(frame);
    uint64_t extent = read_u64(frame);
    if (!rma_start(conn))
        return false;
    part->view = view_resolve(conn, key, 0, extent, right);
    bool sound = part->count <= LIST_ENTRIES;
    for (size_t i = 0; sound && i < part->count; i++) {
        uint64_t offset = read_u64(frame), length = read_u32(frame);
        sound = !frame->overrun && length && range_fits(offset, length, extent);
        part->pieces[i] =
            (struct iovec){sound && part->view ? part->view->base + offset : NULL, length};
        part->length += length;
    }
    if (!sound)
        connection_protocol_error(conn, "a bad list");
    return sound;
}

void target_on_put_list(struct connection *conn, struct reader *frame)
{
    struct list_part part;
    if (!read_list(conn, frame, WEFT_ACCESS_WRITE, &part))
        return;
    struct rma_state *rma = conn->rma;
    if (!rma->pieces && !(rma->pieces = malloc(sizeof part.pieces))) {
        connection_no_memory(conn);
        return;
    }
    memcpy(rma->pieces, part.pieces, part.count * sizeof *part.pieces);
    struct body *body = conn->body;
    *(struct put *)body->scratch = (struct put){.id = part.id, .length = part.length};
    body->guard = part.view ? &part.view->guard : NULL;
    body->own = (struct cursor){.next = rma->pieces, .count = part.view ? part.count : 0};
    body_open(conn, &body->own, part.length, frame, put_finished);
}

void target_on_get_list(struct connection *conn, struct reader *frame)
{
    struct list_part part;
    if (!read_list(conn, frame, WEFT_ACCESS_READ, &part))
        return;
    size_t size = part.count * sizeof *part.pieces;
    struct op *op = answer_new(conn, part.id, part.view, part.length, size);
    if (op) {
        op->cursor =
            (struct cursor){.next = memcpy(op_room(op), part.pieces, size), .count = part.count};
        queue_transfer(conn, op, part.length);
    }
}

void target_on_atomic(struct connection *conn, struct reader *frame)
{
    unsigned kind = read_u8(frame), width = read_u8(frame);
    uint64_t id = read_u64(frame);
    weft_key key = read_u64(frame);
    uint64_t offset = read_u64(frame), operand = read_u64(frame), compare = read_u64(frame);
    if (kind > WEFT_ATOMIC_COMPARE_SWAP || (width != 4 && width != 8)) {
        connection_protocol_error(conn, "a bad atomic");
        return;
    }
    struct view *view = view_resolve(conn, key, offset, width, WEFT_ACCESS_ATOMIC);
    weft_status status = !view || (uintptr_t)(view->base + offset) % width ? WEFT_ERR_ACCESS
                         : view->terms.device_atomics                      ? WEFT_ERR_UNSUPPORTED
                         : guard_enter(&view->guard)                       ? WEFT_OK
                                                                           : WEFT_ERR_ACCESS;
    uint64_t old = 0;
    if (status == WEFT_OK) {
        old = atomic_apply(view->base + offset, width, kind, operand, compare);
        guard_leave(&view->guard);
    }
    answer(conn, id, status, old);
}

void target_on_attach(struct connection *conn, struct reader *frame)
{
    weft_key key = read_u64(frame);
    if (conn->rma && conn->rma->granted.count > REMOTE_LIMIT) {
        connection_protocol_error(conn, "too many attached regions");
        return;
    }
    if (!rma_start(conn))
        return;
    struct view *view = view_find(conn, key);
    weft_status status = !view                                     ? WEFT_ERR_ACCESS
                         : map_put(&conn->rma->granted, key, view) ? WEFT_OK
                                                                   : WEFT_ERR_NO_MEMORY;
    uint8_t reply[16 + LINK_DESCRIPTOR_MAX];
    uint8_t *at = write_status(write_u8(reply, FRAME_ATTACHED), status);
    if (status == WEFT_OK) {
        /* A device checks the offset of an atomic, which is right only if the base is aligned. */
        bool aligned = (uintptr_t)view->base % 8 == 0;
        at = write_u8(at, (uint8_t)(view->terms.access & (aligned ? ~0 : ~WEFT_ACCESS_ATOMIC)));
        at = write_u64(write_u8(at, view->terms.device_atomics), view->length);
        at += view_share(view, conn, at);
    }
    transmit_answer(conn, reply, at);
}

static bool reads(const struct op *op, uint64_t guard)
{
    return op->kind == OP_ANSWER && (uintptr_t)op->out.guard == guard;
}

void target_forget_view(struct view *view)
{
    struct list *accessors = &view->worker->regions->accessors;
    weft_key key = view->terms.key;
    for (struct list *at = accessors->next; at != accessors; at = at->next) {
        struct connection *conn = container_of(at, struct rma_state, node)->conn;
        if (conn->body->guard == &view->guard) {
            conn->body->guard = NULL;
            body_discard(conn->body);
        }
        /* The peer may have attached a newer region with this key. */
        if (map_find(&conn->rma->granted, key) == view) {
            map_remove(&conn->rma->granted, key);
            transmit_number(conn, FRAME_DETACH, key);
        }
        if (conn->queue.answers) {
            sweep_transfers(conn, reads, (uintptr_t)&view->guard, WEFT_ERR_ACCESS);
            queue_pump(conn);
        }
    }
}
