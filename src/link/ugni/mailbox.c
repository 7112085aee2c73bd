#include "link/ugni/mailbox.h"

#include <stdlib.h>

enum {
    TAG_FRAME = 1,
    TAG_CLOSE = 2,
    QUEUED_MAX = 8, /* messages that one link keeps while it has no credit */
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

weft_status mailbox_open(struct ugni_link *link, struct handshake *handshake, struct cause *cause)
{
    struct ugni *ugni = link->ugni;
    if (pages_open(ugni, &link->mailbox, ugni->mailbox_size + sizeof(uint64_t), ugni->remote.queue,
                   cause))
        return cause->status;
    link->probe_result = (uint64_t *)(link->mailbox.bytes + ugni->mailbox_size);
    handshake->from_link = link->id;
    handshake->mailbox = own_mailbox(link);
    handshake->mailbox_size = ugni->mailbox_size;
    handshake->credits = MAILBOX_CREDITS;
    handshake->message_size = MESSAGE_SIZE;
    return WEFT_OK;
}

bool mailbox_matches(const struct ugni *ugni, const struct handshake *handshake)
{
    return handshake->mailbox.address && handshake->mailbox.address % MAILBOX_ALIGNMENT == 0 &&
           handshake->mailbox_size == ugni->mailbox_size && handshake->credits == MAILBOX_CREDITS &&
           handshake->message_size == MESSAGE_SIZE &&
           (uint32_t)handshake->from_link <= EVENT_DATA_MAX;
}

weft_status mailbox_join(struct ugni_link *link, const struct handshake *handshake,
                         struct cause *cause)
{
    gni_smsg_attr_t local = attributes_of(link->ugni, own_mailbox(link));
    gni_smsg_attr_t remote = attributes_of(link->ugni, handshake->mailbox);
    if (ugni_check(GNI_SmsgInit(link->endpoint, &local, &remote), "GNI_SmsgInit", cause) ||
        ugni_check(
            GNI_EpSetEventData(link->endpoint, (uint32_t)link->id, (uint32_t)handshake->from_link),
            "GNI_EpSetEventData", cause))
        return cause->status;
    link->probe_target = handshake->mailbox;
    /* The peer may have written already. */
    link->receiving = link->readable = true;
    ugni_schedule(link);
    return WEFT_OK;
}

/* ---- Receiving ---- */

static void take_message(struct ugni_link *link, const uint8_t *bytes, uint8_t tag)
{
    struct reader reader = reader_of(bytes, MESSAGE_HEADER);
    uint32_t length = read_u32(&reader);
    link->heard = true;
    if (tag == TAG_CLOSE) {
        link->peer_closed = true;
        link->receiving = false;
    } else if (tag != TAG_FRAME || !length || length > FRAME_LIMIT) {
        ugni_fail_later(link, WEFT_ERR_PROTOCOL, "a message has tag %u and length %u", tag, length);
        link->receiving = false;
    } else if (link->state < STATE_FAILED) {
        link->link.events->frame(&link->link, bytes + MESSAGE_HEADER, length);
    }
}

/* Events and messages do not pair up, so a mailbox is read until it is empty. */
void mailbox_receive(struct ugni_link *link)
{
    for (int count = 0; link->readable && link->receiving; count++) {
        if (count == RECEIVE_BATCH) {
            ugni_schedule(link);
            return;
        }
        void *bytes;
        uint8_t tag = GNI_SMSG_ANY_TAG;
        gni_return_t code = GNI_SmsgGetNextWTag(link->endpoint, &bytes, &tag);
        if (code != GNI_RC_SUCCESS) {
            if (code != GNI_RC_NOT_DONE)
                ugni_fail_later(link, WEFT_ERR_SYSTEM, "GNI_SmsgGetNextWTag: %s",
                                gni_err_str[code]);
            break;
        }
        take_message(link, bytes, tag);
        GNI_SmsgRelease(link->endpoint);
    }
    link->readable = false;
}

/* ---- Buffers ---- */

/* Returns the buffer that the next send takes, or NULL if memory ran out. */
static struct message *peek_buffer(struct ugni *ugni)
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

static struct message *take_buffer(struct ugni *ugni, uint8_t tag, size_t length)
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
    if (link->state != STATE_OPEN && link->state != STATE_CLOSING)
        return false;
    gni_return_t code = GNI_RC_NOT_DONE;
    if (link->ugni->in_flight < QUEUE_ENTRIES)
        code = GNI_SmsgSendWTag(link->endpoint, message->bytes, message->length, NULL, 0,
                                (uint32_t)message->id, message->tag);
    if (code == GNI_RC_NOT_DONE) {
        ugni_retry(link);
    } else if (code != GNI_RC_SUCCESS) {
        ugni_fail_later(link, WEFT_ERR_SYSTEM, "GNI_SmsgSendWTag: %s", gni_err_str[code]);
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
        ugni_fail_later(link, WEFT_ERR_PEER_LOST, "the peer has gone (%s)",
                        fault_text(GNI_RC_TRANSACTION_ERROR, event, text, sizeof text));
    else if (ugni_is_open(link))
        link->heard = true;
    else
        ugni_schedule(link);
}

bool mailbox_in_transit(struct link *base)
{
    const struct ugni_link *link = ugni_link_of(base);
    return link->state == STATE_OPEN && (link->unacknowledged || link->transfer_count);
}

static void enqueue(struct ugni_link *link, struct message *message)
{
    list_append(&link->send_queue, &message->node);
    if (!link->queued++)
        list_append(&link->ugni->blocked, &link->blocked);
}

static struct message *dequeue(struct ugni_link *link)
{
    if (!--link->queued)
        list_remove(&link->blocked);
    return container_of(list_pop(&link->send_queue), struct message, node);
}

void mailbox_push(struct link *base)
{
    struct ugni_link *link = ugni_link_of(base);
    while (link->queued &&
           send_message(link, container_of(link->send_queue.next, struct message, node))) {
        dequeue(link);
        link->has_room = true;
        ugni_schedule(link);
    }
}

void mailbox_drop_queued(struct ugni_link *link)
{
    while (link->queued)
        recycle(link->ugni, dequeue(link));
}

bool mailbox_send_close(struct ugni_link *link)
{
    if (!peek_buffer(link->ugni))
        return false;
    enqueue(link, take_buffer(link->ugni, TAG_CLOSE, 0));
    mailbox_push(&link->link);
    return true;
}

void *mailbox_reserve(struct link *base, size_t length, enum link_mode mode)
{
    (void)length;
    struct ugni_link *link = ugni_link_of(base);
    struct message *message = NULL;
    if (ugni_is_open(link) && link->queued < (mode == LINK_NOW ? 1 : QUEUED_MAX) &&
        !(message = peek_buffer(link->ugni)))
        ugni_fail_later(link, WEFT_ERR_NO_MEMORY, "out of memory");
    if (message)
        return message->bytes + MESSAGE_HEADER;
    ugni_want_writable(link);
    return NULL;
}

enum link_result mailbox_commit(struct link *base, size_t length, enum link_mode mode)
{
    struct ugni_link *link = ugni_link_of(base);
    struct message *message = take_buffer(link->ugni, TAG_FRAME, length);
    link->unacknowledged++;
    if (!link->queued && send_message(link, message))
        return LINK_SENT;
    ugni_want_writable(link);
    if (mode == LINK_NOW) {
        link->unacknowledged--;
        recycle(link->ugni, message);
        return LINK_REFUSED;
    }
    enqueue(link, message);
    return LINK_HELD;
}
