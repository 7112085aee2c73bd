/* The sending side of tagged messages. */
#include "core/tagged.h"

#include "core/backlog.h"
#include "core/credit.h"
#include "core/region.h"

enum { SEND_FLAGS = WEFT_WITH_DATA | WEFT_SYNCHRONOUS | WEFT_DELIVERED };

static inline uint8_t *write_head(uint8_t *at, enum frame_type type, unsigned flags,
                                  unsigned channel, uint64_t length, uint64_t tag, uint64_t data)
{
    at = write_u64(at, type | (flags & WEFT_WITH_DATA) << 8 | channel << 16 | length << 32);
    return write_u64(write_u64(at, tag), data);
}

/* If the buffer lies in a region that peers may read, the offer says where, and the receiver's
 * device can take it from there. */
static uint8_t *expose(struct peer *peer, struct op *op, uint8_t *at)
{
    struct link *link = peer->link;
    if (!link->class->access || op->cursor.count || op->length <= link->class->eager_limit)
        return at;
    weft_region *region = region_holding(peer->worker, op->cursor.at, op->length);
    size_t length =
        region && region->access & WEFT_ACCESS_READ ? region_share(region, peer, at + 8) : 0;
    if (!length)
        return at;
    return write_u64(at, (uint64_t)(op->cursor.at - region->base)) + length;
}

static bool start_offer(struct peer *peer, struct op *op)
{
    if (!backlog_identify(peer, op))
        return false;
    uint8_t head[TAGGED_HEAD + 24 + LINK_DESCRIPTOR_MAX];
    uint8_t *at = write_head(head, FRAME_OFFER, op->flags, op->channel, 0, op->tag, op->data);
    at = write_u64(write_u64(at, op->length), op->id);
    uint8_t *end = expose(peer, op, at);
    if (!backlog_send(peer, op, head, end, 0))
        return false;
    if (end != at)
        op->state = OP_ON_DEVICE;
    credit_spend(peer, 0);
    return true;
}

bool tagged_start(struct peer *peer, struct op *op)
{
    size_t length = op->length;
    if (op->id || length > peer->eager_limit || op->flags & WEFT_SYNCHRONOUS)
        return start_offer(peer, op);
    uint8_t head[TAGGED_HEAD];
    uint8_t *end =
        write_head(head, FRAME_TAGGED, op->flags, op->channel, length, op->tag, op->data);
    if (!backlog_send(peer, op, head, end, length))
        return false;
    credit_spend(peer, length);
    return true;
}

void tagged_withdraw(struct peer *peer, struct op *op)
{
    uint8_t frame[16];
    peer->withdrawn++;
    backlog_control(peer, frame, write_u64(write_u8(frame, FRAME_WITHDRAW), op->id));
}

void tagged_on_fetch(struct peer *peer, struct reader *frame)
{
    struct op *op = ids_find(&peer->ids, read_u64(frame));
    uint64_t receive_id = read_u64(frame), length = read_u64(frame);
    if (frame->overrun ||
        (op && (op->kind != OP_SEND || op->state == OP_QUEUED || length > op->length))) {
        peer_protocol_error(peer, "a fetch that fits no offer");
    } else if (!op) {
        if (length)
            backlog_reply(peer, receive_id, WEFT_ERR_CANCELED, 0);
    } else if (!length) {
        peer->bytes_sent += receive_id; /* what the receiver's device has read */
        op_end(op, WEFT_OK);
        backlog_resume(peer);
    } else {
        list_remove(&op->node);
        ids_remove(&peer->ids, op->id);
        op->id = 0;
        op->kind = OP_TRANSFER;
        op->length = length;
        op->transfer.peer_id = receive_id;
        op->transfer.region = NULL;
        backlog_transfer(peer, op);
    }
}

static __attribute__((noinline)) weft_status send_queued(weft_endpoint *endpoint, uint64_t tag,
                                                         const struct cursor *cursor, size_t length,
                                                         const weft_send_options *options,
                                                         weft_op *outer)
{
    if (!outer)
        return options->flags & (WEFT_SYNCHRONOUS | WEFT_DELIVERED)
                   ? api_error(WEFT_ERR_INVALID,
                               "a send that waits for its peer needs an operation")
                   : backlog_not_now(endpoint, length);
    struct op *op = op_begin(outer, endpoint->worker, endpoint, OP_SEND);
    cursor_copy(&op->cursor, cursor);
    op->length = length;
    op->tag = tag;
    op->flags = (uint8_t)options->flags;
    op->channel = (uint8_t)options->channel;
    op->data = options->flags & WEFT_WITH_DATA ? options->data : 0;
    return backlog_submit(op);
}

static __attribute__((noinline)) void gather(uint8_t *to, uint8_t *first, size_t first_length,
                                             const struct iovec *others, size_t length)
{
    cursor_read(&(struct cursor){first, first_length, others, SIZE_MAX}, to, length);
}

static inline __attribute__((always_inline)) weft_status
send_message(weft_endpoint *endpoint, uint64_t tag, struct cursor cursor, size_t length,
             const weft_send_options *options, weft_op *op)
{
    struct peer *peer = endpoint->peer;
    uint8_t *frame;
    if (likely(backlog_is_direct(peer, TAGGED_HEAD, length, op) &&
               (length <= peer->eager_limit || !op) && !(options->flags & ~WEFT_WITH_DATA) &&
               (frame = backlog_reserve(peer, TAGGED_HEAD + length, op)))) {
        frame = write_head(frame, FRAME_TAGGED, options->flags, options->channel, length, tag,
                           options->flags ? options->data : 0);
        if (unlikely(cursor.count))
            gather(frame, cursor.at, cursor.left, cursor.next, length);
        else
            copy_bytes(frame, cursor.at, length);
        weft_status status = backlog_commit(peer, TAGGED_HEAD + length, op);
        if (likely(status != WEFT_ERR_AGAIN))
            credit_spend(peer, length);
        return status;
    }
    struct cursor copy; /* so that the short way keeps it in registers */
    cursor_copy(&copy, &cursor);
    return send_queued(endpoint, tag, &copy, length, options, op);
}

static const weft_send_options plain;

weft_status weft_send(weft_endpoint *endpoint, uint64_t tag, const void *buffer, size_t length,
                      weft_op *op)
{
    if (unlikely(!endpoint || (op && !op_is_free(op))))
        return op_invalid(op, "the endpoint is NULL");
    if (unlikely((!buffer && length) || length > PTRDIFF_MAX))
        return op_invalid(op, "the buffer is NULL, or its length is impossible");
    weft_worker *worker = endpoint->worker;
    worker_enter(worker);
    weft_status status = send_message(endpoint, tag, cursor_of(buffer, length), length, &plain, op);
    worker_leave(worker);
    return status;
}

weft_status weft_sendv(weft_endpoint *endpoint, uint64_t tag, const struct iovec *pieces,
                       size_t count, const weft_send_options *options, weft_op *op)
{
    struct cursor cursor;
    size_t length;
    if (!options)
        options = &plain;
    if (unlikely(!endpoint || (op && !op_is_free(op))))
        return op_invalid(op, "the endpoint is NULL");
    if (unlikely(!cursor_open(&cursor, pieces, count, &length)))
        return op_invalid(op, "a buffer is NULL, or its length is impossible");
    if (unlikely(options->flags & ~SEND_FLAGS || options->channel >= WEFT_CHANNELS))
        return op_invalid(op, "a send has a flag that it cannot take, or a channel past 255");
    weft_worker *worker = endpoint->worker;
    worker_enter(worker);
    weft_status status = send_message(endpoint, tag, cursor, length, options, op);
    worker_leave(worker);
    return status;
}
