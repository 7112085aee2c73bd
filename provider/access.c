/* The calls of fi_rma(3). A write ends when its bytes are in the peer's memory, whatever level of
 * completion was asked for, and an injected one is counted only then: MPICH flushes by counting. */
#include "transmit.h"

static void start_access(struct request *whole, weft_endpoint *peer, const struct transmit *access)
{
    weft_send_options options = {.data = access->data,
                                 .flags = access->flags & FI_REMOTE_CQ_DATA ? WEFT_WITH_DATA : 0};
    uint64_t offset = access->offset;
    for (size_t i = 0; i < access->local.count; offset += access->local.at[i++].iov_len) {
        const struct iovec *piece = &access->local.at[i];
        weft_op *op = request_part(whole);
        if (!op)
            return;
        request_part_started(
            op, access->outlet == OUTLET_READ
                    ? weft_get(peer, access->key, offset, piece->iov_base, piece->iov_len, op)
                    : weft_put_with(peer, access->key, offset, piece->iov_base, piece->iov_len,
                                    &options, op));
    }
}

/* `direction` is FI_READ or FI_WRITE. */
static ssize_t post(struct fid_ep *handle, const struct fi_msg_rma *message, uint64_t direction,
                    uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)handle;
    if (message->iov_count > PIECE_LIMIT || message->rma_iov_count != 1)
        return -FI_EINVAL;
    size_t length = pieces_length(message->msg_iov, message->iov_count);
    if (length > message->rma_iov->len)
        return -FI_EINVAL;
    if (direction == FI_READ)
        flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
    if ((flags & FI_INJECT) && length > INJECT_LIMIT)
        return -FI_EMSGSIZE;

    struct transmit access = {
        .start = start_access,
        .outlet = direction == FI_READ ? OUTLET_READ : OUTLET_WRITE,
        .kind = FI_RMA | direction,
        .flags = flags,
        .address = message->addr,
        .context = message->context,
        .local = pieces_of(message->msg_iov, message->iov_count),
        /* The peer hears of a write with data once, with its whole length, so it is one put. */
        .in_one_piece = (flags & FI_REMOTE_CQ_DATA) && message->iov_count != 1,
        .data = message->data,
        .key = message->rma_iov->key,
        .offset = message->rma_iov->addr};
    domain_enter(endpoint->domain);
    int error = transmit_post(endpoint, &access);
    domain_leave(endpoint->domain);
    return error;
}

static ssize_t post_at(struct fid_ep *handle, struct fi_msg_rma message, uint64_t offset,
                       uint64_t key, uint64_t direction, uint64_t flags)
{
    message.rma_iov = &(struct fi_rma_iov){.addr = offset, .len = SIZE_MAX, .key = key};
    message.rma_iov_count = 1;
    return post(handle, &message, direction, flags | ((struct endpoint *)handle)->transmit_flags);
}

static ssize_t read_message(struct fid_ep *handle, const struct fi_msg_rma *message, uint64_t flags)
{
    return flags & ~TRANSMIT_FLAGS ? -FI_EBADFLAGS : post(handle, message, FI_READ, flags);
}

static ssize_t read_pieces(struct fid_ep *handle, const struct iovec *pieces,
                           void **descriptors UNUSED, size_t count, fi_addr_t from, uint64_t offset,
                           uint64_t key, void *context)
{
    struct fi_msg_rma message = {
        .msg_iov = pieces, .iov_count = count, .addr = from, .context = context};
    return post_at(handle, message, offset, key, FI_READ, 0);
}

static ssize_t read_buffer(struct fid_ep *handle, void *buffer, size_t length,
                           void *descriptor UNUSED, fi_addr_t from, uint64_t offset, uint64_t key,
                           void *context)
{
    return read_pieces(handle, &(struct iovec){buffer, length}, NULL, 1, from, offset, key,
                       context);
}

static ssize_t write_message(struct fid_ep *handle, const struct fi_msg_rma *message,
                             uint64_t flags)
{
    return flags & ~TRANSMIT_FLAGS ? -FI_EBADFLAGS : post(handle, message, FI_WRITE, flags);
}

static ssize_t write_pieces(struct fid_ep *handle, const struct iovec *pieces,
                            void **descriptors UNUSED, size_t count, fi_addr_t to, uint64_t offset,
                            uint64_t key, void *context)
{
    struct fi_msg_rma message = {
        .msg_iov = pieces, .iov_count = count, .addr = to, .context = context};
    return post_at(handle, message, offset, key, FI_WRITE, 0);
}

static ssize_t write_buffer(struct fid_ep *handle, const void *buffer, size_t length,
                            void *descriptor UNUSED, fi_addr_t to, uint64_t offset, uint64_t key,
                            void *context)
{
    return write_pieces(handle, &(struct iovec){(void *)buffer, length}, NULL, 1, to, offset, key,
                        context);
}

static ssize_t write_data(struct fid_ep *handle, const void *buffer, size_t length,
                          void *descriptor UNUSED, uint64_t data, fi_addr_t to, uint64_t offset,
                          uint64_t key, void *context)
{
    struct fi_msg_rma message = {ONE_PIECE(buffer, length), .addr = to, .context = context,
                                 .data = data};
    return post_at(handle, message, offset, key, FI_WRITE, FI_REMOTE_CQ_DATA);
}

static ssize_t inject(struct fid_ep *handle, const void *buffer, size_t length, fi_addr_t to,
                      uint64_t offset, uint64_t key)
{
    struct fi_msg_rma message = {ONE_PIECE(buffer, length), .addr = to};
    return post_at(handle, message, offset, key, FI_WRITE, FI_INJECT | SILENT);
}

static ssize_t inject_data(struct fid_ep *handle, const void *buffer, size_t length, uint64_t data,
                           fi_addr_t to, uint64_t offset, uint64_t key)
{
    struct fi_msg_rma message = {ONE_PIECE(buffer, length), .addr = to, .data = data};
    return post_at(handle, message, offset, key, FI_WRITE, FI_INJECT | SILENT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma access_operations = {
    .size = sizeof access_operations,
    .read = read_buffer,
    .readv = read_pieces,
    .readmsg = read_message,
    .write = write_buffer,
    .writev = write_pieces,
    .writemsg = write_message,
    .inject = inject,
    .writedata = write_data,
    .injectdata = inject_data,
};
