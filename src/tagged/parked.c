#include "tagged/parked.h"

#include "connection/queue.h"
#include "connection/transmit.h"
#include "flow/sender.h"
#include "match/tag_queue.h"
#include "tagged/send.h"

#include <stdlib.h>

struct parking {
    struct parked parked;
    struct tag_queue queue;
    bool any_taken;
    uint64_t next_number; /* the receiver knows that all before this one have left */
    uint32_t ask;         /* that is still to be answered, or 0 */
    struct tag_filter filter;
};

static struct parking *parking_of(const struct connection *conn)
{
    return (struct parking *)conn->queue.parked;
}

/* With no `op`, it says that nothing matches. */
static bool send_show(struct connection *conn, const struct op *op, uint32_t ask)
{
    static const struct op none;
    op = op ? op : &none;
    uint8_t frame[TAGGED_HEAD + 24];
    uint8_t *at = write_tagged_head(frame, FRAME_SHOW, op->flags & WEFT_WITH_DATA, op->channel, ask,
                                    op->tag, op->data);
    return transmit_frame(conn, frame,
                          write_u64(write_u64(write_u64(at, op->length), op->id), op->sequence));
}

static bool show(struct connection *conn, struct op *op)
{
    struct parking *parked = parking_of(conn);
    if (!parked && (parked = calloc(1, sizeof *parked))) {
        list_init(&parked->parked.ops);
        conn->queue.parked = &parked->parked;
    }
    op->out.entry = (struct tag_entry){.tag = op->tag, .channel = op->channel};
    if (!parked || !tag_queue_append(&parked->queue, &op->out.entry)) {
        connection_no_memory(conn);
        return false;
    }
    if (!transmit_identify(conn, op) || !send_show(conn, op, 0)) {
        tag_queue_remove(&parked->queue, &op->out.entry);
        return false;
    }
    list_remove(&op->node);
    list_append(&parked->parked.ops, &op->node);
    op->state = OP_PARKED;
    parked->parked.count++;
    return true;
}

bool parked_start_or_show(struct connection *conn, struct op *op)
{
    if (credit_available(conn))
        return !conn->queue.parked && tagged_start(conn, op);
    return conn->queue.peer_full && show(conn, op);
}

void parked_remove(struct connection *conn, struct op *op)
{
    tag_queue_remove(&parking_of(conn)->queue, &op->out.entry);
    list_remove(&op->node);
    conn->queue.parked->count--;
}

void parked_abort(struct connection *conn, weft_status cause)
{
    struct parking *parked = parking_of(conn);
    if (!parked)
        return;
    op_end_all(&parked->parked.ops, cause);
    tag_queue_free(&parked->queue);
    free(parked);
    conn->queue.parked = NULL;
}

static bool send_passed(struct connection *conn, uint64_t number)
{
    uint8_t frame[16];
    return transmit_frame(conn, frame, write_u64(write_u8(frame, FRAME_PASSED), number));
}

bool parked_advance(struct connection *conn)
{
    struct parking *parked = parking_of(conn);
    if (list_empty(&parked->parked.ops)) {
        if (!send_passed(conn, UINT64_MAX))
            return false;
        parked_abort(conn, WEFT_OK);
        return true;
    }
    if (parked->ask) {
        struct tag_entry *match = tag_queue_find(&parked->queue, &parked->filter);
        if (!send_show(conn, match ? container_of(match, struct op, out.entry) : NULL, parked->ask))
            return false;
        parked->ask = 0;
        return true;
    }
    if (flow_of(conn)->credit <= 0)
        return false;

    /* Those that were taken out of their order get their place among the others this way. */
    struct op *op = op_at(parked->parked.ops.next);
    uint64_t number = op->sequence;
    if (parked->any_taken && number != parked->next_number && !send_passed(conn, number))
        return false;
    bool sent = tagged_start(conn, op);
    parked->next_number = number + sent;
    return sent;
}

/* Without parked sends, a PASSED is on its way that answers it. */
void parked_on_ask(struct connection *conn, struct reader *frame)
{
    read_u8(frame);
    struct tag_filter filter = {.channel = read_u16(frame)};
    uint32_t ask = read_u32(frame);
    filter.tag = read_u64(frame);
    filter.mask = read_u64(frame);
    if (conn->queue.parked) {
        parking_of(conn)->filter = filter;
        parking_of(conn)->ask = ask;
        queue_pump(conn);
    }
}

/* One that is no longer there was withdrawn. */
void parked_on_take(struct connection *conn, struct reader *frame)
{
    struct op *op = ids_find(&conn->queue.ids, read_u64(frame));
    if (op && op->state != OP_PARKED) {
        connection_protocol_error(conn, "it takes a message that was not shown");
        return;
    }
    conn->counters.messages_sent++;
    conn->delivery.offered = true;
    if (!op)
        return;
    parked_remove(conn, op);
    parking_of(conn)->any_taken = true;
    await_answer(conn, op, OP_AWAITING);
    queue_pump(conn);
}
