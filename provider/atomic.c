/* The calls of fi_atomic(3), for the types and operations that Weft has: one aligned word of 32 or
 * 64 bits at a time. An MPI does the others itself, with locks or messages. */
#include "request.h"

#include <string.h>

enum family { PLAIN, FETCHING, COMPARING };

/* One call, whichever form it came in. */
struct atomic {
    enum family family;
    enum fi_datatype type;
    enum fi_op operation;
    size_t count;
    const void *operand, *compare;
    void *result;
    fi_addr_t address;
    uint64_t offset, key;
    void *context;
};

static bool is_integer(enum fi_datatype type)
{
    return type == FI_INT32 || type == FI_UINT32 || type == FI_INT64 || type == FI_UINT64;
}

static size_t width_of(enum fi_datatype type)
{
    if (type == FI_INT32 || type == FI_UINT32 || type == FI_FLOAT)
        return sizeof(uint32_t);
    return is_integer(type) || type == FI_DOUBLE ? sizeof(uint64_t) : 0;
}

/* Floating-point words can be read and written, which takes no arithmetic. */
static bool translate(enum family family, enum fi_datatype type, enum fi_op operation,
                      weft_atomic *kind)
{
    if (width_of(type) == 0 || (family == COMPARING) != (operation == FI_CSWAP))
        return false;
    switch (operation) {
    case FI_ATOMIC_READ:
        *kind = WEFT_ATOMIC_ADD;
        return family == FETCHING;
    case FI_ATOMIC_WRITE:
        *kind = WEFT_ATOMIC_SWAP;
        return true;
    case FI_SUM:
        *kind = WEFT_ATOMIC_ADD;
        break;
    case FI_BAND:
        *kind = WEFT_ATOMIC_AND;
        break;
    case FI_BOR:
        *kind = WEFT_ATOMIC_OR;
        break;
    case FI_BXOR:
        *kind = WEFT_ATOMIC_XOR;
        break;
    case FI_CSWAP:
        *kind = WEFT_ATOMIC_COMPARE_SWAP;
        break;
    default:
        return false;
    }
    return is_integer(type);
}

static int check(enum family family, enum fi_datatype type, enum fi_op operation, size_t *count)
{
    weft_atomic kind;
    if (!translate(family, type, operation, &kind))
        return -FI_EOPNOTSUPP;
    *count = 1;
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
    attributes->size = width_of(type);
    return check(family, type, operation, &attributes->count);
}

static weft_status start(weft_endpoint *peer, const struct atomic *atomic, weft_atomic kind,
                         weft_op *op)
{
    union {
        uint32_t narrow;
        uint64_t wide;
    } operand = {.wide = 0}, compare = {.wide = 0};
    size_t width = width_of(atomic->type);
    if (atomic->operation != FI_ATOMIC_READ)
        memcpy(&operand, atomic->operand, width);
    if (atomic->family == COMPARING)
        memcpy(&compare, atomic->compare, width);
    if (width == sizeof(uint32_t))
        return weft_atomic32(peer, atomic->key, atomic->offset, kind, operand.narrow,
                             compare.narrow, atomic->result, op);
    return weft_atomic64(peer, atomic->key, atomic->offset, kind, operand.wide, compare.wide,
                         atomic->result, op);
}

static ssize_t post(struct fid_ep *handle, const struct atomic *atomic, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)handle;
    weft_atomic kind;
    if (!translate(atomic->family, atomic->type, atomic->operation, &kind))
        return -FI_EOPNOTSUPP;
    if (atomic->count > 1)
        return -FI_EMSGSIZE;
    if (atomic->count == 0 || (!atomic->operand && atomic->operation != FI_ATOMIC_READ) ||
        (atomic->family != PLAIN && !atomic->result) ||
        (atomic->family == COMPARING && !atomic->compare))
        return -FI_EINVAL;

    struct request *whole;
    bool plain = atomic->family == PLAIN;
    domain_enter(endpoint->domain);
    int error = request_open_whole(endpoint, plain ? OUTLET_WRITE : OUTLET_READ,
                                   FI_ATOMIC | (plain ? FI_WRITE : FI_READ), flags, atomic->address,
                                   atomic->context, &whole);
    if (!error) {
        weft_op *op = request_part(whole);
        if (op)
            request_part_started(op, start(whole->peer, atomic, kind, op));
        request_release_parts(whole);
    }
    domain_leave(endpoint->domain);
    return error;
}

static uint64_t defaults(const struct fid_ep *handle)
{
    return ((const struct endpoint *)handle)->transmit_flags;
}

/* Returns the number of elements in a list, and where the first of them is. */
static size_t elements(const struct fi_ioc *list, size_t length, void **first)
{
    size_t count = 0;
    *first = NULL;
    for (size_t i = 0; list && i < length; count += list[i++].count)
        if (count == 0 && list[i].count > 0)
            *first = list[i].addr;
    return count;
}

static ssize_t post_message(struct fid_ep *handle, enum family family,
                            const struct fi_msg_atomic *message, const struct fi_ioc *compares,
                            size_t compare_count, const struct fi_ioc *results, size_t result_count,
                            uint64_t flags)
{
    if (flags & ~(TRANSMIT_DEFAULTS | FI_MORE))
        return -FI_EBADFLAGS;
    if (message->rma_iov_count != 1)
        return -FI_EINVAL;
    void *operand, *compare, *result;
    size_t operands = elements(message->msg_iov, message->iov_count, &operand);
    size_t fetched = elements(results, result_count, &result);
    elements(compares, compare_count, &compare);
    struct atomic atomic = {family,
                            message->datatype,
                            message->op,
                            message->op == FI_ATOMIC_READ ? fetched : operands,
                            operand,
                            compare,
                            result,
                            message->addr,
                            message->rma_iov->addr,
                            message->rma_iov->key,
                            message->context};
    return post(handle, &atomic, flags);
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

static ssize_t plain_buffer(struct fid_ep *handle, const void *operand, size_t count,
                            void *descriptor UNUSED, fi_addr_t to, uint64_t offset, uint64_t key,
                            enum fi_datatype type, enum fi_op operation, void *context)
{
    struct atomic atomic = {PLAIN, type, operation, count, operand, NULL,
                            NULL,  to,   offset,    key,   context};
    return post(handle, &atomic, defaults(handle));
}

static ssize_t inject(struct fid_ep *handle, const void *operand, size_t count, fi_addr_t to,
                      uint64_t offset, uint64_t key, enum fi_datatype type, enum fi_op operation)
{
    struct atomic atomic = {PLAIN, type, operation, count, operand, NULL,
                            NULL,  to,   offset,    key,   NULL};
    return post(handle, &atomic, FI_INJECT | SILENT);
}

static ssize_t fetch_buffer(struct fid_ep *handle, const void *operand, size_t count,
                            void *descriptor UNUSED, void *result, void *result_descriptor UNUSED,
                            fi_addr_t to, uint64_t offset, uint64_t key, enum fi_datatype type,
                            enum fi_op operation, void *context)
{
    struct atomic atomic = {FETCHING, type, operation, count, operand, NULL,
                            result,   to,   offset,    key,   context};
    return post(handle, &atomic, defaults(handle));
}

static ssize_t compare_buffer(struct fid_ep *handle, const void *operand, size_t count,
                              void *descriptor UNUSED, const void *compare,
                              void *compare_descriptor UNUSED, void *result,
                              void *result_descriptor UNUSED, fi_addr_t to, uint64_t offset,
                              uint64_t key, enum fi_datatype type, enum fi_op operation,
                              void *context)
{
    struct atomic atomic = {COMPARING, type, operation, count, operand, compare,
                            result,    to,   offset,    key,   context};
    return post(handle, &atomic, defaults(handle));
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
