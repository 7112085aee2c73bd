/* Active messages. One that credit covers is pushed whole; any other is announced first. */
#ifndef WEFT_CORE_ACTIVE_H
#define WEFT_CORE_ACTIVE_H

#include "core/message.h"
#include "core/peer.h"

/* No machine has more, and credit arithmetic cannot overflow below it. */
#define ACTIVE_PAYLOAD_MAX (UINT64_C(1) << 56)

/* For the message at the head of the queue; false if it must wait. */
bool active_start(struct peer *peer, struct op *op);
bool active_announce(struct peer *peer, struct op *op);

/* Takes a FRAME_ACTIVE, type and all. */
void active_on_frame(struct peer *peer, const void *bytes, size_t length);

/* Reads the start of an ACTIVE or ANNOUNCE, after the type. */
static inline void active_read_head(struct peer *peer, struct reader *frame, weft_message *message)
{
    message->envelope = (weft_envelope){.sender = peer->endpoint->handle, .tag = read_u8(frame)};
    message->header_length = read_u16(frame);
    read_u32(frame);
    message->envelope.length = read_u64(frame);
}

/* If there is none, returns NULL, having kept the frame for later or failed the peer. */
const weft_am_handler *active_find_handler(struct peer *peer, uint64_t id, const void *frame,
                                           size_t length);

/* Asks the handler where a payload goes, which may be nowhere. Returns false if that failed the
 * peer. */
bool active_place(struct peer *peer, const weft_am_handler *handler, const weft_message *head,
                  void **buffer, struct placement *placed);

/* Hands an assembled message to its handler or, with a failure, gives it up. */
void active_finish(struct peer *peer, struct message *message, struct placement placed,
                   weft_status status);

#endif
