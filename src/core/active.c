#include "core/active.h"

#include "core/backlog.h"
#include "core/credit.h"
#include "core/receive.h"
#include "core/unhandled.h"

#include <stdlib.h>

/* ---- Sending ---- */

static inline uint8_t *write_head(uint8_t *at, enum frame_type type, unsigned id,
                                  size_t header_length, size_t length)
{
    return write_u64(write_u64(at, type | id << 8 | header_length << 16), length);
}

bool active_announce(struct peer *peer, struct op *op)
{
    if (!backlog_identify(peer, op))
        return false;
    size_t header_length = op->out.header_length;
    uint8_t head[ACTIVE_HEAD + 8 + WEFT_AM_HEADER_MAX];
    uint8_t *at = write_head(head, FRAME_ANNOUNCE, (unsigned)op->tag, header_length, op->length);
    if (!backlog_send(peer, op, head,
                      write_bytes(write_u64(at, op->id), op->out.header, header_length), 0))
        return false;
    peer->announced = op;
    peer->put_off = false;
    peer->messages_sent++;
    peer->offered++;
    peer->bytes_sent += header_length;
    return true;
}

bool active_start(struct peer *peer, struct op *op)
{
    size_t header_length = op->out.header_length, length = op->length;
    if (length > peer->active_limit)
        return active_announce(peer, op);
    uint8_t head[ACTIVE_HEAD + WEFT_AM_HEADER_MAX];
    uint8_t *at = write_head(head, FRAME_ACTIVE, (unsigned)op->tag, header_length, length);
    if (!backlog_send(peer, op, head, write_bytes(at, op->out.header, header_length), length))
        return false;
    credit_spend(peer, header_length + length);
    return true;
}

static inline uint8_t *reserve(struct peer *peer, size_t length, weft_op *op)
{
    return backlog_is_direct(peer, ACTIVE_HEAD, length, op)
               ? backlog_reserve(peer, ACTIVE_HEAD + length, op)
               : NULL;
}

static inline weft_status commit(struct peer *peer, size_t length, weft_op *op)
{
    weft_status status = backlog_commit(peer, ACTIVE_HEAD + length, op);
    if (likely(status != WEFT_ERR_AGAIN))
        credit_spend(peer, length);
    return status;
}

static weft_status submit(struct op *op, unsigned id, const void *header, size_t header_length,
                          const void *payload, size_t length, void *packed)
{
    op->tag = id;
    op->cursor = cursor_of(payload, length);
    op->length = length;
    op->out.asked = 0;
    op->out.header = header;
    op->out.header_length = header_length;
    op->out.packed = packed;
    return backlog_submit(op);
}

static __attribute__((noinline)) weft_status send_queued(struct endpoint *to, unsigned id,
                                                         const void *header, size_t header_length,
                                                         const void *payload, size_t length,
                                                         weft_op *outer)
{
    if (outer)
        return submit(op_begin(outer, to->worker, to, OP_ACTIVE), id, header, header_length,
                      payload, length, NULL);
    weft_status status;
    struct op *op = backlog_adopt(to, OP_ACTIVE, header_length + length, &status);
    if (!op)
        return status;
    uint8_t *copy = op_room(op);
    write_bytes(write_bytes(copy, header, header_length), payload, length);
    return submit(op, id, copy, header_length, copy + header_length, length, NULL);
}

static inline const char *target_problem(const weft_endpoint *endpoint, unsigned id, weft_op *op)
{
    if (unlikely(!endpoint || (op && !op_is_free(op))))
        return "the endpoint is NULL";
    return unlikely(id >= WEFT_AM_HANDLERS) ? "the handler id is past 255" : NULL;
}

weft_status weft_am_send(weft_endpoint *endpoint, unsigned id, const void *header,
                         size_t header_length, const void *payload, size_t length, weft_op *op)
{
    const char *problem = target_problem(endpoint, id, op);
    if (unlikely(problem))
        return op_invalid(op, problem);
    if (unlikely(header_length > WEFT_AM_HEADER_MAX))
        return op_invalid(op, "the header is longer than WEFT_AM_HEADER_MAX (512 bytes)");
    if (unlikely((!header && header_length) || (!payload && length) || length > ACTIVE_PAYLOAD_MAX))
        return op_invalid(op, "a buffer is NULL, or its length is impossible");

    struct endpoint *to = endpoint_enter(endpoint);
    uint8_t *frame = reserve(to->peer, header_length + length, op);
    if (unlikely(!frame))
        return endpoint_leave(to, send_queued(to, id, header, header_length, payload, length, op));
    frame = write_head(frame, FRAME_ACTIVE, id, header_length, length);
    write_bytes(write_bytes(frame, header, header_length), payload, length);
    return endpoint_leave(to, commit(to->peer, header_length + length, op));
}

weft_status weft_am_pack(weft_endpoint *endpoint, unsigned id, size_t capacity,
                         size_t (*pack)(void *context, void *buffer, size_t capacity),
                         void *context, weft_op *op)
{
    const char *problem = target_problem(endpoint, id, op);
    if (problem)
        return op_invalid(op, problem);
    if (!pack || capacity > WEFT_AM_PACK_MAX)
        return op_invalid(op, "`pack` is NULL, or the capacity is past WEFT_AM_PACK_MAX (65536)");

    struct endpoint *to = endpoint_enter(endpoint);
    weft_status status;
    uint8_t *frame = reserve(to->peer, capacity, op);
    if (frame) {
        size_t length = min_size(pack(context, frame + ACTIVE_HEAD, capacity), capacity);
        write_head(frame, FRAME_ACTIVE, id, 0, length);
        return endpoint_leave(to, commit(to->peer, length, op));
    }
    void *packed = op ? malloc(capacity + 1) : NULL;
    if (op && !packed)
        return endpoint_leave(to, op_answer(op, cause_no_memory(last_error())));
    struct op *queued = op ? op_begin(op, to->worker, to, OP_ACTIVE)
                           : backlog_adopt(to, OP_ACTIVE, capacity, &status);
    if (queued) {
        void *payload = op ? packed : op_room(queued);
        size_t length = min_size(pack(context, payload, capacity), capacity);
        status = submit(queued, id, NULL, 0, payload, length, packed);
    }
    return endpoint_leave(to, status);
}

/* ---- Receiving ---- */

weft_status weft_am_set_handler(weft_worker *worker, unsigned id, const weft_am_handler *handler)
{
    if (!worker || (handler && !handler->handle))
        return api_null(worker ? "the handler's `handle`" : "the worker");
    if (id >= WEFT_AM_HANDLERS)
        return api_error(WEFT_ERR_INVALID, "handler id %u is past 255", id);
    worker_enter(worker);
    if (!worker->handlers)
        worker->handlers = calloc(WEFT_AM_HANDLERS, sizeof *worker->handlers);
    weft_status status = worker->handlers ? WEFT_OK : cause_no_memory(last_error());
    if (worker->handlers)
        worker->handlers[id] = handler ? *handler : (weft_am_handler){0};
    unhandled_review(worker);
    worker_leave(worker);
    return status;
}

static inline const weft_am_handler *handler_for(const weft_worker *worker, uint64_t id)
{
    return likely(worker->handlers && worker->handlers[id].handle) ? &worker->handlers[id] : NULL;
}

static __attribute__((cold)) void fail_unhandled(struct peer *peer, uint64_t id)
{
    endpoint_fail(peer->endpoint, WEFT_ERR_PROTOCOL, "no handler is set for active message %u",
                  (unsigned)id);
}

const weft_am_handler *active_find_handler(struct peer *peer, uint64_t id, const void *frame,
                                           size_t length)
{
    const weft_am_handler *handler = handler_for(peer->worker, id);
    if (unlikely(!handler) && !unhandled_wait(peer, frame, length))
        fail_unhandled(peer, id);
    return handler;
}

/* Returns a copy with the header and, if `with_payload`, room for the payload. */
static struct message *copy_head(const weft_message *from, bool with_payload)
{
    size_t room = with_payload ? from->envelope.length : 0;
    struct message *message =
        message_new(&from->envelope, MESSAGE_ACTIVE, sizeof *message, room + from->header_length);
    if (!message)
        return NULL;
    message->outer.payload = message_bytes(message);
    message->outer.header = message_bytes(message) + room;
    message->outer.header_length = from->header_length;
    copy_bytes(message_bytes(message) + room, from->header, from->header_length);
    return message;
}

weft_message *weft_am_keep(const weft_message *message)
{
    if (!message)
        return NULL;
    struct message *kept = message_of(message);
    if (kept->kind == MESSAGE_ACTIVE) {
        kept->kind = MESSAGE_KEPT_IN_HANDLER;
        return &kept->outer;
    }
    kept = copy_head(message, true);
    if (!kept) {
        cause_no_memory(last_error());
        return NULL;
    }
    copy_bytes(message_bytes(kept), message->payload,
               message->payload ? message->envelope.length : 0);
    kept->kind = MESSAGE_KEPT;
    message_keep(kept);
    return &kept->outer;
}

bool active_place(struct peer *peer, const weft_am_handler *handler, const weft_message *head,
                  void **buffer, struct placement *placed)
{
    weft_am_handler before = *handler; /* `place` may change it */
    size_t length = head->envelope.length;
    *buffer = before.place ? before.place(before.context, head) : NULL;
    *placed = (struct placement){*buffer ? before.abandon : NULL, before.context};
    if (*buffer || length <= WEFT_AM_UNPLACED_MAX)
        return true;
    endpoint_fail(peer->endpoint, WEFT_ERR_LIMIT,
                  "an active message of %zu bytes is past WEFT_AM_UNPLACED_MAX (1 GiB), so its "
                  "handler must place it",
                  length);
    return false;
}

void active_finish(struct peer *peer, struct message *message, struct placement placed,
                   weft_status status)
{
    uint64_t id = message->outer.envelope.tag;
    const weft_am_handler *handler = status == WEFT_OK ? handler_for(peer->worker, id) : NULL;
    if (status == WEFT_OK && !handler) {
        peer->dropped = true;
        fail_unhandled(peer, id);
    }
    if (handler)
        handler->handle(handler->context, &message->outer);
    else if (placed.abandon)
        placed.abandon(placed.context, (void *)message->outer.payload);

    if (message->kind == MESSAGE_KEPT_IN_HANDLER) {
        message->kind = MESSAGE_KEPT;
        message_keep(message);
    } else {
        message_free(message);
    }
}

static void assembled(struct peer *peer, weft_status status)
{
    active_finish(peer, peer->sink->message, peer->sink->placed, status);
}

static __attribute__((noinline)) void assemble(struct peer *peer, const weft_am_handler *handler,
                                               const weft_message *head, const void *start,
                                               size_t start_length)
{
    peer->dropped = true; /* until it has a place */
    if (!sink_borrow(peer))
        return;
    struct sink *sink = peer->sink;
    size_t length = head->envelope.length;
    void *buffer;
    active_place(peer, handler, head, &buffer, &sink->placed);
    struct message *message = copy_head(head, !buffer);
    if (!message) {
        if (sink->placed.abandon)
            sink->placed.abandon(sink->placed.context, buffer);
        sink_return(peer);
        peer_no_memory(peer);
        return;
    }
    peer->dropped = false;
    if (buffer) {
        message->outer.payload = buffer;
        message->outer.envelope.flags = WEFT_PLACED;
    }
    sink->message = message;
    sink->own = cursor_of(message->outer.payload, length);
    struct reader frame = reader_of(start, start_length);
    sink_open(peer, &sink->own, length, &frame, assembled);
}

void active_on_frame(struct peer *peer, const void *bytes, size_t length)
{
    struct reader reader = reader_of(bytes, length), *frame = &reader;
    struct message message;
    weft_message *outer = &message.outer;
    message.kind = MESSAGE_BORROWED;
    if (unlikely(length < ACTIVE_HEAD)) {
        peer_protocol_error(peer, "an active message that is cut short or too long");
        return;
    }
    read_u8(frame);
    active_read_head(peer, frame, outer);
    outer->header = read_bytes(frame, outer->header_length);
    if (unlikely(frame->overrun || outer->header_length > WEFT_AM_HEADER_MAX ||
                 outer->envelope.length > ACTIVE_MAX ||
                 frame->remaining > outer->envelope.length)) {
        peer_protocol_error(peer, "an active message that is cut short or too long");
        return;
    }
    const weft_am_handler *handler = active_find_handler(peer, outer->envelope.tag, bytes, length);
    if (!handler || !credit_charge(peer, outer->header_length + outer->envelope.length))
        return;

    bool whole = frame->remaining == outer->envelope.length;
    outer->payload = whole ? frame->at : NULL;
    if (likely(whole))
        handler->handle(handler->context, outer);
    else
        assemble(peer, handler, outer, frame->at, frame->remaining);
}
