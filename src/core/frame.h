/* The frames that two workers exchange after the greeting. Numbers are little-endian.
 *
 * Four frames start a body, and carry as much of it as fits. The rest follows in MORE frames, and
 * only frames without a body may come between them. An id names an operation of the side that made
 * it; a status travels negated. */
#ifndef WEFT_CORE_FRAME_H
#define WEFT_CORE_FRAME_H

#include "base/bytes.h"

#include <weft.h>

enum frame_type {
    FRAME_TAGGED = 1, /* flags:1 channel:2 length:4 tag:8 data:8 body */
    FRAME_ACTIVE,     /* handler:1 header_length:2 zero:4 length:8 header body */
    FRAME_PUT,        /* flags:1 zero:6 id:8 key:8 offset:8 length:8 data:8 body; id 0: no REPLY */
    FRAME_DATA,       /* zero:3 length:4 id:8 body; one slice of the answer to a FETCH or GET */
    FRAME_MORE,       /* padding_length:1 padding body */
    FRAME_ABORT,      /* the rest of the body will not come */

    FRAME_OFFER,    /* flags:1 channel:2 zero:4 tag:8 data:8 length:8 id:8 [offset:8 descriptor] */
    FRAME_FETCH,    /* offer_id:8 id:8 length:8; length 0: done, having read `id` bytes directly */
    FRAME_WITHDRAW, /* offer_id:8 */

    FRAME_GET,    /* id:8 key:8 offset:8 length:8 */
    FRAME_ATOMIC, /* kind:1 width:1 id:8 key:8 offset:8 operand:8 compare:8; id 0: no REPLY */
    FRAME_FLUSH,  /* report:1 id:8; if `report`, the REPLY has the status of unanswered accesses */
    FRAME_REPLY,  /* status:1 id:8 value:8 */

    FRAME_ATTACH,   /* key:8 */
    FRAME_ATTACHED, /* status:1 access:1 device_atomics:1 length:8 descriptor */
    FRAME_DETACH,   /* key:8 */

    FRAME_CREDIT, /* amount:8 eager_limit:4 */
    FRAME_RECALL, /* asks for unused credit back */
    FRAME_RETURN, /* amount:8 */

    FRAME_CLOSE,  /* all my operations have ended, and I start no more */
    FRAME_KEEP,   /* status:1; I have all you sent, but I still use this connection */
    FRAME_CLOSED, /* status:1; I have all you sent */
    FRAME_BYE,    /* status:1 messages_received:8 text; I am gone */
    FRAME_TYPE_COUNT
};

enum {
    TAGGED_HEAD = 24,
    ACTIVE_HEAD = 16,
    PUT_HEAD = 48,
    SLICE_MAX = 1 << 20,  /* of one DATA body, so that other messages get a turn */
    REQUEST_LIMIT = 1024, /* frames in flight to one peer that call for an answer */
};

static inline uint8_t *write_status(uint8_t *at, weft_status status)
{
    return write_u8(at, (uint8_t)-status);
}

static inline weft_status read_status(struct reader *reader)
{
    int status = -read_u8(reader);
    return status < WEFT_ERR_PEER_LOST || status == WEFT_ERR_AGAIN ? WEFT_ERR_PROTOCOL : status;
}

#endif
