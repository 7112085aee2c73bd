/* Fences, flushes, and the close of an endpoint.
 *
 * UCP's flush is about accesses, and its close by address tells the peer nothing. Programs rely on
 * that: they call both while the peer is outside the library. */
#include "endpoint.h"
#include "stream.h"

ucs_status_t ucp_worker_fence(ucp_worker_h worker)
{
    weft_status first = WEFT_OK;
    worker_lock(worker);
    for (ucp_ep_h ep = LIST_FIRST(&worker->unflushed); ep; ep = LIST_NEXT(ep, in_unflushed))
        if (weft_fence(ep->handle) == WEFT_ERR_NO_MEMORY) /* the next access tells of any other */
            first = WEFT_ERR_NO_MEMORY;
    worker_unlock(worker);
    return status_of(first);
}

/* ---- Flushes ---- */

/* The endpoint stays among the unflushed until a flush has nothing to wait for. */
static inline ucs_status_ptr_t flush(ucp_ep_h ep, struct request *request,
                                     const ucp_request_param_t *param)
{
    weft_status status =
        ep->unflushed || ep->watched ? weft_flush_accesses(ep->handle, &request->op) : WEFT_OK;
    if (status != WEFT_PENDING)
        ep_mark_flushed(ep);
    return ep_started_plain(ep, request, param, status);
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucp_worker_h worker = ep->worker;
    struct request *request = call_begin(worker, param);
    return request ? call_end(worker, flush(ep, request, param))
                   : status_pointer(UCS_ERR_NO_MEMORY);
}

/* Flushes with a request of our own, and calls back unless it is done at once. */
static ucs_status_t flush_aside(ucp_ep_h ep, ucp_send_nbx_callback_t callback, void *context)
{
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = callback,
                                 .user_data = context};
    struct request *request = request_open(ep->worker, &param);
    if (!request)
        return UCS_ERR_NO_MEMORY;
    request->flags |= REQUEST_RELEASED;
    return status_in(flush(ep, request, &param));
}

static void on_part_flushed(void *part UNUSED, ucs_status_t status, void *context)
{
    struct request *whole = context;
    if (whole->outcome == UCS_OK)
        whole->outcome = status;
    if (--whole->parts == 0)
        request_end(whole, whole->outcome, ENDS_SENT);
}

ucs_status_ptr_t ucp_worker_flush_nbx(ucp_worker_h worker, const ucp_request_param_t *param)
{
    struct request *whole = call_begin(worker, param);
    if (!whole)
        return status_pointer(UCS_ERR_NO_MEMORY);
    whole->parts = 0;
    whole->outcome = UCS_OK;
    for (ucp_ep_h ep = LIST_FIRST(&worker->unflushed), next; ep; ep = next) {
        next = LIST_NEXT(ep, in_unflushed);
        ucs_status_t status = flush_aside(ep, on_part_flushed, whole);
        whole->parts += status == UCS_INPROGRESS;
        if (status < 0 && whole->outcome == UCS_OK)
            whole->outcome = status;
    }
    return call_end(worker, whole->parts ? request_keep(whole, param)
                                         : request_answer(whole, param, whole->outcome, ENDS_SENT));
}

/* ---- Closing ---- */

static void note_for_close(void *part UNUSED, ucs_status_t status, void *context)
{
    ucp_ep_h ep = context;
    if (status < 0 && ep->close_status == UCS_OK)
        ep->close_status = status;
}

static void on_left(void *part, ucs_status_t status, void *context)
{
    stream_discard(context);
    note_for_close(part, status, context);
}

/* A client and its server answer each other's close, as in UCX. */
static void leave(ucp_ep_h ep, struct peer *peer)
{
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = on_left,
                                 .user_data = ep};
    struct request *request = ep->by_listener ? request_open(ep->worker, &param) : NULL;
    weft_status status = peer_leave(peer, request ? &request->op : NULL);
    if (request) {
        request->flags |= REQUEST_RELEASED;
        note_for_close(NULL, status_in(ep_started_plain(ep, request, &param, status)), ep);
    }
}

static void close_by_force(ucp_ep_h ep, struct peer *peer)
{
    if (LIST_EMPTY(&peer->eps))
        weft_endpoint_abort(peer->handle);
    else
        ep_cancel(ep, REQUEST_OPTIONAL, false);
    peer_leave(peer, NULL);
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucp_worker_h worker = ep->worker;
    struct request *request = call_begin(worker, param);
    if (!request)
        return status_pointer(UCS_ERR_NO_MEMORY);
    bool by_force = flags_of(param) & UCP_EP_CLOSE_FLAG_FORCE;
    stream_close(ep);
    ep_cancel(ep, REQUEST_OPTIONAL, true);
    /* What failed with a peer that has gone was reported then. */
    if (!by_force && ep->unflushed && !ep->by_listener &&
        weft_endpoint_status(ep->handle) >= WEFT_OK)
        note_for_close(NULL, flush_aside(ep, note_for_close, ep), ep);
    if (ep->peer)
        (by_force ? close_by_force : leave)(ep, ep_detach(ep));

    if (!LIST_EMPTY(&ep->open)) {
        ep->close = request;
        return call_end(worker, request_keep(request, param));
    }
    ucs_status_t status = ep->close_status;
    ep_free(ep);
    return call_end(worker, request_answer(request, param, status, ENDS_SENT));
}
