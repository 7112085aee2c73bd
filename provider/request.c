/* The slower paths of a request: allocation, failure, copies and operations in several parts. */
#include "request.h"

#include <stdlib.h>
#include <string.h>

struct request *request_allocate(void)
{
    return calloc(1, sizeof(struct request));
}

void request_report_failure(struct request *request, weft_status cause)
{
    struct endpoint *endpoint = request->endpoint;
    request->op.status = cause;
    request->detail = NULL;
    if (cause != WEFT_ERR_TRUNCATED) {
        request->overflow = 0;
        request->detail = peer_explain_failure(endpoint, request->address);
    }
    if (request->outlet->queue) {
        queue_append(request->outlet->queue, request);
    } else {
        free(request->detail);
        request_free(endpoint->domain, request);
    }
}

void request_fail(struct request *request, weft_status cause)
{
    struct counter *counter = request->outlet->counter;
    if (counter) {
        counter->errors++;
        counter->changed = true;
    }
    request_report_failure(request, cause);
}

void request_done(weft_op *op)
{
    request_end(request_resume(op), op->status);
}

int request_open_whole(struct endpoint *endpoint, enum outlet_kind outlet, uint64_t kind,
                       uint64_t flags, fi_addr_t address, void *context, struct request **whole)
{
    bool copied = flags & FI_INJECT;
    if (copied && endpoint->copies >= COPY_LIMIT) {
        domain_progress(endpoint->domain);
        return -FI_EAGAIN;
    }
    weft_endpoint *peer;
    int error = peer_get(endpoint, address, &peer);
    if (error)
        return error;
    struct request *request = request_new(endpoint, outlet, kind, flags, address, context);
    if (!request)
        return -FI_ENOMEM;
    request->peer = peer;
    request->parts = 1;
    request->first_failure = WEFT_OK;
    request->gathered = NULL;
    request->copied = copied;
    endpoint->copies += copied;
    *whole = request;
    return 0;
}

void request_release_parts(struct request *whole)
{
    if (--whole->parts > 0)
        return;
    whole->endpoint->copies -= whole->copied;
    free(whole->gathered);
    request_end(whole, whole->first_failure);
}

static void part_end(struct request *part, weft_status status)
{
    struct request *whole = part->whole;
    if (whole->first_failure == WEFT_OK)
        whole->first_failure = status;
    request_free(whole->endpoint->domain, part);
    request_release_parts(whole);
}

static void part_done(weft_op *op)
{
    part_end(request_resume(op), op->status);
}

weft_op *request_part(struct request *whole)
{
    struct request *part = request_new(whole->endpoint, OUTLET_SEND, 0, 0, whole->address, NULL);
    if (!part) {
        whole->first_failure = WEFT_ERR_NO_MEMORY;
        return NULL;
    }
    whole->parts++;
    part->whole = whole;
    part->reported = whole->reported;
    return &part->op;
}

void request_part_started(weft_op *op, weft_status status)
{
    if (!request_pending((struct request *)op, status, part_done))
        part_end((struct request *)op, status);
}

void *request_gather(struct request *whole, const struct iovec *pieces, size_t count)
{
    size_t length = pieces_length(pieces, count);
    uint8_t *copy = whole->bytes;
    if (length > sizeof whole->bytes) {
        copy = whole->gathered = malloc(length);
        if (!copy) {
            whole->first_failure = WEFT_ERR_NO_MEMORY;
            return NULL;
        }
    }
    for (size_t i = 0, offset = 0; i < count; offset += pieces[i++].iov_len)
        if (pieces[i].iov_len > 0)
            memcpy(copy + offset, pieces[i].iov_base, pieces[i].iov_len);
    return copy;
}
