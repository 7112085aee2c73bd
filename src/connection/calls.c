/* The program's calls that flush and fence. */
#include "connection/flush.h"
#include "connection/queue.h"

weft_status weft_flush(weft_endpoint *endpoint, weft_op *op)
{
    if (!endpoint || !op_is_free(op))
        return op_invalid(op, "the endpoint or the operation is NULL");
    struct endpoint *to = endpoint_enter(endpoint);
    return endpoint_leave(to, queue_submit(op_begin(op, to->worker, to, OP_FLUSH)));
}

weft_status weft_fence(weft_endpoint *endpoint)
{
    if (!endpoint)
        return api_null("the endpoint");
    struct endpoint *owner = endpoint_enter(endpoint);
    weft_status status = WEFT_OK;
    struct connection *conn = owner->conn;
    if (conn && conn->can_access && !conn->queue.unordered && !fence_needs_round_trip(conn)) {
        atomic_thread_fence(memory_order_seq_cst);
    } else if (conn || owner->failure) {
        struct op *fence = op_new(owner->worker, owner, OP_FENCE, 0);
        status = fence ? queue_submit(fence) : cause_no_memory(last_error());
    }
    return endpoint_leave(owner, status);
}
