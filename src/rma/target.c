#include "rma/target.h"

#include "connection/body.h"
#include "connection/queue.h"
#include "connection/sweep.h"
#include "connection/transmit.h"
#include "memory/atomic.h"
#include "rma/remote.h"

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
}

static void put_finished(struct connection *conn, weft_status status)
{
    struct body *body = conn->body;
    struct put *put = (struct put *)body->scratch;
    struct view *view =
        body->guard && !guard_is_withdrawn(body->guard) ? view_of(body->guard) : NULL;
    body->guard = NULL;
    answer(conn, put->id, view ? status : WEFT_ERR_ACCESS, 0);
    if (!view || status != WEFT_OK)
        return;
    conn->counters.bytes_received += put->length;
    if (put->flags & WEFT_WITH_DATA && view->terms.on_put) {
        weft_envelope envelope = {conn->handle, view->terms.key, put->data,
                                  put->length,  WEFT_WITH_DATA,  0};
        view->terms.on_put(view->terms.context, &envelope, put->offset);
    }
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

void target_on_get(struct connection *conn, struct reader *frame)
{
    uint64_t id = read_u64(frame);
    weft_key key = read_u64(frame);
    uint64_t offset = read_u64(frame), length = read_u64(frame);
    if (!rma_start(conn))
        return;
    struct view *view = view_resolve(conn, key, offset, length, WEFT_ACCESS_READ);
    if (!view || !length) {
        transmit_reply(conn, id, view ? WEFT_OK : WEFT_ERR_ACCESS, 0);
        return;
    }
    struct op *op = op_new(conn->worker, conn->endpoint, OP_ANSWER, 0);
    if (!op) {
        transmit_reply(conn, id, WEFT_ERR_NO_MEMORY, 0);
        return;
    }
    op->cursor = cursor_of(view->base + offset, length);
    op->length = length;
    op->sequence = conn->queue.sequence++;
    op->out.get_id = id;
    op->out.guard = &view->guard;
    queue_transfer(conn, op, length);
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
