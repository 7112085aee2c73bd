/* The program's calls for remote access. What cannot end at once joins the backlog. */
#include "core/access.h"

#include "core/access_ways.h"
#include "core/backlog.h"

enum { ATOMIC_FRAME = 43 };

/* Returns the region if the endpoint can take an access right now and has it attached. */
static inline const struct remote *ready_remote(struct peer *peer, weft_key key)
{
    const struct remote *remote = likely(peer && peer->accessible) ? remote_find(peer, key) : NULL;
    return remote && (!remote->link.mapped || likely(remote_is_alive(peer)) ||
                      remote_probe(peer) == WEFT_OK)
               ? remote
               : NULL;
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

static struct op *begin(weft_op *outer, struct endpoint *endpoint, enum op_kind kind, weft_key key,
                        uint64_t offset, const void *buffer, size_t length)
{
    return aim(op_begin(outer, endpoint->worker, endpoint, kind), key, offset, buffer, length);
}

/* An access without an operation may pass messages that wait for credit, but no frame. */
static uint8_t *reserve_unobserved(struct peer *peer, size_t length)
{
    return peer && peer->accessible && !peer->link_full && !peer->stream && !peer->verdict &&
                   list_empty(&peer->controls)
               ? backlog_reserve(peer, length, NULL)
               : NULL;
}

static weft_status commit_unobserved(struct peer *peer, size_t frame_length, size_t bytes)
{
    weft_status status = backlog_commit(peer, frame_length, NULL);
    if (status == WEFT_OK) {
        peer->unconfirmed = true;
        peer->writes_sent++;
        peer->accesses++;
        peer->bytes_sent += bytes;
    }
    return status;
}

static __attribute__((noinline)) weft_status
put_slowly(struct endpoint *endpoint, weft_key key, uint64_t offset, const void *buffer,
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
    if (length > WEFT_TRY_MAX)
        return backlog_not_now(endpoint, length);
    bool plain_put = !(options->flags & WEFT_WITH_DATA);
    const struct remote *remote = plain_put ? ready_remote(peer, key) : NULL;
    if (remote && !remote->link.mapped && allows(remote, WEFT_ACCESS_WRITE, offset, length)) {
        struct op *op = op_new(endpoint, OP_PUT, length);
        if (!op)
            return cause_no_memory(last_error());
        op->flags = OP_UNOBSERVED | WEFT_LOCAL;
        copy_bytes(op_room(op), buffer, length);
        return backlog_submit(aim(op, key, offset, op_room(op), length));
    }

    /* It cannot wait for the owner's answer about a key, so it is a frame until that is here. */
    uint8_t *frame = reserve_unobserved(peer, PUT_HEAD + length);
    if (!frame)
        return backlog_not_now(endpoint, length);
    write_bytes(write_put(frame, options->flags, 0, key, offset, length, data), buffer, length);
    weft_status status = commit_unobserved(peer, PUT_HEAD + length, length);
    if (plain_put && !remote && peer->link->ops->memory &&
        peer->regions->remotes.count < REMOTE_LIMIT)
        remote_ask(peer, key, NULL);
    return status;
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
    struct endpoint *owner = endpoint_enter(endpoint);
    weft_status status;
    struct peer *peer = owner->peer;
    const struct remote *remote = ready_remote(peer, key);
    uint8_t *target = remote ? mapped_at(remote, WEFT_ACCESS_WRITE, offset, length) : NULL;
    if (likely(target && !(options->flags & WEFT_WITH_DATA) && (op || length <= WEFT_TRY_MAX))) {
        put_mapped(peer, target, buffer, length);
        status = op_answer(op, mapped_outcome(peer, remote));
    } else {
        status = put_slowly(owner, key, offset, buffer, length, options, op);
    }
    return endpoint_leave(owner, status);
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
    struct endpoint *owner = endpoint_enter(endpoint);
    weft_status status;
    struct peer *peer = owner->peer;
    const struct remote *remote = ready_remote(peer, key);
    const uint8_t *source = remote ? mapped_at(remote, WEFT_ACCESS_READ, offset, length) : NULL;
    if (likely(source)) {
        get_mapped(peer, source, buffer, length);
        status = op_answer(op, mapped_outcome(peer, remote));
    } else {
        status = backlog_submit(begin(op, owner, OP_GET, key, offset, buffer, length));
    }
    return endpoint_leave(owner, status);
}

static __attribute__((noinline)) weft_status atomic_slowly(struct endpoint *endpoint, weft_key key,
                                                           uint64_t offset, struct atomic atomic,
                                                           void *old, weft_op *outer)
{
    /* Without an operation it goes as a frame, unless that could be the wrong kind of atomic or be
     * overtaken by the next one. Then the core keeps an operation of its own. */
    struct peer *peer = endpoint->peer;
    const struct remote *remote = ready_remote(peer, key);
    if (outer || (peer && peer->accessible && peer->link->ops->memory &&
                  (!remote || remote->access & WEFT_ACCESS_ATOMIC))) {
        struct op *op = outer ? op_begin(outer, endpoint->worker, endpoint, OP_ATOMIC)
                              : op_new(endpoint, OP_ATOMIC, 0);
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
    struct endpoint *owner = endpoint_enter(endpoint);
    weft_status status;
    struct peer *peer = owner->peer;
    const struct remote *remote = ready_remote(peer, key);
    uint8_t *word = remote ? mapped_at(remote, WEFT_ACCESS_ATOMIC, offset, atomic.width) : NULL;
    if (likely(word)) {
        atomic_mapped(word, atomic, old);
        status = op_answer(op, mapped_outcome(peer, remote));
    } else {
        status = atomic_slowly(owner, key, offset, atomic, old, op);
    }
    return endpoint_leave(owner, status);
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
    struct endpoint *owner = endpoint_enter(endpoint);
    weft_status status = backlog_submit(begin(op, owner, kind, key, 0, NULL, 0));
    return endpoint_leave(owner, status);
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
    struct endpoint *owner = endpoint_enter(endpoint);
    weft_status status = WEFT_OK;
    struct peer *peer = owner->peer;
    if (peer && peer->accessible && !peer->unordered && !access_fence_needs_round_trip(peer)) {
        atomic_thread_fence(memory_order_seq_cst);
    } else if (peer || owner->failure) {
        struct op *fence = op_new(owner, OP_FENCE, 0);
        status = fence ? backlog_submit(fence) : cause_no_memory(last_error());
    }
    return endpoint_leave(owner, status);
}
