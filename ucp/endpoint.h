/* An endpoint's life, and the requests that are open on it.
 *
 * One that we made for replies cannot be freed when its peer goes, since the program may have kept
 * it and is told nothing. It has then departed: it refuses operations until many more have. */
#ifndef WEFT_UCP_ENDPOINT_H
#define WEFT_UCP_ENDPOINT_H

#include "datatype.h"

/* Counts one user less. The last closes the connection, and returns as weft_endpoint_close(). */
weft_status peer_leave(struct peer *peer, weft_op *op);

/* Both return NULL if memory ran out. The handle stays the caller's. */
ucp_ep_h ep_open(ucp_worker_h worker, weft_endpoint *handle);
ucp_ep_h ep_for_reply(ucp_worker_h worker, weft_endpoint *sender);

/* Takes it from its peer, of which the caller becomes a user. */
struct peer *ep_detach(ucp_ep_h ep);
void ep_free(ucp_ep_h ep);

/* Cancels its open requests that have one of these flags, or that lack it. */
void ep_cancel(ucp_ep_h ep, unsigned flag, bool has_it);

static inline void ep_mark_unflushed(ucp_ep_h ep, enum unflushed what)
{
    if (likely(ep->unflushed >= what))
        return;
    if (!ep->unflushed)
        LIST_INSERT_HEAD(&ep->worker->unflushed, ep, in_unflushed);
    ep->unflushed = (uint8_t)what;
}

static inline void ep_mark_flushed(ucp_ep_h ep)
{
    if (ep->unflushed)
        LIST_REMOVE(ep, in_unflushed);
    ep->unflushed = FLUSHED;
}

/* With UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL an operation has no weft_op: it is done now or not at all.
 */
static inline weft_op *op_for(struct request *request, const ucp_request_param_t *param)
{
    return unlikely(has(param, UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL)) ? NULL : &request->op;
}

/* For a request whose `packing` and `owned` are set, and whose call of Weft's has returned
 * `status`. Returns what the program's call should. */
ucs_status_ptr_t ep_started(ucp_ep_h ep, struct request *request, const ucp_request_param_t *param,
                            weft_status status);

/* The same, for a request that has neither. */
static inline __attribute__((always_inline)) ucs_status_ptr_t
ep_started_plain(ucp_ep_h ep, struct request *request, const ucp_request_param_t *param,
                 weft_status status)
{
    if (likely(status == WEFT_OK && !has(param, UCP_OP_ATTR_FLAG_NO_IMM_CMPL)))
        return request_answer(request, param, UCS_OK, ENDS_SENT);
    request->packing = NULL;
    request->owned = NULL;
    return ep_started(ep, request, param, status);
}

/* The callback of its operation while it is open. */
void ep_on_ended(weft_op *op);

/* A whole public call that sends a tagged message of any datatype. */
ucs_status_ptr_t ep_send(ucp_ep_h ep, const void *buffer, size_t count, uint64_t tag,
                         const weft_send_options *options, const ucp_request_param_t *param);

#endif
