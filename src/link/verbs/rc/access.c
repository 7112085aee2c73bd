#include "link/verbs/rc/access.h"

#include "base/bytes.h"
#include "link/verbs/rc/send_queue.h"
#include "link/verbs/rc/srq_group.h"

enum {
    FRAME_SLOTS = 16, /* of the send queue, which accesses leave to frames */

    /* A long access goes in pieces, whose completions show that the peer is alive. */
    PIECES = 16,
    PIECE_MIN = RC_SIGNAL_BYTES,
    PIECE_MAX = 16 << 20,
};

weft_status rc_memory_register(struct link *link, const struct link_memory *memory,
                               void **registration, struct cause *cause)
{
    const struct rc_qp *qp = rc_link_of(link)->qp;
    if (!qp)
        return cause_set(cause, WEFT_ERR_PEER_LOST, "the connection broke");
    return verbs_region_register(qp->group->device, memory, registration, cause);
}

size_t rc_share(struct link *link, const struct link_memory *memory, void *registration,
                uint8_t descriptor[LINK_DESCRIPTOR_MAX])
{
    (void)memory;
    struct rc_qp *qp = rc_link_of(link)->qp;
    if (!qp)
        return 0;
    qp->shared = true;
    return verbs_region_share(qp->group->device, registration, descriptor);
}

static unsigned room_for_accesses(const struct rc_qp *qp)
{
    unsigned room = rc_qp_room(qp) - qp->group->rc->chain.count;
    return room > FRAME_SLOTS ? room - FRAME_SLOTS : 0;
}

static void add_pieces(struct rc_qp *qp)
{
    struct rc_transfer *transfer = &qp->transfer;
    while (transfer->remaining && room_for_accesses(qp)) {
        size_t length = min_size(transfer->remaining, transfer->piece);
        struct ibv_sge piece = {(uintptr_t)transfer->local, (uint32_t)length, transfer->local_key};
        struct ibv_send_wr request = {.opcode = transfer->opcode,
                                      .sg_list = &piece,
                                      .num_sge = 1,
                                      .wr.rdma = {transfer->target.address, transfer->target.key}};
        transfer->local += length;
        transfer->target.address += length;
        transfer->remaining -= length;
        rc_chain_add(
            qp, &request,
            (struct send_slot){.work = transfer->remaining ? RC_WORK_PIECE : RC_WORK_ACCESS,
                               .token = transfer->token,
                               .exposed = true});
    }
}

void rc_transfer_advance(struct rc_qp *qp)
{
    if (likely(!qp->transfer.remaining))
        return;
    add_pieces(qp);
    rc_chain_post(qp);
}

static weft_status start_direct(struct rc_qp *qp, const struct link_access *access,
                                struct verbs_target target)
{
    const struct ibv_mr *memory = verbs_region_local(qp->group->device, access);
    if (!memory)
        return WEFT_ERR_UNSUPPORTED;
    size_t piece = min_size(max_size(access->length / PIECES + 1, PIECE_MIN), PIECE_MAX);
    qp->transfer = (struct rc_transfer){
        .opcode = access->verb == LINK_GET ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
        .target = target,
        .local = access->buffer,
        .local_key = memory->lkey,
        .remaining = access->length,
        .token = access->token,
        .piece = min_size(piece, qp->port->state.max_msg_sz),
    };
    add_pieces(qp);
    return WEFT_PENDING;
}

static weft_status start_inline(struct rc_qp *qp, const struct link_access *access,
                                struct verbs_target target)
{
    struct ibv_sge piece = {(uintptr_t)access->buffer, (uint32_t)access->length,
                            qp->group->ping_buffer->lkey};
    struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_WRITE,
                                  .sg_list = &piece,
                                  .num_sge = 1,
                                  .send_flags = IBV_SEND_INLINE,
                                  .wr.rdma = {target.address, target.key}};
    rc_chain_add(qp, &request, (struct send_slot){.work = RC_WORK_ACCESS, .token = access->token});
    return WEFT_PENDING;
}

/* Linux reports atomics only for an adapter that answers in the host's byte order. */
static weft_status start_staged(struct rc_qp *qp, const struct link_access *access,
                                struct verbs_target target)
{
    struct staging_buffer *buffer = rc_buffer_take(qp, access->length);
    if (!buffer)
        return WEFT_ERR_AGAIN;
    struct ibv_sge piece = {(uintptr_t)buffer->bytes, (uint32_t)access->length, buffer->key};
    struct ibv_send_wr request = {.sg_list = &piece, .num_sge = 1};
    if (access->verb == LINK_ATOMIC) {
        bool add = access->atomic == WEFT_ATOMIC_ADD;
        request.opcode = add ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
        request.wr.atomic.remote_addr = target.address;
        request.wr.atomic.rkey = target.key;
        request.wr.atomic.compare_add = add ? access->operand : access->compare;
        request.wr.atomic.swap = add ? 0 : access->operand;
    } else {
        request.opcode = access->verb == LINK_PUT ? IBV_WR_RDMA_WRITE : IBV_WR_RDMA_READ;
        request.wr.rdma.remote_addr = target.address;
        request.wr.rdma.rkey = target.key;
    }
    rc_chain_add(qp, &request,
                 (struct send_slot){.work = RC_WORK_ACCESS,
                                    .buffer = buffer,
                                    .token = access->token,
                                    .staged = staging_begin(access, buffer->bytes)});
    return WEFT_PENDING;
}

/* While the last chain is under way, the next waits until a batch fits. */
static bool has_room(const struct rc_qp *qp, const struct link_access *access)
{
    bool follows = access->more && !qp->group->rc->chain.count &&
                   qp->chained - qp->retired - 1 < qp->posted - qp->retired;
    return !qp->transfer.remaining && room_for_accesses(qp) >= (follows ? RC_BATCH : 1);
}

static weft_status start(struct rc_qp *qp, const struct link_access *access)
{
    struct verbs_target target = verbs_region_target(qp->group->device, access);
    bool fits = access->length <= RC_BUFFER;

    if (access->verb == LINK_ATOMIC ? !target.atomics : !access->registration && !fits)
        return WEFT_ERR_UNSUPPORTED;
    if (!has_room(qp, access))
        return WEFT_ERR_AGAIN;
    if (access->verb == LINK_ATOMIC)
        return start_staged(qp, access, target);
    if (access->verb == LINK_PUT && access->length <= qp->inline_limit)
        return start_inline(qp, access, target);
    weft_status status = start_direct(qp, access, target);
    return status == WEFT_ERR_UNSUPPORTED && fits ? start_staged(qp, access, target) : status;
}

weft_status rc_access(struct link *link, const struct link_access *access)
{
    struct rc_link *own = rc_link_of(link);
    weft_status status = rc_qp_usable(own->qp) ? start(own->qp, access) : WEFT_ERR_AGAIN;
    if (own->qp && (status != WEFT_PENDING || !access->more))
        rc_chain_post(own->qp);
    own->blocked |= status == WEFT_ERR_AGAIN;
    return status;
}

/* Any other failure is that of the link, which ends the access. */
void rc_access_finish(struct rc_link *link, const struct send_slot *slot)
{
    if (unlikely(slot->status == IBV_WC_REM_ACCESS_ERR))
        link->link.events->accessed(&link->link, slot->token, WEFT_ERR_ACCESS, 0);
    if (slot->status != IBV_WC_SUCCESS || slot->work == RC_WORK_PIECE)
        return;
    uint64_t old = slot->buffer ? staging_finish(&slot->staged, slot->buffer->bytes) : 0;
    link->link.events->accessed(&link->link, slot->token, WEFT_OK, old);
}
