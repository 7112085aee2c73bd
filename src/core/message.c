#include "core/message.h"

#include "core/credit.h"

#include <stdlib.h>

_Static_assert(sizeof(struct message) + 16 + MESSAGE_INDEXES * sizeof(struct list) <= MESSAGE_COST,
               "a message, its malloc header and its hash buckets must fit in what it is charged");

struct message *message_new(const weft_envelope *envelope, enum message_kind kind, size_t size)
{
    struct message *message = malloc(sizeof *message + size);
    if (!message)
        return NULL;
    message->outer = (weft_message){.envelope = *envelope};
    message->node.next = NULL;
    message->size = size;
    message->kind = kind;
    envelope->sender->references++;
    credit_hold(envelope->sender, (int64_t)(MESSAGE_COST + size));
    return message;
}

void message_free(struct message *message)
{
    weft_endpoint *sender = message->outer.envelope.sender;
    list_remove(&message->node);
    credit_hold(sender, -(int64_t)(MESSAGE_COST + message->size));
    free(message);
    endpoint_drop(sender);
}
