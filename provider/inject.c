/* Sends that Weft cannot take at once: those whose buffer must be free on return, and those that
 * may have to wait their turn. */
#include "message.h"

#include <stdlib.h>

static void start_send(struct request *whole, weft_endpoint *peer, const struct transmit *send)
{
    weft_send_options options = options_for(send->kind & FI_TAGGED, send->flags, send->data);
    weft_op *op = request_part(whole);
    if (!op)
        return;
    const struct iovec *pieces =
        request_keep_pieces((struct request *)op, send->local.at, send->local.count);
    request_part_started(op, weft_sendv(peer, send->tag, pieces, send->local.count, &options, op));
}

ssize_t send_in_turn(struct endpoint *endpoint, const struct fi_msg_tagged *message, uint64_t kind,
                     uint64_t flags)
{
    struct transmit send = {.start = start_send,
                            .outlet = OUTLET_SEND,
                            .kind = kind | FI_SEND,
                            .flags = flags,
                            .address = message->addr,
                            .context = message->context,
                            .local = pieces_of(message->msg_iov, message->iov_count),
                            .tag = message->tag,
                            .data = message->data};
    endpoint->refused = false;
    return transmit_post(endpoint, &send);
}

/* The first refusal is passed on with nothing else done. In the middle of a burst on TCP that makes
 * Open MPI post an ordinary send, which is gathered with the next ones; progress here would end the
 * burst. A caller that comes back instead may be one that never reads its queue. */
ssize_t send_refused(struct endpoint *endpoint, const struct fi_msg_tagged *message,
                     const weft_send_options *options, weft_status status)
{
    if (status == WEFT_ERR_AGAIN && endpoint->refused) {
        domain_progress(endpoint->domain);
        weft_endpoint *peer = peer_ready(endpoint, message->addr);
        if (peer)
            status =
                weft_sendv(peer, message->tag, message->msg_iov, message->iov_count, options, NULL);
    }
    endpoint->refused = status == WEFT_ERR_AGAIN;
    if (status == WEFT_OK)
        counter_count(endpoint->outlets[OUTLET_SEND].counter);
    else if (status != WEFT_ERR_AGAIN)
        free(peer_explain_failure(endpoint, message->addr, status));
    return -error_number(status);
}
