/* Everything that comes from a peer goes through here: frames to their handlers, bodies to the
 * sink.
 *
 * A handler gets the frame after its type byte. It reads all fields, checks them, and fails the
 * peer if they are wrong. */
#ifndef WEFT_CORE_RECEIVE_H
#define WEFT_CORE_RECEIVE_H

#include "core/active.h"
#include "core/tagged.h"

void receive_any_frame(struct peer *peer, const void *bytes, size_t length);

/* For a worker that is closing, and takes no more messages or accesses. */
void receive_while_closing(struct peer *peer, const void *bytes, size_t length);

static inline void receive_frame(struct peer *peer, const void *bytes, size_t length)
{
    unsigned type = length && !peer->sink->finish ? *(const uint8_t *)bytes : 0;
    if (type == FRAME_TAGGED)
        tagged_on_frame(peer, bytes, length);
    else if (type == FRAME_ACTIVE)
        active_on_frame(peer, bytes, length);
    else
        receive_any_frame(peer, bytes, length);
}

/* More of the body; NULL if the link has put it where receive_place() said. */
void receive_body(struct peer *peer, const void *bytes, size_t length);
void *receive_place(struct peer *peer, size_t *room);

/* What a peer has between two bodies. Nothing is ever written to it. */
extern const struct sink blank_sink;

/* A frame that may start a body is handled between these two, which lend the peer a sink. The first
 * returns false, having failed the peer, if memory ran out. */
bool sink_borrow(struct peer *peer);
void sink_return(struct peer *peer);

/* Starts a body of `length` bytes with the rest of `frame`. What the cursor has no room for is
 * dropped. `finish` is called once: with WEFT_OK, or the cause if the rest will not come. */
void sink_open(struct peer *peer, struct cursor *cursor, size_t length, struct reader *frame,
               void (*finish)(struct peer *peer, weft_status status));
void sink_abort(struct peer *peer, weft_status cause);

/* Drops the rest of the body. */
static inline void sink_discard(struct sink *sink)
{
    sink->own = (struct cursor){0};
    sink->cursor = &sink->own;
}

#endif
