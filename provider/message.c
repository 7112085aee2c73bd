/* The calls of fi_msg(3) and fi_tagged(3). This is MPI's hot path: each call inlines post_send() or
 * post_receive() with most arguments constant, and what is rare goes to inject.c and claim.c. */
#include "message.h"

#define INLINE static inline __attribute__((always_inline))

INLINE ssize_t start_send(struct endpoint *endpoint, struct fi_msg_tagged message, uint64_t kind,
                          uint64_t flags)
{
    weft_endpoint *peer = peer_ready(endpoint, message.addr);
    if (__builtin_expect(!peer, false)) {
        int error = peer_open(endpoint, message.addr);
        if (error)
            return error;
        peer = peer_ready(endpoint, message.addr);
    }
    if (__builtin_expect(!peer || (flags & FI_FENCE) || (flags & (FI_INJECT | SILENT)) == FI_INJECT,
                         false)) {
        struct fi_msg_tagged copy = message;
        return send_in_turn(endpoint, &copy, kind, flags);
    }
    weft_send_options options = options_for(kind, flags, message.data);

    if (flags & SILENT) {
        weft_status status =
            weft_sendv(peer, message.tag, message.msg_iov, message.iov_count, &options, NULL);
        if (__builtin_expect(status != WEFT_OK, false)) {
            struct fi_msg_tagged copy = message;
            return send_refused(endpoint, &copy, &options, status);
        }
        endpoint->refused = false;
        counter_count(endpoint->outlets[OUTLET_SEND].counter);
        return 0;
    }
    endpoint->refused = false;

    struct request *request =
        request_new(endpoint, OUTLET_SEND, kind | FI_SEND, flags, message.addr, message.context);
    if (!request)
        return -FI_ENOMEM;
    const struct iovec *pieces = request_keep_pieces(request, message.msg_iov, message.iov_count);
    weft_status status =
        weft_sendv(peer, message.tag, pieces, message.iov_count, &options, &request->op);
    if (!request_pending(request, status, request_done))
        request_end(request, status);
    return 0;
}

INLINE ssize_t post_send(struct fid_ep *handle, struct fi_msg_tagged message, uint64_t kind,
                         uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)handle;
    if (message.iov_count > PIECE_LIMIT)
        return -FI_EINVAL;
    if ((flags & FI_INJECT) && pieces_length(message.msg_iov, message.iov_count) > INJECT_LIMIT)
        return -FI_EMSGSIZE;
    domain_enter(endpoint->domain);
    ssize_t result = start_send(endpoint, message, kind, flags);
    domain_leave(endpoint->domain);
    return result;
}

INLINE ssize_t start_receive(struct endpoint *endpoint, struct fi_msg_tagged message, uint64_t kind,
                             uint64_t flags)
{
    weft_filter filter = {
        .tag = message.tag, .mask = ~message.ignore, .channel = channel_for(kind)};
    bool claimed = (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
    if (!(endpoint->caps & FI_DIRECTED_RECV) || claimed)
        message.addr = FI_ADDR_UNSPEC;
    int error = message.addr != FI_ADDR_UNSPEC ? peer_sender(endpoint, message.addr, &filter.source)
                : endpoint->state == ENDPOINT_ENABLED ? 0
                                                      : -FI_EOPBADSTATE;
    if (error)
        return error;

    struct request *request =
        request_new(endpoint, OUTLET_RECEIVE, kind | FI_RECV, flags, message.addr, message.context);
    if (!request)
        return -FI_ENOMEM;
    const struct iovec *pieces = request_keep_pieces(request, message.msg_iov, message.iov_count);
    request->entry.buf = message.iov_count > 0 ? pieces[0].iov_base : NULL;
    request->entry.len = pieces_length(pieces, message.iov_count);
    if (flags & FI_PEEK)
        return receive_peek(request, &filter, flags);
    if (claimed)
        return receive_claimed(request, pieces, message.iov_count, flags);
    if (kind == FI_MSG && (flags & FI_MULTI_RECV))
        return receive_many(request, &filter);

    weft_status status =
        weft_recvv(endpoint->worker, &filter, pieces, message.iov_count, &request->op);
    if (!request_pending(request, status, receive_done))
        receive_end(request, status);
    return 0;
}

INLINE ssize_t post_receive(struct fid_ep *handle, struct fi_msg_tagged message, uint64_t kind,
                            uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)handle;
    if (message.iov_count > (kind == FI_MSG && (flags & FI_MULTI_RECV) ? 1 : PIECE_LIMIT))
        return -FI_EINVAL;
    domain_enter(endpoint->domain);
    ssize_t result = start_receive(endpoint, message, kind, flags);
    domain_leave(endpoint->domain);
    return result;
}

/* The masks tell the compiler which branches the defaults cannot take. */
INLINE uint64_t send_defaults(const struct fid_ep *handle)
{
    return ((const struct endpoint *)handle)->transmit_flags & TRANSMIT_DEFAULTS;
}

INLINE uint64_t receive_defaults(const struct fid_ep *handle)
{
    return ((const struct endpoint *)handle)->receive_flags & RECEIVE_DEFAULTS;
}

/* ---- Tagged ---- */

static ssize_t tagged_receive(struct fid_ep *handle, void *buffer, size_t length,
                              void *descriptor UNUSED, fi_addr_t source, uint64_t tag,
                              uint64_t ignore, void *context)
{
    struct fi_msg_tagged message = {ONE_PIECE(buffer, length), .addr = source, .tag = tag,
                                    .ignore = ignore, .context = context};
    return post_receive(handle, message, FI_TAGGED, receive_defaults(handle));
}

static ssize_t tagged_receive_message(struct fid_ep *handle, const struct fi_msg_tagged *message,
                                      uint64_t flags)
{
    if ((flags &
         ~(FI_COMPLETION | RECEIVE_HINTS | FI_PEEK | FI_CLAIM | FI_DISCARD | IGNORED_FLAGS)) ||
        (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) == FI_DISCARD)
        return -FI_EBADFLAGS;
    struct fi_msg_tagged copy = *message;
    if (flags & (FI_PEEK | FI_DISCARD))
        copy.iov_count = 0;
    return post_receive(handle, copy, FI_TAGGED, flags);
}

static ssize_t tagged_receive_pieces(struct fid_ep *handle, const struct iovec *pieces,
                                     void **descriptors, size_t count, fi_addr_t source,
                                     uint64_t tag, uint64_t ignore, void *context)
{
    struct fi_msg_tagged message = {pieces, descriptors, count, source, tag, ignore, context, 0};
    return tagged_receive_message(handle, &message, receive_defaults(handle) & FI_COMPLETION);
}

static ssize_t send_message(struct fid_ep *handle, const struct fi_msg_tagged *message,
                            uint64_t kind, uint64_t flags)
{
    if (flags & ~TRANSMIT_FLAGS & ~IGNORED_FLAGS)
        return -FI_EBADFLAGS;
    return post_send(handle, *message, kind, flags & TRANSMIT_FLAGS);
}

static ssize_t tagged_send_message(struct fid_ep *handle, const struct fi_msg_tagged *message,
                                   uint64_t flags)
{
    return send_message(handle, message, FI_TAGGED, flags);
}

static ssize_t tagged_send_pieces(struct fid_ep *handle, const struct iovec *pieces,
                                  void **descriptors, size_t count, fi_addr_t to, uint64_t tag,
                                  void *context)
{
    struct fi_msg_tagged message = {pieces, descriptors, count, to, tag, 0, context, 0};
    return send_message(handle, &message, FI_TAGGED, send_defaults(handle));
}

static ssize_t tagged_send(struct fid_ep *handle, const void *buffer, size_t length,
                           void *descriptor UNUSED, fi_addr_t to, uint64_t tag, void *context)
{
    struct fi_msg_tagged message = {ONE_PIECE(buffer, length), .addr = to, .tag = tag,
                                    .context = context};
    return post_send(handle, message, FI_TAGGED, send_defaults(handle));
}

static ssize_t tagged_send_data(struct fid_ep *handle, const void *buffer, size_t length,
                                void *descriptor UNUSED, uint64_t data, fi_addr_t to, uint64_t tag,
                                void *context)
{
    struct fi_msg_tagged message = {ONE_PIECE(buffer, length), .addr = to, .tag = tag,
                                    .context = context, .data = data};
    return post_send(handle, message, FI_TAGGED, send_defaults(handle) | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_inject(struct fid_ep *handle, const void *buffer, size_t length, fi_addr_t to,
                             uint64_t tag)
{
    struct fi_msg_tagged message = {ONE_PIECE(buffer, length), .addr = to, .tag = tag};
    return post_send(handle, message, FI_TAGGED, FI_INJECT | SILENT);
}

static ssize_t tagged_inject_data(struct fid_ep *handle, const void *buffer, size_t length,
                                  uint64_t data, fi_addr_t to, uint64_t tag)
{
    struct fi_msg_tagged message = {ONE_PIECE(buffer, length), .addr = to, .tag = tag,
                                    .data = data};
    return post_send(handle, message, FI_TAGGED, FI_INJECT | SILENT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged tagged_operations = {
    .size = sizeof tagged_operations,
    .recv = tagged_receive,
    .recvv = tagged_receive_pieces,
    .recvmsg = tagged_receive_message,
    .send = tagged_send,
    .sendv = tagged_send_pieces,
    .sendmsg = tagged_send_message,
    .inject = tagged_inject,
    .senddata = tagged_send_data,
    .injectdata = tagged_inject_data,
};

/* ---- Untagged ---- */

INLINE struct fi_msg_tagged with_tag_zero(const struct fi_msg *message)
{
    return (struct fi_msg_tagged){.msg_iov = message->msg_iov,
                                  .iov_count = message->iov_count,
                                  .addr = message->addr,
                                  .context = message->context,
                                  .data = message->data};
}

static ssize_t untagged_receive_message(struct fid_ep *handle, const struct fi_msg *message,
                                        uint64_t flags)
{
    if (flags & ~(RECEIVE_DEFAULTS | RECEIVE_HINTS | IGNORED_FLAGS))
        return -FI_EBADFLAGS;
    return post_receive(handle, with_tag_zero(message), FI_MSG, flags & RECEIVE_DEFAULTS);
}

static ssize_t untagged_receive_pieces(struct fid_ep *handle, const struct iovec *pieces,
                                       void **descriptors, size_t count, fi_addr_t source,
                                       void *context)
{
    struct fi_msg message = {pieces, descriptors, count, source, context, 0};
    return untagged_receive_message(handle, &message, receive_defaults(handle));
}

static ssize_t untagged_receive(struct fid_ep *handle, void *buffer, size_t length,
                                void *descriptor UNUSED, fi_addr_t source, void *context)
{
    return untagged_receive_pieces(handle, &(struct iovec){buffer, length}, NULL, 1, source,
                                   context);
}

static ssize_t untagged_send_message(struct fid_ep *handle, const struct fi_msg *message,
                                     uint64_t flags)
{
    struct fi_msg_tagged tagged = with_tag_zero(message);
    return send_message(handle, &tagged, FI_MSG, flags);
}

static ssize_t untagged_send_pieces(struct fid_ep *handle, const struct iovec *pieces,
                                    void **descriptors, size_t count, fi_addr_t to, void *context)
{
    struct fi_msg message = {pieces, descriptors, count, to, context, 0};
    return untagged_send_message(handle, &message, send_defaults(handle));
}

static ssize_t untagged_send(struct fid_ep *handle, const void *buffer, size_t length,
                             void *descriptor UNUSED, fi_addr_t to, void *context)
{
    struct fi_msg message = {ONE_PIECE(buffer, length), .addr = to, .context = context};
    return untagged_send_message(handle, &message, send_defaults(handle));
}

static ssize_t untagged_send_data(struct fid_ep *handle, const void *buffer, size_t length,
                                  void *descriptor UNUSED, uint64_t data, fi_addr_t to,
                                  void *context)
{
    struct fi_msg message = {ONE_PIECE(buffer, length), .addr = to, .context = context,
                             .data = data};
    return untagged_send_message(handle, &message, send_defaults(handle) | FI_REMOTE_CQ_DATA);
}

static ssize_t untagged_inject(struct fid_ep *handle, const void *buffer, size_t length,
                               fi_addr_t to)
{
    struct fi_msg_tagged message = {ONE_PIECE(buffer, length), .addr = to};
    return post_send(handle, message, FI_MSG, FI_INJECT | SILENT);
}

static ssize_t untagged_inject_data(struct fid_ep *handle, const void *buffer, size_t length,
                                    uint64_t data, fi_addr_t to)
{
    struct fi_msg_tagged message = {ONE_PIECE(buffer, length), .addr = to, .data = data};
    return post_send(handle, message, FI_MSG, FI_INJECT | SILENT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg untagged_operations = {
    .size = sizeof untagged_operations,
    .recv = untagged_receive,
    .recvv = untagged_receive_pieces,
    .recvmsg = untagged_receive_message,
    .send = untagged_send,
    .sendv = untagged_send_pieces,
    .sendmsg = untagged_send_message,
    .inject = untagged_inject,
    .senddata = untagged_send_data,
    .injectdata = untagged_inject_data,
};
