/* The model's puts, gets and atomics: checked where they are posted, done by the target's thread.
 */
#include "model.h"

#include <string.h>

struct atomic_command {
    gni_fma_cmd_type_t command;
    enum { ADD, AND, OR, XOR, SWAP, COMPARE_SWAP } operation;
    unsigned width;
    bool fetches, needs_aries;
};

static const struct atomic_command commands[] = {
    {GNI_FMA_ATOMIC_FADD, ADD, 8, true, false},
    {GNI_FMA_ATOMIC_FAND, AND, 8, true, false},
    {GNI_FMA_ATOMIC_FOR, OR, 8, true, false},
    {GNI_FMA_ATOMIC_FXOR, XOR, 8, true, false},
    {GNI_FMA_ATOMIC_CSWAP, COMPARE_SWAP, 8, true, false},
    {GNI_FMA_ATOMIC_ADD, ADD, 8, false, false},
    {GNI_FMA_ATOMIC_AND, AND, 8, false, false},
    {GNI_FMA_ATOMIC_OR, OR, 8, false, false},
    {GNI_FMA_ATOMIC_XOR, XOR, 8, false, false},
    {GNI_FMA_ATOMIC2_FSWAP, SWAP, 8, true, true},
    {GNI_FMA_ATOMIC2_FAND_S, AND, 4, true, true},
    {GNI_FMA_ATOMIC2_FOR_S, OR, 4, true, true},
    {GNI_FMA_ATOMIC2_FXOR_S, XOR, 4, true, true},
    {GNI_FMA_ATOMIC2_FSWAP_S, SWAP, 4, true, true},
    {GNI_FMA_ATOMIC2_FCSWAP_S, COMPARE_SWAP, 4, true, true},
    {GNI_FMA_ATOMIC2_FIADD_S, ADD, 4, true, true},
    {GNI_FMA_ATOMIC2_AND_S, AND, 4, false, true},
    {GNI_FMA_ATOMIC2_OR_S, OR, 4, false, true},
    {GNI_FMA_ATOMIC2_XOR_S, XOR, 4, false, true},
    {GNI_FMA_ATOMIC2_IADD_S, ADD, 4, false, true},
};

static const struct atomic_command *find_command(uint32_t command)
{
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (commands[i].command == command)
            return &commands[i];
    return NULL;
}

/* ---- At the initiator ---- */

static gni_return_t check_atomic(const struct model_nic *nic, const gni_post_descriptor_t *post)
{
    const struct atomic_command *command = find_command(post->amo_cmd);
    if (!command || post->length != command->width ||
        (command->needs_aries && (nic->switches & SWITCH_GEMINI)))
        return GNI_RC_INVALID_PARAM;
    uint64_t addresses = post->remote_addr | (command->fetches ? post->local_addr : 0);
    return addresses % command->width ? GNI_RC_ALIGNMENT_ERROR : GNI_RC_SUCCESS;
}

static gni_return_t check_post(const struct model_endpoint *endpoint,
                               const gni_post_descriptor_t *post, enum packet_kind kind)
{
    const unsigned both = GNI_CQMODE_LOCAL_EVENT | GNI_CQMODE_GLOBAL_EVENT;
    if (!endpoint->bound || !endpoint->queue)
        return GNI_RC_INVALID_PARAM;
    if ((post->cq_mode & both) == both && !(endpoint->nic->modes & GNI_CDM_MODE_DUAL_EVENTS))
        return GNI_RC_INVALID_PARAM;
    if ((post->cq_mode & both) != GNI_CQMODE_GLOBAL_EVENT ||
        post->dlvr_mode != GNI_DLVMODE_PERFORMANCE)
        violation("only global events and adaptive routing are modelled");
    if (kind == PACKET_ATOMIC)
        return check_atomic(endpoint->nic, post);
    if (!post->length && post->type != GNI_POST_FMA_PUT)
        return GNI_RC_INVALID_PARAM;
    if (kind == PACKET_GET && (post->local_addr | post->remote_addr | post->length) % 4)
        return GNI_RC_ALIGNMENT_ERROR;
    return GNI_RC_SUCCESS;
}

static bool needs_registration(const gni_post_descriptor_t *post)
{
    if (post->type == GNI_POST_AMO)
        return find_command(post->amo_cmd)->fetches;
    return post->type != GNI_POST_FMA_PUT;
}

static enum fault local_fault(struct flight *flight, enum packet_kind kind)
{
    const gni_post_descriptor_t *post = flight->descriptor;
    if (!needs_registration(post))
        return FAULT_NONE;
    flight->region = region_find(flight->endpoint->nic, post->local_mem_hndl);
    if (!region_holds(flight->region, post->local_addr, post->length))
        return FAULT_HANDLE;
    return kind != PACKET_PUT && flight->region->read_only ? FAULT_RIGHTS : FAULT_NONE;
}

static void launch(struct flight *flight, enum packet_kind kind)
{
    const gni_post_descriptor_t *post = flight->descriptor;
    struct model_endpoint *endpoint = flight->endpoint;
    struct packet packet = {
        .kind = kind,
        .fault = local_fault(flight, kind),
        .serial = flight->serial,
        .handle = post->remote_mem_hndl,
        .address = post->remote_addr,
        .length = post->length,
        .operands = {post->first_operand, post->second_operand},
        .command = post->amo_cmd,
        .event_data = endpoint->remote_event,
        .notify = post->cq_mode & GNI_CQMODE_REMOTE_EVENT,
    };
    size_t length = kind == PACKET_PUT && !packet.fault ? post->length : 0;
    flight_borrow(flight, 0, (void *)post->local_addr, length);
    wire_send(endpoint->nic, endpoint->peer, parcel_new(&packet, (void *)post->local_addr, length));
}

static gni_return_t start(struct model_endpoint *endpoint, gni_post_descriptor_t *post,
                          enum packet_kind kind, bool bte)
{
    struct model_nic *nic = endpoint->nic;
    nic_enter(nic);
    gni_return_t code = check_post(endpoint, post, kind);
    if (code != GNI_RC_SUCCESS)
        return nic_leave(nic, code);
    if (nic_chance(nic, SWITCH_RESOURCE, 4))
        return nic_leave(nic,
                         bte && nic_random(nic, 2) ? GNI_RC_ERROR_NOMEM : GNI_RC_ERROR_RESOURCE);

    struct flight *flight =
        flight_start(endpoint, bte && post->src_cq_hndl ? post->src_cq_hndl : endpoint->queue);
    flight->id = endpoint->local_event;
    flight->descriptor = post;
    memcpy(&flight->copy, post, sizeof *post);
    tally(bte ? GNI_MODEL_BTE_POSTS : GNI_MODEL_FMA_POSTS, 1);
    launch(flight, kind);
    return nic_leave(nic, GNI_RC_SUCCESS);
}

gni_return_t GNI_PostFma(gni_ep_handle_t endpoint, gni_post_descriptor_t *descriptor)
{
    switch (descriptor->type) {
    case GNI_POST_FMA_PUT:
        return start(endpoint, descriptor, PACKET_PUT, false);
    case GNI_POST_FMA_GET:
        return start(endpoint, descriptor, PACKET_GET, false);
    case GNI_POST_AMO:
        return start(endpoint, descriptor, PACKET_ATOMIC, false);
    default:
        return GNI_RC_INVALID_PARAM;
    }
}

gni_return_t GNI_PostRdma(gni_ep_handle_t endpoint, gni_post_descriptor_t *descriptor)
{
    bool put = descriptor->type == GNI_POST_RDMA_PUT;
    if (!put && descriptor->type != GNI_POST_RDMA_GET)
        return GNI_RC_INVALID_PARAM;
    return start(endpoint, descriptor, put ? PACKET_PUT : PACKET_GET, true);
}

/* ---- At the target ---- */

static uint64_t combine(const struct atomic_command *command, uint64_t old,
                        const uint64_t operands[2])
{
    switch (command->operation) {
    case ADD:
        return old + operands[0];
    case AND:
        return old & operands[0];
    case OR:
        return old | operands[0];
    case XOR:
        return old ^ operands[0];
    case SWAP:
        return operands[0];
    default:
        return old == (command->width == 4 ? (uint32_t)operands[0] : operands[0]) ? operands[1]
                                                                                  : old;
    }
}

/* A plain load and store: atomic within the NIC, not against the CPU. */
static void serve_atomic(struct model_nic *nic, const struct packet *request)
{
    const struct atomic_command *command = find_command(request->command);
    uint64_t wide = 0;
    uint32_t narrow = 0;
    if (command->width == 8) {
        wide = *(uint64_t *)request->address;
        *(uint64_t *)request->address = combine(command, wide, request->operands);
    } else {
        narrow = *(uint32_t *)request->address;
        *(uint32_t *)request->address = (uint32_t)combine(command, narrow, request->operands);
    }
    if (nic_chance(nic, SWITCH_LOST_ATOMICS, 4))
        wire_reply(nic, request, FAULT_TRANSIENT, NULL, 0);
    else
        wire_reply(nic, request, FAULT_NONE, command->width == 8 ? (void *)&wide : &narrow,
                   command->fetches ? command->width : 0);
}

static void serve_transfer(struct model_nic *nic, const struct parcel *parcel)
{
    const struct packet *request = &parcel->packet;
    enum fault fault = nic_chance(nic, SWITCH_RECOVERABLE, 5) ? FAULT_TRANSIENT : FAULT_NONE;
    size_t length = fault ? nic_random(nic, request->length + 1) : request->length;
    if (request->kind == PACKET_PUT)
        memcpy((void *)request->address, parcel->payload, length);
    wire_reply(nic, request, fault, (void *)request->address,
               request->kind == PACKET_GET ? length : 0);
}

void post_serve(struct model_nic *nic, const struct parcel *request)
{
    const struct packet *packet = &request->packet;
    struct region *region = region_find(nic, packet->handle);
    enum fault fault = packet->fault;
    if (!region_holds(region, packet->address, packet->length))
        fault = FAULT_HANDLE;
    else if (packet->kind != PACKET_GET && region->read_only)
        fault = FAULT_RIGHTS;
    if (fault) {
        wire_reply(nic, packet, fault, NULL, 0);
        return;
    }

    if (packet->kind == PACKET_ATOMIC)
        serve_atomic(nic, packet);
    else
        serve_transfer(nic, request);
    if (packet->notify && region->queue)
        queue_notify(region->queue, GNI_CQ_EVENT_TYPE_POST, packet->event_data);
}
