#include "core/accumulate.h"

#include "core/access_ways.h"
#include "core/backlog.h"
#include "core/reduce.h"

enum {
    HEAD = 40,
    REPLY_HEAD = 18,
    FRAME_MAX = 8000,
    FETCH_MAX = 704, /* so that the answer fits every link's frame */
};

static bool needs_operands(unsigned reduction)
{
    return reduction != WEFT_REDUCE_READ;
}

static bool needs_compares(unsigned reduction)
{
    return reduction >= WEFT_REDUCE_SWAP_EQ;
}

static size_t width_of(const struct op *op)
{
    return weft_accumulate_width(op->accumulate.type, op->accumulate.reduction);
}

/* ---- The initiator ---- */

static bool send_part(struct peer *peer, struct op *op)
{
    bool compares = needs_compares(op->accumulate.reduction);
    size_t most = (min_size(peer->link->frame_limit, FRAME_MAX) - HEAD) / (compares ? 2 : 1);
    if (op->accumulate.old)
        most = min_size(most, FETCH_MAX);
    size_t length = min_size(op->length, most - most % REDUCE_WIDTH_MAX);
    size_t sent = op->accumulate.operands ? length : 0;

    uint8_t frame[FRAME_MAX];
    uint8_t *at = write_u8(write_u8(frame, FRAME_ACCUMULATE), op->accumulate.type);
    at = write_u8(write_u8(at, op->accumulate.reduction), op->accumulate.old != NULL);
    at = write_u64(write_u64(write_u32(at, (uint32_t)length), op->id), op->tag);
    at = write_u64(write_u64(at, op->accumulate.offset), op->length);
    at = write_bytes(at, op->accumulate.operands, sent);
    if (!backlog_emit(peer, frame, write_bytes(at, op->accumulate.compares, compares ? length : 0)))
        return false;

    if (sent)
        op->accumulate.operands += length;
    if (compares)
        op->accumulate.compares += length;
    op->accumulate.offset += length;
    op->length -= length;
    op->parts++;
    peer->accesses += !(op->flags & OP_STARTED);
    op->flags |= OP_STARTED;
    peer->requests++;
    peer->bytes_sent += sent;
    peer->writes_sent++;
    peer->unconfirmed = true;
    return true;
}

bool accumulate_start(struct peer *peer, struct op *op, const struct remote *remote)
{
    /* Wider elements are not atomic between processes. */
    size_t width = width_of(op);
    if (remote && remote->link.mapped && remote->access & WEFT_ACCESS_ATOMIC && !op->id &&
        width <= 8 && op->accumulate.offset % width == 0 &&
        range_fits(op->accumulate.offset, op->length, remote->link.length)) {
        reduce_apply((uint8_t *)remote->link.mapped + op->accumulate.offset,
                     op->accumulate.operands, op->accumulate.compares, op->accumulate.old,
                     op->length / width, op->accumulate.type, op->accumulate.reduction);
        op_end(op, mapped_outcome(peer, remote));
        return true;
    }
    if (peer->requests >= REQUEST_LIMIT || peer->link_full || !backlog_identify(peer, op) ||
        !send_part(peer, op))
        return false;
    if (op->length)
        return true;
    backlog_await(peer, op, OP_AWAITING);
    /* The next one might need no frame, and would overtake this. */
    if (remote && remote->access & WEFT_ACCESS_ATOMIC) {
        op->flags |= OP_EXCLUSIVE;
        peer->fenced = true;
    }
    return true;
}

void accumulate_answered(struct peer *peer, struct op *op, weft_status status, struct reader *frame)
{
    if (status != WEFT_OK && op->result == WEFT_OK) {
        op->result = (int16_t)status;
        op->length = 0;
        backlog_await(peer, op, OP_AWAITING);
    }
    if (op->result == WEFT_OK && op->accumulate.old) {
        if (frame->remaining > op->cursor.left) {
            peer_protocol_error(peer, "more old elements than were asked for");
            return;
        }
        cursor_write(&op->cursor, frame->at, frame->remaining);
        peer->bytes_received += frame->remaining;
    }
    peer->requests--;
    if (--op->parts || op->length)
        return;
    peer->fenced &= !(op->flags & OP_EXCLUSIVE);
    bool lacking = op->result == WEFT_OK && op->cursor.left;
    op_end(op, lacking ? WEFT_ERR_PROTOCOL : op->result);
}

static const char *problem_of(const weft_accumulation *what)
{
    size_t width = weft_accumulate_width(what->type, what->reduction);
    if (!width)
        return "the reduction is not defined for this type";
    if (what->count > PTRDIFF_MAX / width)
        return "no array has that many elements";
    if (what->count && ((needs_operands(what->reduction) && !what->operands) ||
                        (needs_compares(what->reduction) && !what->compares)))
        return "the operands or the values to compare are NULL";
    return NULL;
}

weft_status weft_accumulate(weft_endpoint *endpoint, weft_key key, uint64_t offset,
                            const weft_accumulation *accumulation, weft_op *op)
{
    if (!endpoint || !accumulation || !op_is_free(op))
        return op_invalid(op, "the endpoint, the accumulation or the operation is NULL");
    const char *problem = problem_of(accumulation);
    if (problem)
        return op_invalid(op, problem);
    struct endpoint *owner = endpoint_enter(endpoint);
    struct op *inner = op_begin(op, owner->worker, owner, OP_ACCUMULATE);
    inner->tag = key;
    inner->parts = 0;
    inner->accumulate.offset = offset;
    inner->accumulate.type = (uint8_t)accumulation->type;
    inner->accumulate.reduction = (uint8_t)accumulation->reduction;
    inner->accumulate.operands =
        needs_operands(accumulation->reduction) ? accumulation->operands : NULL;
    inner->accumulate.compares = accumulation->compares;
    inner->accumulate.old = accumulation->old;
    inner->length = accumulation->count * width_of(inner);
    inner->cursor = cursor_of(accumulation->old, accumulation->old ? inner->length : 0);
    return endpoint_leave(owner, backlog_submit(inner));
}

/* ---- The target ---- */

static weft_status check(const weft_region *region, unsigned rights, uint64_t offset,
                         uint64_t extent, weft_type type)
{
    if (!region || !range_fits(offset, extent, region->length) ||
        (!(region->access & WEFT_ACCESS_ATOMIC) && (region->access & rights) != rights) ||
        ((uintptr_t)region->base + offset) % reduce_alignment(type))
        return WEFT_ERR_ACCESS;
    return region->device_atomics ? WEFT_ERR_UNSUPPORTED : WEFT_OK;
}

/* Each frame names all that is left of the array, so one that does not fit changes nothing. */
void accumulate_on_frame(struct peer *peer, struct reader *frame)
{
    weft_type type = read_u8(frame);
    weft_reduction reduction = read_u8(frame);
    bool fetches = read_u8(frame);
    size_t length = read_u32(frame), width = weft_accumulate_width(type, reduction);
    uint64_t id = read_u64(frame);
    weft_key key = read_u64(frame);
    uint64_t offset = read_u64(frame), extent = read_u64(frame);
    const uint8_t *operands = read_bytes(frame, needs_operands(reduction) ? length : 0);
    const uint8_t *compares = read_bytes(frame, needs_compares(reduction) ? length : 0);
    if (frame->overrun || !width || length % width || length > extent ||
        length > (fetches ? FETCH_MAX : FRAME_MAX)) {
        peer_protocol_error(peer, "a bad accumulate");
        return;
    }
    peer->writes_served++;
    unsigned rights = (needs_operands(reduction) ? WEFT_ACCESS_WRITE : 0) |
                      (fetches || !needs_operands(reduction) ? WEFT_ACCESS_READ : 0);
    const weft_region *region = map_find(&peer->worker->regions_by_key, key);
    weft_status status = check(region, rights, offset, extent, type);
    uint8_t reply[REPLY_HEAD + FETCH_MAX];
    uint8_t *old = write_u64(write_u64(write_status(write_u8(reply, FRAME_REPLY), status), id), 0);
    if (status == WEFT_OK && length)
        reduce_apply(region->base + offset, operands, compares, fetches ? old : NULL,
                     length / width, type, reduction);
    backlog_answer(peer, reply, old + (status == WEFT_OK && fetches ? length : 0));
}
