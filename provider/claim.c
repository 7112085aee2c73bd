/* Receives that take a message out of matching first: peek, claim, discard and multi-receive. */
#include "message.h"

void receive_done(weft_op *op)
{
    receive_end(request_resume(op), op->status);
}

static weft_status look(struct request *request, const weft_filter *filter, uint64_t flags)
{
    weft_worker *worker = request->endpoint->worker;
    if (!(flags & (FI_CLAIM | FI_DISCARD)))
        return weft_probe(worker, filter, &request->op.received);
    weft_status status = weft_claim(worker, filter, &request->claim);
    if (status == WEFT_OK)
        request->op.received = request->claim->envelope;
    return status;
}

/* A peek receives nothing, so no counter sees it. */
ssize_t receive_peek(struct request *request, const weft_filter *filter, uint64_t flags)
{
    struct endpoint *endpoint = request->endpoint;
    struct request *keeper = NULL;
    if ((flags & FI_CLAIM) && !(flags & FI_DISCARD) &&
        !(keeper = request_new(endpoint, OUTLET_RECEIVE, 0, 0, 0, request->entry.op_context))) {
        request_free(endpoint->domain, request);
        return -FI_ENOMEM;
    }
    weft_status status = look(request, filter, flags);
    request->entry.buf = NULL;
    request->entry.len = 0;
    if (status != WEFT_OK) {
        if (keeper)
            request_free(endpoint->domain, keeper);
        request_report_failure(request, status);
        /* A program that peeks in a loop always finds an entry, which spares it progress. */
        endpoint_progress(endpoint);
        return 0;
    }
    describe_message(request, &request->op.received);
    if (keeper) {
        keeper->claim = request->claim;
        set_add(&endpoint->claimed, keeper);
    } else if (flags & FI_DISCARD) {
        weft_message_release(request->claim);
    }
    request_report(request);
    return 0;
}

/* The context alone names the message: Open MPI passes no usable address or tag here. */
static weft_message *take_claim(struct endpoint *endpoint, const void *context)
{
    struct request *keeper = set_find(&endpoint->claimed, context);
    if (!keeper)
        return NULL;
    LIST_REMOVE(keeper, link);
    request_free(endpoint->domain, keeper);
    return keeper->claim;
}

/* Weft leaves the message claimed if the buffer is invalid, and we have no second use for it. */
static weft_status receive_message(weft_message *message, const struct iovec *pieces, size_t count,
                                   struct request *request)
{
    weft_status status = weft_message_recv(message, pieces, count, &request->op);
    if (status == WEFT_ERR_INVALID)
        weft_message_release(message);
    return status;
}

ssize_t receive_claimed(struct request *request, const struct iovec *pieces, size_t count,
                        uint64_t flags)
{
    weft_message *message = take_claim(request->endpoint, request->entry.op_context);
    if (!message) {
        request_free(request->endpoint->domain, request);
        return -FI_EINVAL;
    }
    if (flags & FI_DISCARD) {
        describe_message(request, &message->envelope);
        request->entry.len = 0;
        weft_message_release(message);
        request_report(request);
        return 0;
    }
    weft_status status = receive_message(message, pieces, count, request);
    if (!request_pending(request, status, receive_done))
        receive_end(request, status);
    return 0;
}

/* ---- Multi-receive ----
 *
 * The buffer's request is a standing claim, whose entry.buf and entry.len are the room that is
 * left. Each message gets a request of its own. They may end in any order, and FI_MULTI_RECV goes
 * on the last completion that concerns the buffer. `parts` counts the messages under way, and the
 * claim. */

static void release_buffer(struct request *buffer)
{
    if (--buffer->parts > 0)
        return;
    buffer->entry =
        (struct fi_cq_tagged_entry){.op_context = buffer->entry.op_context, .flags = FI_MULTI_RECV};
    if (buffer->first_failure != WEFT_OK) {
        buffer->entry.flags |= FI_MSG | FI_RECV;
        request_report_failure(buffer, buffer->first_failure);
    } else {
        request_report(buffer);
    }
}

static void slice_end(struct request *slice, weft_status status)
{
    struct request *buffer = slice->whole;
    bool claim_open = buffer->first_failure == WEFT_PENDING;
    if (buffer->full && buffer->parts == 1U + claim_open && slice->reported) {
        slice->entry.flags |= FI_MULTI_RECV;
        buffer->reported = false;
    }
    receive_end(slice, status);
    release_buffer(buffer);
}

static void slice_done(weft_op *op)
{
    slice_end((struct request *)op, op->status);
}

static bool take_slice(weft_op *op, weft_message *message)
{
    struct request *buffer = (struct request *)op;
    struct endpoint *endpoint = buffer->endpoint;
    struct request *slice = request_new(endpoint, OUTLET_RECEIVE, FI_MSG | FI_RECV, 0,
                                        buffer->address, buffer->entry.op_context);
    if (!slice) {
        weft_message_release(message);
        if (buffer->outlet->queue)
            buffer->outlet->queue->overrun = true;
        return true;
    }
    size_t room = buffer->entry.len, length = message->envelope.length;
    struct iovec piece = {buffer->entry.buf, length < room ? length : room};
    buffer->entry.buf = (char *)piece.iov_base + piece.iov_len;
    buffer->entry.len -= piece.iov_len;
    buffer->full = buffer->entry.len == 0 || buffer->entry.len < endpoint->min_multi_receive;
    buffer->parts++;

    slice->entry.buf = piece.iov_base;
    slice->entry.len = piece.iov_len;
    slice->reported = buffer->slices_reported;
    slice->whole = buffer;
    slice->op.callback = slice_done;
    weft_status status = receive_message(message, &piece, 1, slice);
    if (status != WEFT_PENDING)
        slice_end(slice, status);
    return !buffer->full;
}

static void claim_end(struct request *buffer, weft_status status)
{
    buffer->first_failure = buffer->full ? WEFT_OK : status;
    release_buffer(buffer);
}

static void claim_done(weft_op *op)
{
    claim_end(request_resume(op), op->status);
}

ssize_t receive_many(struct request *request, const weft_filter *filter)
{
    request->parts = 1;
    request->full = false;
    request->first_failure = WEFT_PENDING;
    request->slices_reported = request->reported;
    request->reported = true; /* the program must learn when it has its buffer back */
    weft_status status =
        weft_claim_each(request->endpoint->worker, filter, take_slice, &request->op);
    if (!request_pending(request, status, claim_done))
        claim_end(request, status);
    return 0;
}
