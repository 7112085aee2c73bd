/* The model's short messages. A mailbox is a ring of slots in the caller's registered memory.
 * Returned credits raise no event, which is the harsher reading. */
#include "model.h"

#include <stdlib.h>
#include <string.h>

enum { LINE = 64 };

/* Made by GNI_SmsgInit() or by the first message, whichever comes first. */
struct mailbox {
    struct list node;
    uint64_t address;
    struct shape shape;
    struct place writer;
    uint64_t session; /* of the writer; 0 until it has written */
    struct model_endpoint *endpoint;
    bool left; /* by its endpoint; late messages still land */
};

struct slot {
    uint32_t number; /* the message's sequence plus one */
    uint16_t length, tag;
    uint8_t bytes[];
};

static struct shape shape_of(const gni_smsg_attr_t *attributes)
{
    return (struct shape){attributes->msg_type, attributes->mbox_maxcredit,
                          attributes->msg_maxsize};
}

static uint64_t address_of(const gni_smsg_attr_t *attributes)
{
    return (uint64_t)attributes->msg_buffer + attributes->mbox_offset;
}

static bool shape_is_valid(struct shape shape)
{
    return (shape.type == GNI_SMSG_TYPE_MBOX || shape.type == GNI_SMSG_TYPE_MBOX_AUTO_RETRANSMIT) &&
           shape.credits && shape.message_size && shape.message_size <= GNI_SMSG_MAX_SIZE;
}

static size_t slot_size(struct shape shape)
{
    return (sizeof(struct slot) + shape.message_size + LINE - 1) / LINE * LINE;
}

static size_t mailbox_size(struct shape shape)
{
    return LINE + shape.credits * slot_size(shape);
}

static struct slot *slot_for(const struct mailbox *mailbox, uint32_t sequence)
{
    return (struct slot *)(mailbox->address + LINE +
                           sequence % mailbox->shape.credits * slot_size(mailbox->shape));
}

gni_return_t GNI_SmsgBufferSizeNeeded(gni_smsg_attr_t *attributes, unsigned int *size)
{
    if (!shape_is_valid(shape_of(attributes)))
        return GNI_RC_INVALID_PARAM;
    *size = (unsigned)mailbox_size(shape_of(attributes));
    return GNI_RC_SUCCESS;
}

/* The model loses no message, so there is nothing to send again. */
gni_return_t GNI_SmsgSetMaxRetrans(gni_nic_handle_t nic, uint16_t limit)
{
    (void)limit;
    return nic ? GNI_RC_SUCCESS : GNI_RC_INVALID_PARAM;
}

/* ---- Mailboxes ---- */

static struct mailbox *mailbox_at(struct region *region, uint64_t address)
{
    for (struct list *node = region->mailboxes.next; node != &region->mailboxes;
         node = node->next) {
        struct mailbox *mailbox = container_of(node, struct mailbox, node);
        if (mailbox->address == address)
            return mailbox;
    }
    return NULL;
}

static struct mailbox *mailbox_begin(struct region *region, uint64_t address, struct shape shape,
                                     struct place writer)
{
    const uint8_t *bytes = (const uint8_t *)address;
    if (bytes[0] || memcmp(bytes, bytes + 1, mailbox_size(shape) - 1) != 0)
        violation("the mailbox is not zero");

    struct mailbox *mailbox = mailbox_at(region, address);
    if (mailbox)
        list_remove(&mailbox->node);
    else
        mailbox = allocate(sizeof *mailbox);
    *mailbox = (struct mailbox){.address = address, .shape = shape, .writer = writer};
    list_append(&region->mailboxes, &mailbox->node);
    return mailbox;
}

static void require_agreement(bool agreed)
{
    if (!agreed)
        violation("remote attributes do not describe the peer's mailbox");
}

static void check_writer(const struct mailbox *mailbox, struct shape shape, struct place writer)
{
    require_agreement(memcmp(&mailbox->shape, &shape, sizeof shape) == 0 &&
                      same_place(mailbox->writer, writer));
}

static struct region *check_own_memory(struct model_nic *nic, const gni_smsg_attr_t *local)
{
    struct region *region = region_find(nic, local->mem_hndl);
    size_t size = mailbox_size(shape_of(local));
    if (local->buff_size < size)
        violation("the mailbox is too small");
    if (!region_holds(region, address_of(local), size) || region->read_only)
        violation("the mailbox is not registered");
    if (!region->queue)
        violation("the mailbox has no remote completion queue");
    if (address_of(local) % LINE)
        violation("the mailbox is not aligned");
    return region;
}

gni_return_t GNI_SmsgInit(gni_ep_handle_t endpoint, gni_smsg_attr_t *local, gni_smsg_attr_t *remote)
{
    struct model_nic *nic = endpoint->nic;
    nic_enter(nic);
    if (!endpoint->bound || endpoint->mailbox)
        return nic_leave(nic, GNI_RC_INVALID_STATE);
    if (!endpoint->queue || !shape_is_valid(shape_of(local)) || !shape_is_valid(shape_of(remote)))
        return nic_leave(nic, GNI_RC_INVALID_PARAM);
    if (call_fails(__func__))
        return nic_leave(nic, GNI_RC_ERROR_NOMEM);

    struct region *region = check_own_memory(nic, local);
    struct mailbox *mailbox = mailbox_at(region, address_of(local));
    if (!mailbox || mailbox->left)
        mailbox = mailbox_begin(region, address_of(local), shape_of(local), endpoint->peer);
    if (mailbox->endpoint)
        violation("two endpoints share one mailbox");
    check_writer(mailbox, shape_of(local), endpoint->peer);
    require_agreement(remote->buff_size >= mailbox_size(shape_of(remote)));

    mailbox->endpoint = endpoint;
    endpoint->mailbox = mailbox;
    endpoint->remote = *remote;
    endpoint->session = ++nic->serial << 32 | nic->place.instance;
    endpoint->credits = remote->mbox_maxcredit;
    endpoint->credits -= (nic->switches & SWITCH_LATE_CREDITS) && endpoint->credits > 2;
    endpoint->owed = endpoint->sent = endpoint->released = 0;
    endpoint->reading = false;
    return nic_leave(nic, GNI_RC_SUCCESS);
}

void mailbox_leave(struct model_endpoint *endpoint)
{
    if (!endpoint->mailbox)
        return;
    endpoint->mailbox->endpoint = NULL;
    endpoint->mailbox->left = true;
    endpoint->mailbox = NULL;
}

bool mailboxes_in_use(const struct region *region)
{
    for (struct list *node = region->mailboxes.next; node != &region->mailboxes; node = node->next)
        if (container_of(node, struct mailbox, node)->endpoint)
            return true;
    return false;
}

void mailboxes_free(struct region *region)
{
    for (struct list *node; (node = list_pop(&region->mailboxes));)
        free(container_of(node, struct mailbox, node));
}

/* ---- Sending ---- */

static struct packet packet_to_mailbox(const struct model_endpoint *endpoint, enum packet_kind kind)
{
    return (struct packet){
        .kind = kind,
        .handle = endpoint->remote.mem_hndl,
        .address = address_of(&endpoint->remote),
        .shape = shape_of(&endpoint->remote),
        .event_data = endpoint->remote_event,
        .session = endpoint->session,
    };
}

gni_return_t GNI_SmsgSendWTag(gni_ep_handle_t endpoint, void *header, uint32_t header_length,
                              void *data, uint32_t data_length, uint32_t id, uint8_t tag)
{
    struct model_nic *nic = endpoint->nic;
    size_t length = (size_t)header_length + data_length;
    nic_enter(nic);
    if (!endpoint->mailbox || tag == GNI_SMSG_ANY_TAG || (header_length && !header) ||
        (data_length && !data))
        return nic_leave(nic, GNI_RC_INVALID_PARAM);
    if (length > endpoint->remote.msg_maxsize)
        return nic_leave(nic, GNI_RC_ERROR_RESOURCE);
    if (!endpoint->credits)
        return nic_leave(nic, GNI_RC_NOT_DONE);
    endpoint->credits--;

    struct flight *flight = flight_start(endpoint, endpoint->queue);
    flight->id = id;
    flight_borrow(flight, 0, header, header_length);
    flight_borrow(flight, 1, data, data_length);

    struct packet packet = packet_to_mailbox(endpoint, PACKET_MESSAGE);
    packet.serial = flight->serial;
    packet.sequence = endpoint->sent++;
    packet.tag = tag;
    struct parcel *parcel = parcel_new(&packet, NULL, length);
    if (header_length)
        memcpy(parcel->payload, header, header_length);
    if (data_length)
        memcpy(parcel->payload + header_length, data, data_length);
    wire_send(nic, endpoint->peer, parcel);
    return nic_leave(nic, GNI_RC_SUCCESS);
}

void credit_land(struct model_nic *nic, const struct packet *credit)
{
    struct region *region = region_find(nic, credit->handle);
    struct mailbox *mailbox = region ? mailbox_at(region, credit->address) : NULL;
    if (mailbox && mailbox->endpoint)
        mailbox->endpoint->credits += credit->sequence;
}

/* ---- Receiving ---- */

void message_announce(struct model_nic *nic, const struct packet *message)
{
    struct region *region = region_find(nic, message->handle);
    if (region && region->queue)
        queue_notify(region->queue, GNI_CQ_EVENT_TYPE_SMSG, message->event_data);
}

void message_land(struct model_nic *nic, const struct parcel *message)
{
    const struct packet *packet = &message->packet;
    struct region *region = region_find(nic, packet->handle);
    if (!region) {
        wire_reply(nic, packet, FAULT_HANDLE, NULL, 0);
        return;
    }
    require_agreement(region_holds(region, packet->address, mailbox_size(packet->shape)));
    struct mailbox *mailbox = mailbox_at(region, packet->address);
    if (!mailbox || (mailbox->left && mailbox->session != packet->session))
        mailbox = mailbox_begin(region, packet->address, packet->shape, packet->from);
    check_writer(mailbox, packet->shape, packet->from);
    require_agreement(!mailbox->session || mailbox->session == packet->session);
    mailbox->session = packet->session;

    struct slot *slot = slot_for(mailbox, packet->sequence);
    slot->number = packet->sequence + 1;
    slot->length = (uint16_t)packet->payload_length;
    slot->tag = (uint16_t)packet->tag;
    memcpy(slot->bytes, message->payload, packet->payload_length);
    message_announce(nic, packet);
    wire_reply(nic, packet, FAULT_NONE, NULL, 0);
}

gni_return_t GNI_SmsgGetNextWTag(gni_ep_handle_t endpoint, void **message, uint8_t *tag)
{
    nic_enter(endpoint->nic);
    if (!endpoint->mailbox)
        return nic_leave(endpoint->nic, GNI_RC_INVALID_STATE);
    struct slot *slot = slot_for(endpoint->mailbox, endpoint->released);
    if (slot->number != endpoint->released + 1)
        return nic_leave(endpoint->nic, GNI_RC_NOT_DONE);
    if (*tag != GNI_SMSG_ANY_TAG && *tag != slot->tag)
        return nic_leave(endpoint->nic, GNI_RC_NO_MATCH);
    *tag = (uint8_t)slot->tag;
    *message = slot->bytes;
    endpoint->reading = true;
    return nic_leave(endpoint->nic, GNI_RC_SUCCESS);
}

gni_return_t GNI_SmsgRelease(gni_ep_handle_t endpoint)
{
    struct model_nic *nic = endpoint->nic;
    nic_enter(nic);
    if (!endpoint->mailbox || !endpoint->reading)
        return nic_leave(nic, GNI_RC_NOT_DONE);
    struct slot *slot = slot_for(endpoint->mailbox, endpoint->released++);
    memset(slot->bytes, GNI_MODEL_POISON, slot->length);
    endpoint->reading = false;

    uint32_t batch = nic->switches & SWITCH_LATE_CREDITS ? endpoint->mailbox->shape.credits / 2 : 1;
    if (++endpoint->owed >= batch) {
        struct packet credit = packet_to_mailbox(endpoint, PACKET_CREDIT);
        credit.sequence = endpoint->owed;
        endpoint->owed = 0;
        wire_send(nic, endpoint->peer, parcel_new(&credit, NULL, 0));
    }
    return nic_leave(nic, GNI_RC_SUCCESS);
}
