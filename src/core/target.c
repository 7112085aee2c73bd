#include "core/target.h"

#include "core/atomic.h"
#include "core/backlog.h"
#include "core/receive.h"
#include "core/remote.h"

static void answer(struct peer *peer, uint64_t id, weft_status status, uint64_t value)
{
    if (id)
        backlog_reply(peer, id, status, value);
    else if (!peer->their_fault && status != WEFT_ERR_CANCELED)
        peer->their_fault = (int16_t)status;
}

weft_status target_take_fault(struct peer *peer)
{
    weft_status fault = peer->their_fault;
    peer->their_fault = WEFT_OK;
    return fault;
}

static void put_finished(struct peer *peer, weft_status status)
{
    struct sink *sink = peer->sink;
    weft_region *region = sink->region;
    sink->region = NULL;
    peer->writes_served += !sink->put.id && (status == WEFT_OK || !peer->worker->closing);
    answer(peer, sink->put.id, region ? status : WEFT_ERR_ACCESS, 0);
    if (!region || status != WEFT_OK)
        return;
    peer->bytes_received += sink->put.length;
    if (sink->put.flags & WEFT_WITH_DATA && region->on_put) {
        weft_envelope put = {peer->endpoint->handle, region->key,    sink->put.data,
                             sink->put.length,       WEFT_WITH_DATA, 0};
        region->on_put(region->context, &put, sink->put.offset);
    }
}

void target_on_put(struct peer *peer, struct reader *frame)
{
    struct sink *sink = peer->sink;
    sink->put.flags = read_u8(frame);
    read_bytes(frame, 6);
    sink->put.id = read_u64(frame);
    weft_key key = read_u64(frame);
    uint64_t offset = sink->put.offset = read_u64(frame);
    uint64_t length = sink->put.length = read_u64(frame);
    sink->put.data = read_u64(frame);
    if (frame->overrun) {
        peer_protocol_error(peer, "a short put");
        return;
    }
    if (!peer_use_regions(peer))
        return;
    weft_region *region = region_resolve(peer->worker, key, offset, length, WEFT_ACCESS_WRITE);
    sink->region = region;
    sink->own = region && length ? cursor_of(region->base + offset, length) : (struct cursor){0};
    sink_open(peer, &sink->own, length, frame, put_finished);
}

void target_on_get(struct peer *peer, struct reader *frame)
{
    uint64_t id = read_u64(frame);
    weft_key key = read_u64(frame);
    uint64_t offset = read_u64(frame), length = read_u64(frame);
    if (frame->overrun) {
        peer_protocol_error(peer, "a short get");
        return;
    }
    if (!peer_use_regions(peer))
        return;
    weft_region *region = region_resolve(peer->worker, key, offset, length, WEFT_ACCESS_READ);
    if (!region || !length) {
        backlog_reply(peer, id, region ? WEFT_OK : WEFT_ERR_ACCESS, 0);
        return;
    }
    struct op *op = op_new(peer->endpoint, OP_ANSWER, 0);
    if (!op) {
        backlog_reply(peer, id, WEFT_ERR_NO_MEMORY, 0);
        return;
    }
    op->cursor = cursor_of(region->base + offset, length);
    op->length = length;
    op->sequence = peer->sequence++;
    op->out.get_id = id;
    op->out.region = region;
    backlog_transfer(peer, op, length);
}

void target_on_atomic(struct peer *peer, struct reader *frame)
{
    unsigned kind = read_u8(frame), width = read_u8(frame);
    uint64_t id = read_u64(frame);
    weft_key key = read_u64(frame);
    uint64_t offset = read_u64(frame), operand = read_u64(frame), compare = read_u64(frame);
    if (frame->overrun || kind > WEFT_ATOMIC_COMPARE_SWAP || (width != 4 && width != 8)) {
        peer_protocol_error(peer, "a bad atomic");
        return;
    }
    peer->writes_served += !id;
    weft_region *region = region_resolve(peer->worker, key, offset, width, WEFT_ACCESS_ATOMIC);
    if (!region || (uintptr_t)(region->base + offset) % width)
        answer(peer, id, WEFT_ERR_ACCESS, 0);
    else if (region->device_atomics)
        answer(peer, id, WEFT_ERR_UNSUPPORTED, 0);
    else
        answer(peer, id, WEFT_OK,
               atomic_apply(region->base + offset, width, kind, operand, compare));
}

void target_on_flush(struct peer *peer, struct reader *frame)
{
    bool report = read_u8(frame);
    uint64_t id = read_u64(frame);
    if (frame->overrun)
        peer_protocol_error(peer, "a short flush");
    else
        backlog_reply(peer, id, report ? target_take_fault(peer) : WEFT_OK, 0);
}

void target_on_attach(struct peer *peer, struct reader *frame)
{
    weft_key key = read_u64(frame);
    if (frame->overrun || peer->regions->granted.count > REMOTE_LIMIT) {
        peer_protocol_error(peer, "a short attach, or too many");
        return;
    }
    if (!peer_use_regions(peer))
        return;
    weft_region *region = map_find(&peer->worker->regions_by_key, key);
    weft_status status = !region                                         ? WEFT_ERR_ACCESS
                         : map_put(&peer->regions->granted, key, region) ? WEFT_OK
                                                                         : WEFT_ERR_NO_MEMORY;
    uint8_t reply[16 + LINK_DESCRIPTOR_MAX];
    uint8_t *at = write_status(write_u8(reply, FRAME_ATTACHED), status);
    if (status == WEFT_OK) {
        /* A device checks the offset of an atomic, which is right only if the base is aligned. */
        bool aligned = (uintptr_t)region->base % 8 == 0;
        at = write_u8(at, (uint8_t)(region->access & (aligned ? ~0 : ~WEFT_ACCESS_ATOMIC)));
        at = write_u64(write_u8(at, region->device_atomics), region->length);
        at += region_share(region, peer, at);
    }
    backlog_answer(peer, reply, at);
}

static bool reads(const struct op *op, uint64_t region)
{
    return op->kind == OP_ANSWER && (uintptr_t)op->out.region == region;
}

void target_forget_region(weft_region *region)
{
    struct list *accessors = &region->worker->accessors;
    for (struct list *at = accessors->next; at != accessors; at = at->next) {
        struct peer *peer = container_of(at, struct peer_regions, node)->peer;
        if (peer->sink->region == region) {
            peer->sink->region = NULL;
            sink_discard(peer->sink);
        }
        if (peer->answers) {
            backlog_sweep_transfers(peer, reads, (uintptr_t)region, WEFT_ERR_ACCESS);
            backlog_pump(peer);
        }
        if (map_remove(&peer->regions->granted, region->key))
            backlog_number(peer, FRAME_DETACH, region->key);
    }
}
