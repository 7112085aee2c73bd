#include "connection/short_cut.h"

weft_status short_cut_wake(struct ring_link *ring)
{
    ring->wake(ring, SLEEP_FOR_DATA);
    return WEFT_OK;
}

weft_status short_cut_commit_by_call(struct connection *conn, size_t length, weft_op *outer)
{
    struct link *link = conn->link;
    enum link_result result = link->ops->commit(link, length, outer ? LINK_MAY_HOLD : LINK_NOW);
    if (result == LINK_REFUSED)
        return WEFT_ERR_AGAIN;
    if (result == LINK_SENT || !outer)
        return short_cut_sent(conn, outer);

    conn->delivery.sent++;
    struct op *op = op_begin(outer, conn->worker, conn->endpoint, OP_SEND);
    op->state = OP_GATHERED;
    op->sequence = conn->queue.sequence++;
    list_append(&conn->queue.gathered, &op->node);
    return op_report(op);
}
