#include "core/active.h"

#include "core/backlog.h"
#include "core/credit.h"
#include "core/receive.h"

#include <stdlib.h>

/* No machine has more, and credit arithmetic cannot overflow below it. */
#define PAYLOAD_MAX (UINT64_C(1) << 56)

/* ---- Sending ---- */

static inline uint8_t *write_head(uint8_t *at, unsigned id, size_t header_length, size_t length)
{
    return write_u64(write_u64(at, FRAME_ACTIVE | id << 8 | header_length << 16), length);
}

bool active_start(struct peer *peer, struct op *op)
{
    size_t header_length = op->active.header_length, length = op->length;
    uint8_t head[ACTIVE_HEAD + WEFT_AM_HEADER_MAX];
    uint8_t *at = write_head(head, (unsigned)op->tag, header_length, length);
    if (!backlog_send(peer, op, head, write_bytes(at, op->active.header, header_length), length))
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

static struct op *begin(weft_op *outer, weft_endpoint *endpoint, unsigned id, const void *payload,
                        size_t length)
{
    struct op *op = op_begin(outer, endpoint->worker, endpoint, OP_ACTIVE);
    op->tag = id;
    op->cursor = cursor_of(payload, length);
    op->length = length;
    op->active.header = op->active.packed = NULL;
    op->active.header_length = 0;
    return op;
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
    if (unlikely((!header && header_length) || (!payload && length) || length > PAYLOAD_MAX))
        return op_invalid(op, "a buffer is NULL, or its length is impossible");

    weft_worker *worker = endpoint->worker;
    worker_enter(worker);
    weft_status status;
    uint8_t *frame = reserve(endpoint->peer, header_length + length, op);
    if (likely(frame)) {
        frame = write_head(frame, id, header_length, length);
        write_bytes(write_bytes(frame, header, header_length), payload, length);
        status = commit(endpoint->peer, header_length + length, op);
    } else if (!op) {
        status = backlog_not_now(endpoint, header_length + length);
    } else {
        struct op *queued = begin(op, endpoint, id, payload, length);
        queued->active.header = header;
        queued->active.header_length = header_length;
        status = backlog_submit(queued);
    }
    worker_leave(worker);
    return status;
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

    weft_worker *worker = endpoint->worker;
    worker_enter(worker);
    weft_status status;
    void *packed;
    uint8_t *frame = reserve(endpoint->peer, capacity, op);
    if (frame) {
        size_t length = min_size(pack(context, frame + ACTIVE_HEAD, capacity), capacity);
        write_head(frame, id, 0, length);
        status = commit(endpoint->peer, length, op);
    } else if (!op) {
        status = backlog_not_now(endpoint, capacity);
    } else if ((packed = malloc(capacity + 1))) {
        size_t length = min_size(pack(context, packed, capacity), capacity);
        struct op *queued = begin(op, endpoint, id, packed, length);
        queued->active.packed = packed;
        status = backlog_submit(queued);
    } else {
        status = op_answer(op, cause_no_memory(last_error()));
    }
    worker_leave(worker);
    return status;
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
    worker_leave(worker);
    return status;
}

static inline const weft_am_handler *find_handler(struct peer *peer, uint64_t id)
{
    const weft_am_handler *handlers = peer->worker->handlers;
    if (likely(handlers && handlers[id].handle))
        return &handlers[id];
    endpoint_fail(peer->endpoint, WEFT_ERR_PROTOCOL, "no handler is set for active message %u",
                  (unsigned)id);
    return NULL;
}

/* Returns a copy with the header and, if `with_payload`, room for the payload. */
static struct message *copy_head(const weft_message *from, bool with_payload)
{
    size_t room = with_payload ? from->envelope.length : 0;
    struct message *message =
        message_new(&from->envelope, MESSAGE_ACTIVE, room + from->header_length);
    if (!message)
        return NULL;
    message->outer.payload = message->bytes;
    message->outer.header = message->bytes + room;
    message->outer.header_length = from->header_length;
    copy_bytes(message->bytes + room, from->header, from->header_length);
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
    copy_bytes(kept->bytes, message->payload, message->payload ? message->envelope.length : 0);
    kept->kind = MESSAGE_KEPT;
    list_append(&message->envelope.sender->worker->taken, &kept->node);
    return &kept->outer;
}

static void assembled(struct peer *peer, weft_status status)
{
    struct sink *sink = &peer->sink;
    struct message *message = sink->message;
    const weft_am_handler *handler =
        status == WEFT_OK ? find_handler(peer, message->outer.envelope.tag) : NULL;
    if (handler)
        handler->handle(handler->context, &message->outer);
    else if (sink->placed.abandon)
        sink->placed.abandon(sink->placed.context, (void *)message->outer.payload);

    if (message->kind == MESSAGE_KEPT_IN_HANDLER) {
        message->kind = MESSAGE_KEPT;
        list_append(&peer->worker->taken, &message->node);
    } else {
        message_free(message);
    }
}

static __attribute__((noinline)) void assemble(struct peer *peer, const weft_am_handler *found,
                                               const weft_message *head, const void *start,
                                               size_t start_length)
{
    weft_am_handler handler = *found; /* `place` may change it */
    size_t length = head->envelope.length;
    void *buffer = handler.place ? handler.place(handler.context, head) : NULL;
    if (!buffer && length > WEFT_AM_UNPLACED_MAX) {
        endpoint_fail(peer->endpoint, WEFT_ERR_LIMIT,
                      "an active message of %zu bytes is past WEFT_AM_UNPLACED_MAX (1 GiB), so its "
                      "handler must place it",
                      length);
        return;
    }
    struct message *message = copy_head(head, !buffer);
    if (!message) {
        if (buffer && handler.abandon)
            handler.abandon(handler.context, buffer);
        peer_no_memory(peer);
        return;
    }
    if (buffer) {
        message->outer.payload = buffer;
        message->outer.envelope.flags = WEFT_PLACED;
    }
    struct sink *sink = &peer->sink;
    sink->message = message;
    sink->placed.abandon = buffer ? handler.abandon : NULL;
    sink->placed.context = handler.context;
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
    outer->envelope = (weft_envelope){.sender = peer->endpoint, .tag = read_u8(frame)};
    outer->header_length = read_u16(frame);
    read_u32(frame);
    outer->envelope.length = read_u64(frame);
    outer->header = read_bytes(frame, outer->header_length);
    if (unlikely(frame->overrun || outer->header_length > WEFT_AM_HEADER_MAX ||
                 outer->envelope.length > PAYLOAD_MAX ||
                 frame->remaining > outer->envelope.length)) {
        peer_protocol_error(peer, "an active message that is cut short or too long");
        return;
    }
    const weft_am_handler *handler = find_handler(peer, outer->envelope.tag);
    if (!handler || !credit_charge(peer, outer->header_length + outer->envelope.length))
        return;

    bool whole = frame->remaining == outer->envelope.length;
    outer->payload = whole ? frame->at : NULL;
    if (likely(whole))
        handler->handle(handler->context, outer);
    else
        assemble(peer, handler, outer, frame->at, frame->remaining);
}
