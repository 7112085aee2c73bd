/* A message that outlives its frame: unexpected, being assembled, claimed or kept. */
#ifndef WEFT_CORE_MESSAGE_H
#define WEFT_CORE_MESSAGE_H

#include "base/list.h"

#include <stdalign.h>
#include <weft.h>

enum { MESSAGE_INDEXES = 4 };

enum message_kind {
    MESSAGE_WHOLE,    /* tagged; `bytes` is the payload */
    MESSAGE_OFFER,    /* tagged; the payload waits at the sender, and `bytes` may say where */
    MESSAGE_STALE,    /* an offer whose connection has gone */
    MESSAGE_BORROWED, /* active, on the stack; header and payload are in the link's frame */
    MESSAGE_ACTIVE,   /* `bytes` is the payload, unless that was placed, and then the header */
    MESSAGE_KEPT_IN_HANDLER, /* such a message, kept by a handler that is still running */
    MESSAGE_KEPT,
};

struct message {
    weft_message outer;
    struct list node;
    struct list buckets[MESSAGE_INDEXES];
    uint64_t offer_id;
    size_t size; /* of `bytes` */
    enum message_kind kind;
    alignas(16) uint8_t bytes[];
};

static inline struct message *message_of(const weft_message *outer)
{
    return container_of(outer, struct message, outer);
}

static inline struct message *message_at(struct list *node)
{
    return container_of(node, struct message, node);
}

/* The message counts against the receive budget, and keeps its sender's endpoint alive.
 * Returns NULL if memory ran out. */
struct message *message_new(const weft_envelope *envelope, enum message_kind kind, size_t size);

/* It must not be in the matcher. */
void message_free(struct message *message);

#endif
