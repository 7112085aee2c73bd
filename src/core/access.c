#include "core/access.h"

#include "core/access_ways.h"
#include "core/accumulate.h"
#include "core/backlog.h"
#include "core/close.h"
#include "core/offer.h"

/* ---- Frames ---- */

static struct atomic atomic_of(const struct op *op)
{
    return (struct atomic){op->access.atomic, op->access.width, op->access.operand,
                           op->access.compare};
}

static bool emulate(struct peer *peer, struct op *op)
{
    bool answered = !(op->flags & WEFT_LOCAL);
    if (answered &&
        (peer->requests >= REQUEST_LIMIT || peer->link_full || !backlog_identify(peer, op)))
        return false;
    enum op_kind kind = op->kind;
    size_t body = kind == OP_PUT ? op->length : 0;
    uint8_t head[PUT_HEAD], *end;
    if (kind == OP_PUT) {
        end = write_put(head, op->flags, op->id, op->tag, op->access.offset, body, op->data);
    } else if (kind == OP_GET) {
        end = write_u64(write_u64(write_u8(head, FRAME_GET), op->id), op->tag);
        end = write_u64(write_u64(end, op->access.offset), op->length);
    } else if (kind == OP_ATOMIC) {
        end = write_atomic(head, op->id, op->tag, op->access.offset, atomic_of(op));
    } else {
        end = write_u64(write_u8(write_u8(head, FRAME_FLUSH), kind != OP_CONFIRM), op->id);
    }
    if (!backlog_send(peer, op, head, end, body))
        return false;
    peer->requests += answered;
    peer->unordered += kind == OP_GET;
    peer->unconfirmed |= kind == OP_PUT || kind == OP_ATOMIC;
    peer->writes_sent += !answered;
    peer->bytes_sent += body;
    peer->accesses += kind == OP_PUT || kind == OP_GET || kind == OP_ATOMIC;
    return true;
}

weft_status access_take_fault(struct peer *peer, weft_status status)
{
    weft_status fault = peer->our_fault;
    peer->our_fault = WEFT_OK;
    return fault ? fault : status;
}

void access_answered(struct peer *peer, struct op *op, weft_status status, uint64_t value)
{
    peer->requests--;
    if (op->kind == OP_GET) {
        peer->unordered--;
    } else if (op->kind == OP_ATOMIC && status == WEFT_OK) {
        atomic_store_old(op->access.old, op->access.width, value);
    } else if (op->kind == OP_FLUSH || op->kind == OP_FENCE || op->kind == OP_CLOSE) {
        /* One that nobody waits for leaves a failure to the next. */
        peer->flushes--;
        peer->our_fault = (int16_t)access_take_fault(peer, status);
        status = op->internal || op->kind == OP_CLOSE ? WEFT_OK : access_take_fault(peer, WEFT_OK);
    }
    if (op->kind == OP_FENCE) {
        peer->fenced = false;
        list_remove(&op->fence);
    }
    (op->kind == OP_CLOSE ? close_end : op_end)(op, status);
}

/* ---- Devices ---- */

weft_status access_natively(struct peer *peer, struct op *op, struct link_access *access)
{
    access->length = op->length;
    access->token = op;
    if (access->verb != LINK_ATOMIC) {
        weft_region *region = region_holding(peer->worker, op->cursor.at, op->length);
        access->buffer = op->cursor.at;
        access->registration = region ? region_registration(region, peer) : NULL;
    }
    weft_status status = peer->link->ops->memory->access(peer->link, access);
    if (status == WEFT_PENDING) {
        backlog_await(peer, op, OP_ON_DEVICE);
        peer->unordered += op->kind != OP_RECV;
    }
    return status;
}

/* A device can only add and compare-swap. The others guess the old value, in op->data, and
 * compare-swap until the guess is right; nothing may overtake them meanwhile. */
static weft_status start_on_device(struct peer *peer, struct op *op, const struct remote *remote)
{
    struct link_access access = {.verb = op->kind == OP_PUT ? LINK_PUT : LINK_GET,
                                 .remote = &remote->link,
                                 .offset = op->access.offset};
    if (op->kind == OP_ATOMIC) {
        struct atomic atomic = atomic_of(op);
        bool loops = atomic.kind != WEFT_ATOMIC_ADD && atomic.kind != WEFT_ATOMIC_COMPARE_SWAP;
        access.verb = LINK_ATOMIC;
        access.atomic = loops ? WEFT_ATOMIC_COMPARE_SWAP : atomic.kind;
        access.operand =
            loops ? atomic_result(atomic.kind, op->data, atomic.operand, 0) : atomic.operand;
        access.compare = loops ? op->data : atomic.compare;
        op->flags |= loops ? OP_EXCLUSIVE : 0;
    }
    weft_status status = access_natively(peer, op, &access);
    peer->fenced = status == WEFT_PENDING && op->flags & OP_EXCLUSIVE;
    return status;
}

void access_done_natively(struct peer *peer, struct op *op, weft_status status, uint64_t old)
{
    if (op->kind == OP_RECV) {
        offer_pulled(peer, op, status);
        backlog_resume(peer);
        return;
    }
    peer->unordered--;
    peer->fenced &= !(op->flags & OP_EXCLUSIVE);
    if (status == WEFT_OK && op->flags & OP_EXCLUSIVE && old != op->data) {
        op->data = old;
        op->state = OP_QUEUED;
        list_remove(&op->node);
        list_prepend(&peer->access_ops, &op->node);
    } else {
        if (status == WEFT_OK && op->kind == OP_ATOMIC)
            atomic_store_old(op->access.old, op->access.width, old);
        else if (status == WEFT_OK)
            *(op->kind == OP_PUT ? &peer->bytes_sent : &peer->bytes_received) += op->length;
        peer->accesses++;
        op_end(op, status);
    }
    backlog_pump(peer);
}

/* ---- The head of the backlog ---- */

static bool start_mapped(struct peer *peer, struct op *op, const struct remote *remote, uint8_t *at)
{
    if (op->kind == OP_PUT)
        put_mapped(peer, at, op->cursor.at, op->length);
    else if (op->kind == OP_GET)
        get_mapped(peer, at, op->cursor.at, op->length);
    else
        atomic_mapped(at, atomic_of(op), op->access.old);
    op_end(op, mapped_outcome(peer, remote));
    return true;
}

/* A key that was withdrawn may have been given to a new region. */
static struct remote *current_remote(struct peer *peer, weft_key key)
{
    struct remote *remote = remote_find(peer, key);
    if (!remote || !remote->link.mapped || !shared_memory_withdrawn(remote->link.mapped))
        return remote;
    remote_forget(peer, key);
    return NULL;
}

static bool start_access(struct peer *peer, struct op *op)
{
    if (!peer->link->ops->memory || op->flags & WEFT_WITH_DATA || op->id)
        return op->kind == OP_ACCUMULATE ? accumulate_start(peer, op, remote_find(peer, op->tag))
                                         : emulate(peer, op);
    struct remote *remote = current_remote(peer, op->tag);
    if (!remote && peer->regions->remotes.count < REMOTE_LIMIT) {
        remote_ask(peer, op->tag, op);
        return false;
    }
    if (remote && remote->link.mapped && remote_owner_status(peer) != WEFT_OK) {
        op_end(op, peer->verdict);
        return true;
    }
    if (op->kind == OP_ACCUMULATE)
        return accumulate_start(peer, op, remote);
    unsigned right = op->kind == OP_PUT   ? WEFT_ACCESS_WRITE
                     : op->kind == OP_GET ? WEFT_ACCESS_READ
                                          : WEFT_ACCESS_ATOMIC;
    if (!remote || !allows(remote, right, op->access.offset, op->length))
        return emulate(peer, op);
    if (remote->link.mapped)
        return start_mapped(peer, op, remote, (uint8_t *)remote->link.mapped + op->access.offset);

    bool possible = op->kind == OP_ATOMIC ? op->length == 8 : op->length != 0;
    weft_status status = possible ? start_on_device(peer, op, remote) : WEFT_ERR_UNSUPPORTED;
    return status == WEFT_PENDING || (status != WEFT_ERR_AGAIN && emulate(peer, op));
}

static bool start_import(struct peer *peer, struct op *op)
{
    const struct remote *remote = current_remote(peer, op->tag);
    if (!remote && peer->regions->remotes.count < REMOTE_LIMIT) {
        remote_ask(peer, op->tag, op);
        return false;
    }
    op_outer(op)->received = (weft_envelope){.length = remote ? remote->link.length : 0};
    op_end(op, remote ? WEFT_OK : WEFT_ERR_LIMIT);
    return true;
}

static bool start_round_trip(struct peer *peer, struct op *op)
{
    if (!emulate(peer, op))
        return false;
    peer->flushes++;
    peer_confirm_all(peer);
    return true;
}

static bool start_fence(struct peer *peer, struct op *op)
{
    if (access_fence_needs_round_trip(peer))
        return peer->fenced = start_round_trip(peer, op);
    atomic_thread_fence(memory_order_seq_cst); /* for what we did in mapped memory */
    list_remove(&op->fence);
    op_end(op, WEFT_OK);
    return true;
}

bool access_start_flush(struct peer *peer, struct op *op)
{
    if (op->kind == OP_CONFIRM)
        return emulate(peer, op);
    if (peer_has_unconfirmed(peer))
        return start_round_trip(peer, op);
    atomic_thread_fence(memory_order_seq_cst); /* as for a fence */
    if (op->kind == OP_CLOSE)
        close_end(op, WEFT_OK);
    else
        op_end(op, access_take_fault(peer, remote_owner_status(peer)));
    return true;
}

bool access_start(struct peer *peer, struct op *op)
{
    if (op->kind == OP_IMPORT)
        return start_import(peer, op);
    if (op->kind != OP_FLUSH && op->kind != OP_FENCE)
        return start_access(peer, op);
    if (peer->unordered)
        return false;
    if (op->kind == OP_FENCE)
        return start_fence(peer, op);
    list_remove(&op->node);
    list_append(&peer->flush_ops, &op->node);
    return true;
}

void access_unqueue(struct peer *peer, struct op *op)
{
    if (peer->regions->attach_op == op)
        peer->regions->attach_op = NULL;
}
