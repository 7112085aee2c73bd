#include "core/parked.h"

#include "core/backlog.h"
#include "core/tagged.h"

#include <stdlib.h>

/* With no `op`, it says that nothing matches. */
static bool send_show(struct peer *peer, const struct op *op, uint32_t ask)
{
    static const struct op none;
    op = op ? op : &none;
    uint8_t frame[TAGGED_HEAD + 24];
    uint8_t *at = write_tagged_head(frame, FRAME_SHOW, op->flags & WEFT_WITH_DATA, op->channel, ask,
                                    op->tag, op->data);
    return backlog_emit(peer, frame,
                        write_u64(write_u64(write_u64(at, op->length), op->id), op->sequence));
}

bool parked_show(struct peer *peer, struct op *op)
{
    if (!peer->parked && (peer->parked = calloc(1, sizeof *peer->parked)))
        list_init(&peer->parked->ops);
    struct parked *parked = peer->parked;
    op->out.entry = (struct tag_entry){.tag = op->tag, .channel = op->channel};
    if (!parked || !tag_queue_append(&parked->queue, &op->out.entry)) {
        peer_no_memory(peer);
        return false;
    }
    if (!backlog_identify(peer, op) || !send_show(peer, op, 0)) {
        tag_queue_remove(&parked->queue, &op->out.entry);
        return false;
    }
    list_remove(&op->node);
    list_append(&parked->ops, &op->node);
    op->state = OP_SHOWN;
    return true;
}

void parked_remove(struct peer *peer, struct op *op)
{
    tag_queue_remove(&peer->parked->queue, &op->out.entry);
    list_remove(&op->node);
}

void parked_abort(struct peer *peer, weft_status cause)
{
    struct parked *parked = peer->parked;
    if (!parked)
        return;
    op_end_all(&parked->ops, cause);
    tag_queue_free(&parked->queue);
    free(parked);
    peer->parked = NULL;
}

static bool send_passed(struct peer *peer, uint64_t number)
{
    uint8_t frame[16];
    return backlog_emit(peer, frame, write_u64(write_u8(frame, FRAME_PASSED), number));
}

bool parked_advance(struct peer *peer)
{
    struct parked *parked = peer->parked;
    if (list_empty(&parked->ops)) {
        if (!send_passed(peer, UINT64_MAX))
            return false;
        parked_abort(peer, WEFT_OK);
        return true;
    }
    if (parked->ask) {
        struct tag_entry *match = tag_queue_find(&parked->queue, &parked->filter);
        if (!send_show(peer, match ? container_of(match, struct op, out.entry) : NULL, parked->ask))
            return false;
        parked->ask = 0;
        return true;
    }
    if (peer->credit <= 0)
        return false;

    /* Those that were taken out of their order get their place among the others this way. */
    struct op *op = op_at(parked->ops.next);
    uint64_t number = op->sequence;
    if (parked->any_taken && number != parked->next_number && !send_passed(peer, number))
        return false;
    bool sent = tagged_start(peer, op);
    parked->next_number = number + sent;
    return sent;
}

/* Without parked sends, a PASSED is on its way that answers it. */
void parked_on_ask(struct peer *peer, struct reader *frame)
{
    read_u8(frame);
    struct tag_filter filter = {.channel = read_u16(frame)};
    uint32_t ask = read_u32(frame);
    filter.tag = read_u64(frame);
    filter.mask = read_u64(frame);
    if (frame->overrun) {
        peer_protocol_error(peer, "a short question");
    } else if (peer->parked) {
        peer->parked->filter = filter;
        peer->parked->ask = ask;
        backlog_pump(peer);
    }
}

/* One that is no longer there was withdrawn. */
void parked_on_take(struct peer *peer, struct reader *frame)
{
    struct op *op = ids_find(&peer->ids, read_u64(frame));
    if (frame->overrun || (op && op->state != OP_SHOWN)) {
        peer_protocol_error(peer, "it takes a message that was not shown");
        return;
    }
    peer->messages_sent++;
    peer->offered++;
    if (!op)
        return;
    parked_remove(peer, op);
    peer->parked->any_taken = true;
    backlog_await(peer, op, OP_AWAITING);
    backlog_pump(peer);
}
