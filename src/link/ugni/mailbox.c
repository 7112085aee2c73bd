/* Frames over SMSG. A frame is one message: it is built in a buffer that lasts until the send's
 * local event, and is handed to the core where it lies in the mailbox. */
#include "link/ugni/ugni.h"

#include <stdlib.h>

enum {
    TAG_FRAME = 1,
    TAG_FAREWELL = 2,
    HELD_MAX = 8,   /* messages that one link keeps while it has no credit */
    SPARE_MAX = 64, /* buffers kept for reuse */
    RECEIVE_BATCH = 2 * MAILBOX_CREDITS,
    MAILBOX_ALIGNMENT = 64,
};

struct message {
    struct list node;
    uint64_t id;
    struct ugni_link *link; /* while in flight */
    uint32_t length;
    uint8_t tag;
    _Alignas(8) uint8_t bytes[MESSAGE_SIZE];
};

/* ---- Mailboxes ---- */

static gni_smsg_attr_t attributes_of(const struct ugni *ugni, struct target mailbox)
{
    return (gni_smsg_attr_t){
        .msg_type = GNI_SMSG_TYPE_MBOX_AUTO_RETRANSMIT,
        .msg_buffer = (void *)(uintptr_t)mailbox.address,
        .buff_size = ugni->mailbox_size,
        .mem_hndl = mailbox.handle,
        .mbox_maxcredit = MAILBOX_CREDITS,
        .msg_maxsize = MESSAGE_SIZE,
    };
}

weft_status mailboxes_open(struct ugni *ugni, struct cause *cause)
{
    gni_smsg_attr_t attributes = attributes_of(ugni, (struct target){0});
    unsigned size = 0;
    gni_return_t code = GNI_SmsgBufferSizeNeeded(&attributes, &size);
    ugni->mailbox_size = (size + MAILBOX_ALIGNMENT - 1) / MAILBOX_ALIGNMENT * MAILBOX_ALIGNMENT;
    return ugni_check(code, "GNI_SmsgBufferSizeNeeded", cause);
}

void mailboxes_close(struct ugni *ugni)
{
    for (uint32_t number = 1; number <= ugni->messages.used; number++)
        free(find_by_number(&ugni->messages, number));
    ids_free(&ugni->messages);
}

static struct target own_mailbox(const struct ugni_link *link)
{
    return (struct target){(uintptr_t)link->mailbox.bytes, link->mailbox.handle};
}

uint64_t *mailbox_scratch(const struct ugni_link *link)
{
    return (uint64_t *)(link->mailbox.bytes + link->ugni->mailbox_size);
}

weft_status mailbox_open(struct ugni_link *link, struct notice *notice, struct cause *cause)
{
    struct ugni *ugni = link->ugni;
    if (pages_open(ugni, &link->mailbox, ugni->mailbox_size + sizeof(uint64_t), ugni->remote.queue,
                   cause))
        return cause->status;
    notice->from_link = link->id;
    notice->mailbox = own_mailbox(link);
    notice->mailbox_size = ugni->mailbox_size;
    notice->credits = MAILBOX_CREDITS;
    notice->message_size = MESSAGE_SIZE;
    return WEFT_OK;
}

bool mailbox_matches(const struct ugni *ugni, const struct notice *notice)
{
    return notice->mailbox.address && notice->mailbox.address % MAILBOX_ALIGNMENT == 0 &&
           notice->mailbox_size == ugni->mailbox_size && notice->credits == MAILBOX_CREDITS &&
           notice->message_size == MESSAGE_SIZE && (uint32_t)notice->from_link <= EVENT_DATA_MAX;
}

weft_status mailbox_join(struct ugni_link *link, const struct notice *notice, struct cause *cause)
{
    gni_smsg_attr_t local = attributes_of(link->ugni, own_mailbox(link));
    gni_smsg_attr_t remote = attributes_of(link->ugni, notice->mailbox);
    if (ugni_check(GNI_SmsgInit(link->endpoint, &local, &remote), "GNI_SmsgInit", cause) ||
        ugni_check(
            GNI_EpSetEventData(link->endpoint, (uint32_t)link->id, (uint32_t)notice->from_link),
            "GNI_EpSetEventData", cause))
        return cause->status;
    link->probe_target = notice->mailbox;
    /* The peer may have written already. */
    link->receiving = link->readable = true;
    link_mark(link);
    return WEFT_OK;
}

/* ---- Receiving ---- */

static void take_message(struct ugni_link *link, const uint8_t *bytes, uint8_t tag)
{
    struct reader reader = reader_of(bytes, MESSAGE_HEADER);
    uint32_t length = read_u32(&reader);
    link->heard = true;
    if (tag == TAG_FAREWELL) {
        link->heard_farewell = true;
        link->receiving = false;
    } else if (tag != TAG_FRAME || !length || length > FRAME_LIMIT) {
        link_doom(link, WEFT_ERR_PROTOCOL, "a message has tag %u and length %u", tag, length);
        link->receiving = false;
    } else if (link->state < STATE_FAILED) {
        link_events(&link->link)->frame(&link->link, bytes + MESSAGE_HEADER, length);
    }
}

/* Events and messages do not pair up, so a mailbox is read until it is empty. */
void mailbox_receive(struct ugni_link *link)
{
    for (int count = 0; link->readable && link->receiving; count++) {
        if (count == RECEIVE_BATCH) {
            link_mark(link);
            return;
        }
        void *bytes;
        uint8_t tag = GNI_SMSG_ANY_TAG;
        gni_return_t code = GNI_SmsgGetNextWTag(link->endpoint, &bytes, &tag);
        if (code != GNI_RC_SUCCESS) {
            if (code != GNI_RC_NOT_DONE)
                link_doom(link, WEFT_ERR_SYSTEM, "GNI_SmsgGetNextWTag: %s", gni_err_str[code]);
            break;
        }
        take_message(link, bytes, tag);
        GNI_SmsgRelease(link->endpoint);
    }
    link->readable = false;
}

/* ---- Buffers ---- */

/* Returns the buffer that the next send takes, or NULL if memory ran out. */
static struct message *next_message(struct ugni *ugni)
{
    if (!list_empty(&ugni->spare_messages))
        return container_of(ugni->spare_messages.next, struct message, node);
    struct message *message = malloc(sizeof *message);
    uint64_t id = message ? ids_add(&ugni->messages, message) : 0;
    if (!id) {
        free(message);
        return NULL;
    }
    message->id = id;
    message->link = NULL;
    list_append(&ugni->spare_messages, &message->node);
    ugni->spare_count++;
    return message;
}

static struct message *seal_message(struct ugni *ugni, uint8_t tag, size_t length)
{
    struct message *message = container_of(ugni->spare_messages.next, struct message, node);
    list_remove(&message->node);
    ugni->spare_count--;
    write_u64(message->bytes, length);
    message->length = (uint32_t)(MESSAGE_HEADER + length);
    message->tag = tag;
    return message;
}

static void recycle(struct ugni *ugni, struct message *message)
{
    message->link = NULL;
    if (ugni->spare_count < SPARE_MAX) {
        list_prepend(&ugni->spare_messages, &message->node);
        ugni->spare_count++;
    } else {
        ids_remove(&ugni->messages, message->id);
        free(message);
    }
}

/* ---- Sending ---- */

static bool send_message(struct ugni_link *link, struct message *message)
{
    if (link->state != STATE_OPEN && link->state != STATE_LEAVING)
        return false;
    gni_return_t code = GNI_RC_NOT_DONE;
    if (link->ugni->in_flight < QUEUE_ENTRIES)
        code = GNI_SmsgSendWTag(link->endpoint, message->bytes, message->length, NULL, 0,
                                (uint32_t)message->id, message->tag);
    if (code == GNI_RC_NOT_DONE) {
        link_retry(link);
    } else if (code != GNI_RC_SUCCESS) {
        link_doom(link, WEFT_ERR_SYSTEM, "GNI_SmsgSendWTag: %s", gni_err_str[code]);
    } else {
        message->link = link;
        link->in_flight++;
        link->ugni->in_flight++;
        link->waiting_since = 0;
    }
    return code == GNI_RC_SUCCESS;
}

void mailbox_sent(struct ugni *ugni, gni_cq_entry_t event)
{
    struct message *message = find_by_number(&ugni->messages, GNI_CQ_GET_MSG_ID(event));
    struct ugni_link *link = message ? message->link : NULL;
    if (!link)
        return;
    link->in_flight--;
    ugni->in_flight--;
    link->unacknowledged -= message->tag == TAG_FRAME && GNI_CQ_STATUS_OK(event);
    recycle(ugni, message);

    char text[128];
    if (!GNI_CQ_STATUS_OK(event))
        link_doom(link, WEFT_ERR_PEER_LOST, "the peer has gone (%s)",
                  fault_text(GNI_RC_TRANSACTION_ERROR, event, text, sizeof text));
    else if (link_takes_work(link))
        link->heard = true;
    else
        link_mark(link);
}

void mailbox_push(struct link *base)
{
    if (mailbox_flush(ugni_link_of(base)))
        link_mark(ugni_link_of(base));
}

bool mailbox_in_transit(struct link *base)
{
    const struct ugni_link *link = ugni_link_of(base);
    return link->state == STATE_OPEN && (link->unacknowledged || link->transfer_count);
}

static void hold(struct ugni_link *link, struct message *message)
{
    list_append(&link->held, &message->node);
    if (!link->held_count++)
        list_append(&link->ugni->stalled, &link->stalled);
}

static struct message *unhold(struct ugni_link *link)
{
    if (!--link->held_count)
        list_remove(&link->stalled);
    return container_of(list_pop(&link->held), struct message, node);
}

bool mailbox_flush(struct ugni_link *link)
{
    bool moved = false;
    while (link->held_count &&
           send_message(link, container_of(link->held.next, struct message, node))) {
        unhold(link);
        moved = link->has_room = true;
    }
    return moved;
}

void mailbox_drop_held(struct ugni_link *link)
{
    while (link->held_count)
        recycle(link->ugni, unhold(link));
}

bool mailbox_say_farewell(struct ugni_link *link)
{
    if (!next_message(link->ugni))
        return false;
    hold(link, seal_message(link->ugni, TAG_FAREWELL, 0));
    mailbox_flush(link);
    return true;
}

void *mailbox_reserve(struct link *base, size_t length, enum link_mode mode)
{
    (void)length;
    struct ugni_link *link = ugni_link_of(base);
    struct message *message = NULL;
    bool takes = link_takes_work(link) || (link->state == STATE_AWAITING && mode != LINK_NOW);
    if (takes && link->held_count < (mode == LINK_NOW ? 1 : HELD_MAX) &&
        !(message = next_message(link->ugni)))
        link_doom(link, WEFT_ERR_NO_MEMORY, "out of memory");
    if (message)
        return message->bytes + MESSAGE_HEADER;
    link_owe_writable(link);
    return NULL;
}

enum link_result mailbox_commit(struct link *base, size_t length, enum link_mode mode)
{
    struct ugni_link *link = ugni_link_of(base);
    struct message *message = seal_message(link->ugni, TAG_FRAME, length);
    link->unacknowledged++;
    if (!link->held_count && send_message(link, message))
        return LINK_SENT;
    link_owe_writable(link);
    if (mode == LINK_NOW) {
        link->unacknowledged--;
        recycle(link->ugni, message);
        return LINK_REFUSED;
    }
    hold(link, message);
    return LINK_HELD;
}
