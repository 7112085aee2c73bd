/* Sends whose buffer must be free on return, when Weft cannot take them at once. */
#include "message.h"

#include <stdlib.h>

ssize_t send_copy(struct endpoint *endpoint, const struct fi_msg_tagged *message,
                  const weft_send_options *options, uint64_t kind, uint64_t flags)
{
    struct request *whole;
    int error = request_open_whole(endpoint, OUTLET_SEND, kind | FI_SEND, flags, message->addr,
                                   message->context, &whole);
    if (error)
        return error;
    struct iovec copy = {request_gather(whole, message->msg_iov, message->iov_count),
                         pieces_length(message->msg_iov, message->iov_count)};
    weft_op *op = request_part(whole);
    if (op)
        request_part_started(op, weft_sendv(whole->peer, message->tag, &copy, 1, options, op));
    request_release_parts(whole);
    return 0;
}

/* The first refusal is passed on with nothing else done. In the middle of a burst on TCP that makes
 * Open MPI post an ordinary send, which is gathered with the next ones; progress here would end the
 * burst. A caller that comes back instead may be one that never reads its queue. */
ssize_t send_refused(struct endpoint *endpoint, weft_endpoint *peer,
                     const struct fi_msg_tagged *message, const weft_send_options *options,
                     weft_status status)
{
    if (status == WEFT_ERR_AGAIN && endpoint->refused) {
        domain_progress(endpoint->domain);
        int error = peer_get(endpoint, message->addr, &peer);
        if (error)
            return error;
        status =
            weft_sendv(peer, message->tag, message->msg_iov, message->iov_count, options, NULL);
    }
    endpoint->refused = status == WEFT_ERR_AGAIN;
    if (status == WEFT_OK)
        counter_count(endpoint->outlets[OUTLET_SEND].counter);
    else if (status != WEFT_ERR_AGAIN)
        free(peer_explain_failure(endpoint, message->addr));
    return -error_number(status);
}
