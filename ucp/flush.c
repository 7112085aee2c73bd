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
    else if (ep->unflushed)
        ep->unflushed = UNFLUSHED_OTHERS;
    return ep_started_plain(ep, request, param, status);
}

ucs_status_ptr_t ucp_ep_flush_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucp_worker_h worker = ep->worker;
    struct request *request = call_begin(worker, param);
    return request ? call_end(worker, flush(ep, request, param))
                   : status_pointer(UCS_ERR_NO_MEMORY);
}

static ucp_request_param_t calling_back(ucp_send_nbx_callback_t callback, void *context)
{
    return (ucp_request_param_t){.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = callback,
                                 .user_data = context};
}

/* What else was open toward a peer that has gone reports that by itself. */
static bool needs_flush(ucp_ep_h ep)
{
    if (ep->unflushed == UNFLUSHED_OTHERS && weft_endpoint_status(ep->handle) < 0)
        ep_mark_flushed(ep);
    return ep->unflushed;
}

/* Flushes with a request of our own, and calls back unless it is done at once. */
static ucs_status_t flush_aside(ucp_ep_h ep, ucp_send_nbx_callback_t callback, void *context)
{
    ucp_request_param_t param = calling_back(callback, context);
    if (!needs_flush(ep))
        return UCS_OK;
    struct request *request = request_open(ep->worker, &param);
    if (!request)
        return UCS_ERR_NO_MEMORY;
    request->flags |= REQUEST_RELEASED | REQUEST_ASIDE;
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

static void on_left(void *part UNUSED, ucs_status_t status, void *context)
{
    ucp_ep_h ep = context;
    stream_discard(ep);
    ep->close_status = status;
}

/* A client and its server answer each other's close, as in UCX. */
static void close_together(ucp_ep_h ep, struct peer *peer)
{
    ucp_request_param_t param = calling_back(on_left, ep);
    struct request *request = request_open(ep->worker, &param);
    weft_status status = peer_leave(peer, request ? &request->op : NULL);
    if (request) {
        request->flags |= REQUEST_RELEASED | REQUEST_ASIDE;
        ep->close_status = status_in(ep_started_plain(ep, request, &param, status));
    }
}

static void close_by_force(ucp_ep_h ep, struct peer *peer)
{
    if (peer->users == 1)
        weft_endpoint_abort(peer->handle);
    else
        ep_cancel(ep, REQUEST_OPTIONAL, false);
    peer_leave(peer, NULL);
}

/* It ends as a flush does. Sends that wait for their receive go on. */
static ucs_status_ptr_t close_by_address(ucp_ep_h ep, struct request *request,
                                         const ucp_request_param_t *param)
{
    bool flushes = needs_flush(ep);
    weft_status status = flushes ? weft_flush_accesses(ep->handle, &request->op) : WEFT_OK;
    ep->held = ep_detach(ep);
    if (ep->expects_replies && weft_endpoint_status(ep->handle) >= WEFT_OK)
        ep_for_reply(ep->worker, ep->handle);
    request->flags |= REQUEST_ASIDE;
    ucs_status_ptr_t result = ep_started_plain(ep, request, param, status);
    if (LIST_EMPTY(&ep->open))
        ep_free(ep);
    return result;
}

ucs_status_ptr_t ucp_ep_close_nbx(ucp_ep_h ep, const ucp_request_param_t *param)
{
    ucp_worker_h worker = ep->worker;
    struct request *request = call_begin(worker, param);
    if (!request)
        return status_pointer(UCS_ERR_NO_MEMORY);
    if (ep->closed)
        return call_end(worker,
                        request_answer(request, &no_param, UCS_ERR_NOT_CONNECTED, ENDS_SENT));
    bool by_force = flags_of(param) & UCP_EP_CLOSE_FLAG_FORCE;
    ep->closed = true;
    stream_close(ep);
    ep_cancel(ep, REQUEST_OPTIONAL, true);
    if (ep->peer && !by_force && !ep->by_listener)
        return call_end(worker, close_by_address(ep, request, param));
    if (ep->peer)
        (by_force ? close_by_force : close_together)(ep, ep_detach(ep));

    if (!LIST_EMPTY(&ep->open)) {
        ep->close = request;
        return call_end(worker, request_keep(request, param));
    }
    ucs_status_t status = ep->close_status;
    ep_free(ep);
    return call_end(worker, request_answer(request, param, status, ENDS_SENT));
}
