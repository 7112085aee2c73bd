/* The program's calls for remote access. What cannot end at once joins the backlog. */
#include "core/access.h"

#include "core/access_ways.h"
#include "core/backlog.h"

enum { ATOMIC_FRAME = 43 };

/* Returns the region if the endpoint can take an access right now and has it attached. */
static inline const struct remote *ready_remote(struct peer *peer, weft_key key)
{
    return likely(peer && peer->clear) ? remote_find(peer, key) : NULL;
}

static struct op *aim(struct op *op, weft_key key, uint64_t offset, const void *buffer,
                      size_t length)
{
    op->tag = key;
    op->data = 0;
    op->access.offset = offset;
    op->cursor = cursor_of(buffer, length);
    op->length = length;
    return op;
}

static struct op *begin(weft_op *outer, weft_endpoint *endpoint, enum op_kind kind, weft_key key,
                        uint64_t offset, const void *buffer, size_t length)
{
    return aim(op_begin(outer, endpoint->worker, endpoint, kind), key, offset, buffer, length);
}

/* An access without an operation cannot wait for the owner's answer, so it goes as a frame. */
static uint8_t *reserve_unobserved(struct peer *peer, size_t length)
{
    return peer && peer->clear ? backlog_reserve(peer, length, NULL) : NULL;
}

static weft_status commit_unobserved(struct peer *peer, size_t frame_length, size_t bytes)
{
    weft_status status = backlog_commit(peer, frame_length, NULL);
    if (status == WEFT_OK) {
        peer->unconfirmed = true;
        peer->accesses++;
        peer->bytes_sent += bytes;
    }
    return status;
}

static __attribute__((noinline)) weft_status
put_slowly(weft_endpoint *endpoint, weft_key key, uint64_t offset, const void *buffer,
           size_t length, const weft_send_options *options, weft_op *outer)
{
    uint64_t data = options->flags & WEFT_WITH_DATA ? options->data : 0;
    if (outer) {
        struct op *op = begin(outer, endpoint, OP_PUT, key, offset, buffer, length);
        op->flags = (uint8_t)options->flags;
        op->data = data;
        return backlog_submit(op);
    }
    struct peer *peer = endpoint->peer;
    uint8_t *frame = length <= WEFT_TRY_MAX ? reserve_unobserved(peer, PUT_HEAD + length) : NULL;
    if (!frame)
        return backlog_not_now(endpoint, length);
    write_bytes(write_put(frame, options->flags, 0, key, offset, length, data), buffer, length);
    return commit_unobserved(peer, PUT_HEAD + length, length);
}

static inline const char *buffer_problem(const weft_endpoint *endpoint, const void *buffer,
                                         size_t length, const weft_op *op)
{
    if (unlikely(!endpoint || (op && !op_is_free(op))))
        return "the endpoint is NULL";
    return unlikely((!buffer && length) || length > PTRDIFF_MAX)
               ? "the buffer is NULL, or its length is impossible"
               : NULL;
}

static inline __attribute__((always_inline)) weft_status
put(weft_endpoint *endpoint, weft_key key, uint64_t offset, const void *buffer, size_t length,
    const weft_send_options *options, weft_op *op)
{
    const char *problem = buffer_problem(endpoint, buffer, length, op);
    if (unlikely(problem))
        return op_invalid(op, problem);
    weft_worker *worker = endpoint->worker;
    worker_enter(worker);
    weft_status status;
    struct peer *peer = endpoint->peer;
    const struct remote *remote = ready_remote(peer, key);
    uint8_t *target = remote ? mapped_at(remote, WEFT_ACCESS_WRITE, offset, length) : NULL;
    if (likely(target && !(options->flags & WEFT_WITH_DATA) && (op || length <= WEFT_TRY_MAX))) {
        put_mapped(peer, target, buffer, length);
        status = op_answer(op, mapped_outcome(peer, remote));
    } else {
        status = put_slowly(endpoint, key, offset, buffer, length, options, op);
    }
    worker_leave(worker);
    return status;
}

static const weft_send_options plain;

weft_status weft_put(weft_endpoint *endpoint, weft_key key, uint64_t offset, const void *buffer,
                     size_t length, weft_op *op)
{
    return put(endpoint, key, offset, buffer, length, &plain, op);
}

weft_status weft_put_with(weft_endpoint *endpoint, weft_key key, uint64_t offset,
                          const void *buffer, size_t length, const weft_send_options *options,
                          weft_op *op)
{
    if (options && options->flags & ~(WEFT_WITH_DATA | WEFT_LOCAL))
        return op_invalid(op, "a put takes only the flags WEFT_WITH_DATA and WEFT_LOCAL");
    return put(endpoint, key, offset, buffer, length, options ? options : &plain, op);
}

weft_status weft_get(weft_endpoint *endpoint, weft_key key, uint64_t offset, void *buffer,
                     size_t length, weft_op *op)
{
    const char *problem = buffer_problem(endpoint, buffer, length, op);
    if (unlikely(problem || !op))
        return op_invalid(op, problem ? problem : "a get needs an operation");
    weft_worker *worker = endpoint->worker;
    worker_enter(worker);
    weft_status status;
    struct peer *peer = endpoint->peer;
    const struct remote *remote = ready_remote(peer, key);
    const uint8_t *source = remote ? mapped_at(remote, WEFT_ACCESS_READ, offset, length) : NULL;
    if (likely(source)) {
        get_mapped(peer, source, buffer, length);
        status = op_answer(op, mapped_outcome(peer, remote));
    } else {
        status = backlog_submit(begin(op, endpoint, OP_GET, key, offset, buffer, length));
    }
    worker_leave(worker);
    return status;
}

static __attribute__((noinline)) weft_status atomic_slowly(weft_endpoint *endpoint, weft_key key,
                                                           uint64_t offset, struct atomic atomic,
                                                           void *old, weft_op *outer)
{
    /* Without an operation it goes as a frame, unless that could be the wrong kind of atomic or be
     * overtaken by the next one. Then the core keeps an operation of its own. */
    struct peer *peer = endpoint->peer;
    const struct remote *remote = ready_remote(peer, key);
    if (outer || (peer && peer->clear && peer->link->class->attach &&
                  (!remote || remote->access & WEFT_ACCESS_ATOMIC))) {
        struct op *op = outer ? op_begin(outer, endpoint->worker, endpoint, OP_ATOMIC)
                              : op_new(endpoint, OP_ATOMIC);
        if (!op)
            return cause_no_memory(last_error());
        op->flags = outer ? 0 : OP_UNOBSERVED;
        op->access.atomic = (uint8_t)atomic.kind;
        op->access.width = (uint8_t)atomic.width;
        op->access.operand = atomic.operand;
        op->access.compare = atomic.compare;
        op->access.old = old;
        return backlog_submit(aim(op, key, offset, NULL, atomic.width));
    }
    uint8_t *frame = reserve_unobserved(peer, ATOMIC_FRAME);
    if (!frame)
        return backlog_not_now(endpoint, 0);
    write_atomic(frame, 0, key, offset, atomic);
    return commit_unobserved(peer, ATOMIC_FRAME, 0);
}

static inline __attribute__((always_inline)) weft_status atomic_any(weft_endpoint *endpoint,
                                                                    weft_key key, uint64_t offset,
                                                                    struct atomic atomic, void *old,
                                                                    weft_op *op)
{
    if (unlikely(!endpoint || (op && !op_is_free(op))))
        return op_invalid(op, "the endpoint is NULL");
    if (unlikely((unsigned)atomic.kind > WEFT_ATOMIC_COMPARE_SWAP || (old && !op)))
        return op_invalid(op, "the kind of atomic is unknown, or it fetches without an operation");
    weft_worker *worker = endpoint->worker;
    worker_enter(worker);
    weft_status status;
    struct peer *peer = endpoint->peer;
    const struct remote *remote = ready_remote(peer, key);
    uint8_t *word = remote ? mapped_at(remote, WEFT_ACCESS_ATOMIC, offset, atomic.width) : NULL;
    if (likely(word)) {
        atomic_mapped(word, atomic, old);
        status = op_answer(op, mapped_outcome(peer, remote));
    } else {
        status = atomic_slowly(endpoint, key, offset, atomic, old, op);
    }
    worker_leave(worker);
    return status;
}

weft_status weft_atomic64(weft_endpoint *endpoint, weft_key key, uint64_t offset, weft_atomic kind,
                          uint64_t operand, uint64_t compare, uint64_t *old, weft_op *op)
{
    return atomic_any(endpoint, key, offset, (struct atomic){kind, 8, operand, compare}, old, op);
}

weft_status weft_atomic32(weft_endpoint *endpoint, weft_key key, uint64_t offset, weft_atomic kind,
                          uint32_t operand, uint32_t compare, uint32_t *old, weft_op *op)
{
    return atomic_any(endpoint, key, offset, (struct atomic){kind, 4, operand, compare}, old, op);
}

static weft_status submit_bare(weft_endpoint *endpoint, enum op_kind kind, weft_key key,
                               weft_op *op)
{
    if (!endpoint || !op_is_free(op))
        return op_invalid(op, "the endpoint or the operation is NULL");
    weft_worker *worker = endpoint->worker;
    worker_enter(worker);
    weft_status status = backlog_submit(begin(op, endpoint, kind, key, 0, NULL, 0));
    worker_leave(worker);
    return status;
}

weft_status weft_key_import(weft_endpoint *endpoint, weft_key key, weft_op *op)
{
    return submit_bare(endpoint, OP_IMPORT, key, op);
}

weft_status weft_flush(weft_endpoint *endpoint, weft_op *op)
{
    return submit_bare(endpoint, OP_FLUSH, 0, op);
}

weft_status weft_fence(weft_endpoint *endpoint)
{
    if (!endpoint)
        return api_null("the endpoint");
    worker_enter(endpoint->worker);
    weft_status status = WEFT_OK;
    struct peer *peer = endpoint->peer;
    if (peer && peer->clear && !peer->unordered && !access_needs_round_trip(peer, OP_FENCE)) {
        atomic_thread_fence(memory_order_seq_cst);
    } else if (peer || endpoint->failure) {
        struct op *fence = op_new(endpoint, OP_FENCE);
        status = fence ? backlog_submit(fence) : cause_no_memory(last_error());
    }
    worker_leave(endpoint->worker);
    return status;
}
