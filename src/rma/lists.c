#include "rma/lists.h"

#include "connection/transmit.h"
#include "memory/view.h"
#include "rma/parts.h"

/* Returns NULL, having failed the peer, if memory ran out. */
static struct op *part_new(struct connection *conn, const struct op *op, size_t length, size_t room)
{
    struct op *part = op_new(conn->worker, conn->endpoint, op->list.reads ? OP_GET : OP_PUT, room);
    if (!part) {
        connection_no_memory(conn);
        return NULL;
    }
    part->flags = OP_PART;
    part->sequence = op->sequence;
    part->length = length;
    part->part_of = op->id;
    return part;
}

static void count_part(struct connection *conn, struct op *op, struct blocks rest, size_t length)
{
    op->rest = rest;
    op->list.open++;
    op->list.has_ops = true;
    parts_started(conn, op, length);
}

/* Returns WEFT_PENDING once the device has all, or else why it did not take the next. */
static weft_status start_on_device(struct connection *conn, struct op *op,
                                   const struct remote *remote)
{
    weft_status status = WEFT_PENDING;
    while (op->length && status == WEFT_PENDING) {
        struct blocks rest = op->rest;
        weft_block block = blocks_take(&rest, op->length);
        struct op *part = part_new(conn, op, block.length, 0);
        if (!part)
            return WEFT_ERR_AGAIN;
        part->cursor = cursor_of(block.buffer, block.length);
        status = device_access(conn, part,
                               &(struct link_access){.verb = op->list.reads ? LINK_GET : LINK_PUT,
                                                     .remote = &remote->link,
                                                     .offset = block.offset,
                                                     .more = block.length < op->length});
        if (status == WEFT_PENDING)
            count_part(conn, op, rest, block.length);
        else
            op_end(part, WEFT_OK);
    }
    return status;
}

/* Each frame has the extent of the whole list, so that the owner refuses all or none. */
static bool send_frame(struct connection *conn, struct op *op)
{
    if (conn->queue.requests >= REQUEST_LIMIT || conn->queue.link_full)
        return false;
    struct blocks rest = op->rest, each = rest;
    size_t length = min_size(op->length, SLICE_MAX);
    size_t count = blocks_skip(&rest, &length, LIST_ENTRIES);
    struct op *part = part_new(conn, op, length, count * sizeof(struct iovec));
    if (!part)
        return false;
    bool reads = op->list.reads, identified = transmit_identify(conn, part);
    struct iovec *pieces = (struct iovec *)op_room(part);
    part->cursor = (struct cursor){.next = pieces, .count = count};

    uint8_t head[LIST_HEAD + LIST_ENTRIES * LIST_ENTRY];
    uint8_t *at = write_u64(head, (reads ? FRAME_GET_LIST : FRAME_PUT_LIST) | count << 16);
    at = write_u64(write_u64(write_u64(at, part->id), op->tag), op->list.extent);
    for (size_t i = 0, left = length; i < count; left -= pieces[i++].iov_len) {
        weft_block block = blocks_take(&each, left);
        pieces[i] = (struct iovec){block.buffer, block.length};
        at = write_u32(write_u64(at, block.offset), (uint32_t)block.length);
    }
    if (!identified || !transmit_op(conn, part, head, at, reads ? 0 : length)) {
        op_end(part, WEFT_OK);
        return false;
    }
    conn->queue.requests++;
    conn->queue.unordered += reads;
    conn->counters.bytes_sent += reads ? 0 : length;
    count_part(conn, op, rest, length);
    return true;
}

bool lists_start(struct connection *conn, struct op *op, const struct remote *remote)
{
    if (!transmit_identify(conn, op))
        return false;
    weft_status status =
        remote && op->length ? start_on_device(conn, op, remote) : WEFT_ERR_UNSUPPORTED;
    if (status == WEFT_ERR_AGAIN || (status != WEFT_PENDING && !send_frame(conn, op)))
        return false;
    if (!op->length)
        parts_stop(conn, op, WEFT_OK);
    return true;
}
