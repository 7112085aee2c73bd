/* The calls of fi_atomic(3), each of which becomes an accumulate. */
#include "transmit.h"

enum { LENGTH_LIMIT = 1 << 30 }; /* bytes in one call, so that a caller can count them in an int */

enum family { PLAIN, FETCHING, COMPARING };

static const weft_type types[] = {
    [FI_INT8] = WEFT_TYPE_INT8,
    [FI_UINT8] = WEFT_TYPE_UINT8,
    [FI_INT16] = WEFT_TYPE_INT16,
    [FI_UINT16] = WEFT_TYPE_UINT16,
    [FI_INT32] = WEFT_TYPE_INT32,
    [FI_UINT32] = WEFT_TYPE_UINT32,
    [FI_INT64] = WEFT_TYPE_INT64,
    [FI_UINT64] = WEFT_TYPE_UINT64,
    [FI_INT128] = WEFT_TYPE_INT128,
    [FI_UINT128] = WEFT_TYPE_UINT128,
    [FI_FLOAT] = WEFT_TYPE_FLOAT,
    [FI_DOUBLE] = WEFT_TYPE_DOUBLE,
    [FI_LONG_DOUBLE] = WEFT_TYPE_LONG_DOUBLE,
    [FI_FLOAT_COMPLEX] = WEFT_TYPE_FLOAT_COMPLEX,
    [FI_DOUBLE_COMPLEX] = WEFT_TYPE_DOUBLE_COMPLEX,
    [FI_LONG_DOUBLE_COMPLEX] = WEFT_TYPE_LONG_DOUBLE_COMPLEX,
};

static const weft_reduction reductions[] = {
    [FI_MIN] = WEFT_REDUCE_MIN,           [FI_MAX] = WEFT_REDUCE_MAX,
    [FI_SUM] = WEFT_REDUCE_SUM,           [FI_PROD] = WEFT_REDUCE_PRODUCT,
    [FI_LOR] = WEFT_REDUCE_LOGICAL_OR,    [FI_LAND] = WEFT_REDUCE_LOGICAL_AND,
    [FI_LXOR] = WEFT_REDUCE_LOGICAL_XOR,  [FI_BOR] = WEFT_REDUCE_OR,
    [FI_BAND] = WEFT_REDUCE_AND,          [FI_BXOR] = WEFT_REDUCE_XOR,
    [FI_ATOMIC_READ] = WEFT_REDUCE_READ,  [FI_ATOMIC_WRITE] = WEFT_REDUCE_WRITE,
    [FI_CSWAP] = WEFT_REDUCE_SWAP_EQ,     [FI_CSWAP_NE] = WEFT_REDUCE_SWAP_NE,
    [FI_CSWAP_LE] = WEFT_REDUCE_SWAP_LE,  [FI_CSWAP_LT] = WEFT_REDUCE_SWAP_LT,
    [FI_CSWAP_GE] = WEFT_REDUCE_SWAP_GE,  [FI_CSWAP_GT] = WEFT_REDUCE_SWAP_GT,
    [FI_MSWAP] = WEFT_REDUCE_SWAP_MASKED,
};

/* Returns the bytes in an element, or 0 if this family of calls has no such operation on it. */
static size_t width_of(enum family family, enum fi_datatype type, enum fi_op operation)
{
    if ((unsigned)type > FI_UINT128 || (unsigned)operation > FI_MSWAP ||
        (family == COMPARING) != (operation >= FI_CSWAP) ||
        (family == PLAIN && operation == FI_ATOMIC_READ))
        return 0;
    return weft_accumulate_width(types[type], reductions[operation]);
}

static int check(enum family family, enum fi_datatype type, enum fi_op operation, size_t *count)
{
    size_t width = width_of(family, type, operation);
    if (width == 0)
        return -FI_EOPNOTSUPP;
    *count = LENGTH_LIMIT / width;
    return 0;
}

int atomic_query(struct fid_domain *domain UNUSED, enum fi_datatype type, enum fi_op operation,
                 struct fi_atomic_attr *attributes, uint64_t flags)
{
    if (flags == FI_TAGGED)
        return -FI_EOPNOTSUPP;
    if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
        return -FI_EBADFLAGS;
    enum family family = !flags ? PLAIN : flags == FI_FETCH_ATOMIC ? FETCHING : COMPARING;
    attributes->size = width_of(family, type, operation);
    return check(family, type, operation, &attributes->count);
}

/* Drops the pieces that are used up, and shortens `run` to the next one, if there is any. */
static void *next_run(struct pieces *pieces, size_t *index, size_t *run)
{
    while (*index < pieces->count && pieces->at[*index].iov_len == 0)
        ++*index;
    if (*index == pieces->count)
        return NULL;
    if (pieces->at[*index].iov_len < *run)
        *run = pieces->at[*index].iov_len;
    return pieces->at[*index].iov_base;
}

/* The three lists may be cut at different places. Each run that none of them cuts is one part. */
static void start_atomic(struct request *whole, weft_endpoint *peer, const struct transmit *atomic)
{
    struct pieces lists[] = {atomic->local, atomic->compares, atomic->results};
    size_t index[3] = {0}, width = weft_accumulate_width(atomic->type, atomic->reduction);
    for (uint64_t offset = atomic->offset;;) {
        size_t run = SIZE_MAX;
        weft_accumulation accumulation = {.type = atomic->type, .reduction = atomic->reduction};
        accumulation.operands = next_run(&lists[0], &index[0], &run);
        accumulation.compares = next_run(&lists[1], &index[1], &run);
        accumulation.old = next_run(&lists[2], &index[2], &run);
        accumulation.count = run / width;
        weft_op *op = run == SIZE_MAX ? NULL : request_part(whole);
        if (!op)
            return;
        request_part_started(op, weft_accumulate(peer, atomic->key, offset, &accumulation, op));
        offset += run;
        for (size_t i = 0; i < 3; i++) {
            if (index[i] < lists[i].count) {
                struct iovec *piece = &lists[i].at[index[i]];
                *piece = (struct iovec){(char *)piece->iov_base + run, piece->iov_len - run};
            }
        }
    }
}

/* Takes the first `count` elements of a list. Returns false if it does not have them. */
static bool take_elements(struct pieces *pieces, const struct fi_ioc *list, size_t length,
                          size_t count, size_t width)
{
    if (!list || length > PIECE_LIMIT)
        return false;
    for (size_t i = 0; i < length && count > 0; i++) {
        size_t taken = list[i].count < count ? list[i].count : count;
        if (taken > 0 && !list[i].addr)
            return false;
        pieces->at[pieces->count++] = (struct iovec){list[i].addr, taken * width};
        count -= taken;
    }
    return count == 0;
}

/* Stops short of overflow, as any count that large is refused. */
static size_t count_elements(const struct fi_ioc *list, size_t length)
{
    size_t count = 0;
    for (size_t i = 0; list && i < length; i++)
        count += list[i].count <= LENGTH_LIMIT ? list[i].count : LENGTH_LIMIT + 1;
    return count;
}

static ssize_t post_message(struct fid_ep *handle, enum family family,
                            const struct fi_msg_atomic *message, const struct fi_ioc *compares,
                            size_t compare_count, const struct fi_ioc *results, size_t result_count,
                            uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)handle;
    if (flags & ~(TRANSMIT_DEFAULTS | FI_FENCE | FI_MORE | SILENT))
        return -FI_EBADFLAGS;
    size_t width = width_of(family, message->datatype, message->op);
    if (width == 0)
        return -FI_EOPNOTSUPP;
    if (endpoint->doubts_signs && (message->op == FI_MIN || message->op == FI_MAX) &&
        (message->datatype == FI_UINT32 || message->datatype == FI_UINT64)) {
        error_print("Open MPI's MPI_MIN and MPI_MAX would ignore signs: use weft run, or add "
                    "--mca osc_rdma_acc_use_amo 0");
        return -FI_EOPNOTSUPP;
    }
    bool reads = message->op == FI_ATOMIC_READ;
    size_t count = reads ? count_elements(results, result_count)
                         : count_elements(message->msg_iov, message->iov_count);
    if (reads)
        flags &= ~FI_INJECT;
    if (count > (flags & FI_INJECT ? INJECT_LIMIT : LENGTH_LIMIT) / width)
        return -FI_EMSGSIZE;
    if (count == 0 || message->rma_iov_count != 1)
        return -FI_EINVAL;

    struct transmit atomic = {.start = start_atomic,
                              .outlet = family == PLAIN ? OUTLET_WRITE : OUTLET_READ,
                              .kind = FI_ATOMIC | (family == PLAIN ? FI_WRITE : FI_READ),
                              .flags = flags,
                              .address = message->addr,
                              .context = message->context,
                              .key = message->rma_iov->key,
                              .offset = message->rma_iov->addr,
                              .type = types[message->datatype],
                              .reduction = reductions[message->op]};
    if ((!reads &&
         !take_elements(&atomic.local, message->msg_iov, message->iov_count, count, width)) ||
        (family == COMPARING &&
         !take_elements(&atomic.compares, compares, compare_count, count, width)) ||
        (family != PLAIN && !take_elements(&atomic.results, results, result_count, count, width)))
        return -FI_EINVAL;
    domain_enter(endpoint->domain);
    int error = transmit_post(endpoint, &atomic);
    domain_leave(endpoint->domain);
    return error;
}

static uint64_t defaults(const struct fid_ep *handle)
{
    return ((const struct endpoint *)handle)->transmit_flags;
}

static ssize_t plain_message(struct fid_ep *handle, const struct fi_msg_atomic *message,
                             uint64_t flags)
{
    return post_message(handle, PLAIN, message, NULL, 0, NULL, 0, flags);
}

static ssize_t fetch_message(struct fid_ep *handle, const struct fi_msg_atomic *message,
                             struct fi_ioc *results, void **result_descriptors UNUSED,
                             size_t result_count, uint64_t flags)
{
    return post_message(handle, FETCHING, message, NULL, 0, results, result_count, flags);
}

static ssize_t compare_message(struct fid_ep *handle, const struct fi_msg_atomic *message,
                               const struct fi_ioc *compares, void **compare_descriptors UNUSED,
                               size_t compare_count, struct fi_ioc *results,
                               void **result_descriptors UNUSED, size_t result_count,
                               uint64_t flags)
{
    return post_message(handle, COMPARING, message, compares, compare_count, results, result_count,
                        flags);
}

static ssize_t plain_list(struct fid_ep *handle, const struct fi_ioc *list, void **descriptors,
                          size_t length, fi_addr_t to, uint64_t offset, uint64_t key,
                          enum fi_datatype type, enum fi_op operation, void *context)
{
    struct fi_rma_ioc target = {offset, 1, key};
    struct fi_msg_atomic message = {list, descriptors, length,    to,      &target,
                                    1,    type,        operation, context, 0};
    return plain_message(handle, &message, defaults(handle));
}

static ssize_t fetch_list(struct fid_ep *handle, const struct fi_ioc *list, void **descriptors,
                          size_t length, struct fi_ioc *results, void **result_descriptors UNUSED,
                          size_t result_count, fi_addr_t to, uint64_t offset, uint64_t key,
                          enum fi_datatype type, enum fi_op operation, void *context)
{
    struct fi_rma_ioc target = {offset, 1, key};
    struct fi_msg_atomic message = {list, descriptors, length,    to,      &target,
                                    1,    type,        operation, context, 0};
    return fetch_message(handle, &message, results, NULL, result_count, defaults(handle));
}

static ssize_t compare_list(struct fid_ep *handle, const struct fi_ioc *list, void **descriptors,
                            size_t length, const struct fi_ioc *compares,
                            void **compare_descriptors UNUSED, size_t compare_count,
                            struct fi_ioc *results, void **result_descriptors UNUSED,
                            size_t result_count, fi_addr_t to, uint64_t offset, uint64_t key,
                            enum fi_datatype type, enum fi_op operation, void *context)
{
    struct fi_rma_ioc target = {offset, 1, key};
    struct fi_msg_atomic message = {list, descriptors, length,    to,      &target,
                                    1,    type,        operation, context, 0};
    return post_message(handle, COMPARING, &message, compares, compare_count, results, result_count,
                        defaults(handle));
}

#define ONE_RUN(buffer, count) &(struct fi_ioc){(void *)(buffer), (count)}, NULL, 1

static ssize_t plain_buffer(struct fid_ep *handle, const void *operand, size_t count,
                            void *descriptor UNUSED, fi_addr_t to, uint64_t offset, uint64_t key,
                            enum fi_datatype type, enum fi_op operation, void *context)
{
    return plain_list(handle, ONE_RUN(operand, count), to, offset, key, type, operation, context);
}

static ssize_t inject(struct fid_ep *handle, const void *operand, size_t count, fi_addr_t to,
                      uint64_t offset, uint64_t key, enum fi_datatype type, enum fi_op operation)
{
    struct fi_rma_ioc target = {offset, count, key};
    struct fi_msg_atomic message = {
        ONE_RUN(operand, count), to, &target, 1, type, operation, NULL, 0};
    return plain_message(handle, &message, FI_INJECT | SILENT);
}

static ssize_t fetch_buffer(struct fid_ep *handle, const void *operand, size_t count,
                            void *descriptor UNUSED, void *result, void *result_descriptor UNUSED,
                            fi_addr_t to, uint64_t offset, uint64_t key, enum fi_datatype type,
                            enum fi_op operation, void *context)
{
    return fetch_list(handle, ONE_RUN(operand, count), ONE_RUN(result, count), to, offset, key,
                      type, operation, context);
}

static ssize_t compare_buffer(struct fid_ep *handle, const void *operand, size_t count,
                              void *descriptor UNUSED, const void *compare,
                              void *compare_descriptor UNUSED, void *result,
                              void *result_descriptor UNUSED, fi_addr_t to, uint64_t offset,
                              uint64_t key, enum fi_datatype type, enum fi_op operation,
                              void *context)
{
    return compare_list(handle, ONE_RUN(operand, count), ONE_RUN(compare, count),
                        ONE_RUN(result, count), to, offset, key, type, operation, context);
}

static int plain_valid(struct fid_ep *handle UNUSED, enum fi_datatype type, enum fi_op operation,
                       size_t *count)
{
    return check(PLAIN, type, operation, count);
}

static int fetch_valid(struct fid_ep *handle UNUSED, enum fi_datatype type, enum fi_op operation,
                       size_t *count)
{
    return check(FETCHING, type, operation, count);
}

static int compare_valid(struct fid_ep *handle UNUSED, enum fi_datatype type, enum fi_op operation,
                         size_t *count)
{
    return check(COMPARING, type, operation, count);
}

struct fi_ops_atomic atomic_operations = {
    .size = sizeof atomic_operations,
    .write = plain_buffer,
    .writev = plain_list,
    .writemsg = plain_message,
    .inject = inject,
    .readwrite = fetch_buffer,
    .readwritev = fetch_list,
    .readwritemsg = fetch_message,
    .compwrite = compare_buffer,
    .compwritev = compare_list,
    .compwritemsg = compare_message,
    .writevalid = plain_valid,
    .readwritevalid = fetch_valid,
    .compwritevalid = compare_valid,
};
