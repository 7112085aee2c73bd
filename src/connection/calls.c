/* The program's calls that flush and fence. */
#include "connection/flush.h"
#include "connection/probe.h"
#include "connection/queue.h"

static weft_status flush(weft_endpoint *endpoint, weft_op *outer, uint8_t flags)
{
    if (!endpoint || !op_is_free(outer))
        return op_invalid(outer, "the endpoint or the operation is NULL");
    struct endpoint *to = endpoint_enter(endpoint);
    struct connection *conn = to->conn;
    if (flags & OP_ACCESSES_ONLY && conn && conn->can_send && !accesses_are_pending(conn) &&
        !accesses_need_round_trip(conn) && !conn->delivery.our_fault &&
        peer_status(conn) == WEFT_OK) {
        atomic_thread_fence(memory_order_seq_cst); /* as flush_start() */
        return endpoint_leave(to, op_answer(outer, WEFT_OK));
    }
    struct op *op = op_begin(outer, to->worker, to, OP_FLUSH);
    op->flags = flags;
    return endpoint_leave(to, queue_submit(op));
}

weft_status weft_flush(weft_endpoint *endpoint, weft_op *op)
{
    return flush(endpoint, op, 0);
}

weft_status weft_flush_accesses(weft_endpoint *endpoint, weft_op *op)
{
    return flush(endpoint, op, OP_ACCESSES_ONLY);
}

weft_status weft_fence(weft_endpoint *endpoint)
{
    if (!endpoint)
        return api_null("the endpoint");
    struct endpoint *owner = endpoint_enter(endpoint);
    weft_status status = WEFT_OK;
    struct connection *conn = owner->conn;
    if (conn && conn->can_access && !accesses_are_pending(conn) && !fence_needs_round_trip(conn)) {
        atomic_thread_fence(memory_order_seq_cst);
    } else if (conn || owner->failure) {
        struct op *fence = op_new(owner->worker, owner, OP_FENCE, 0);
        status = fence ? queue_submit(fence) : cause_no_memory(last_error());
    }
    return endpoint_leave(owner, status);
}
