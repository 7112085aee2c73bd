/* Frames over a pair, and the credits that keep the peer's shared receive queue from running dry.
 *
 * Every send costs a credit and carries those that are owed. Data never takes the last one, and a
 * send that does always carries some, so one of the two sides can always speak.
 * The header's four bytes are the kind, "I am short of credit", credits given, credits returned. */
#include "link/verbs/rc.h"

#include "base/bytes.h"

#include <stdlib.h>

enum kind { KIND_DATA = 1, KIND_CREDIT, KIND_HELLO, KIND_GOODBYE };

enum { EARLY_FRAMES = 6 }; /* a new link takes this many, whatever state it is in */

struct rc_held {
    struct list node;
    size_t length;
    uint8_t bytes[];
};

/* `frame` has room for the header. It lies in `buffer`, or is sent inline if that is NULL. */
static void send_frame(struct rc_pair *pair, enum kind kind, uint8_t *frame, size_t length,
                       struct verbs_buffer *buffer, unsigned returned)
{
    pair->credits -= 1 + returned;
    uint8_t *at = write_u8(frame, kind);
    at = write_u8(at, kind == KIND_DATA && pair->credits <= 1);
    at = write_u8(at, (uint8_t)pair->owed);
    write_u8(at, (uint8_t)returned);
    pair->owed = 0;

    struct ibv_sge piece = {(uintptr_t)frame, (uint32_t)(RC_HEADER + length),
                            buffer ? buffer->key : pair->bank->beacon->lkey};
    struct ibv_send_wr request = {.opcode = IBV_WR_SEND,
                                  .sg_list = &piece,
                                  .num_sge = 1,
                                  .send_flags = buffer ? 0 : IBV_SEND_INLINE};
    rc_pair_post(pair, &request,
                 (struct rc_slot){.buffer = buffer, .signalled = kind == KIND_GOODBYE});
}

/* Returns where a frame, header included, can be built, and sets *buffer; or returns NULL. */
static uint8_t *frame_room(struct rc_pair *pair, size_t length, struct verbs_buffer **buffer)
{
    *buffer = NULL;
    if (RC_HEADER + length <= pair->inline_limit)
        return pair->bank->rc->inline_frame;
    *buffer = rc_buffer_take(pair);
    return *buffer ? (*buffer)->bytes : NULL;
}

static bool send_control(struct rc_pair *pair, enum kind kind, unsigned returned)
{
    struct verbs_buffer *buffer;
    uint8_t *frame = NULL;
    if (pair->credits && rc_pair_room(pair) > 1 && !pair->broken)
        frame = frame_room(pair, 0, &buffer);
    if (frame)
        send_frame(pair, kind, frame, 0, buffer, returned);
    return frame != NULL;
}

void rc_send_hello(struct rc_pair *pair)
{
    if (pair->bank->lent < RC_SURPLUS / 4)
        rc_window_widen(pair, RC_WINDOW_FIRST);
    if (!send_control(pair, KIND_HELLO, 0))
        rc_pair_break(pair, WEFT_ERR_LIMIT, "no registered buffer is free");
}

bool rc_send_goodbye(struct rc_pair *pair)
{
    return send_control(pair, KIND_GOODBYE, 0);
}

void rc_return_credits(struct rc_pair *pair)
{
    if (rc_pair_usable(pair) && pair->credits > RC_WINDOW_MIN)
        send_control(pair, KIND_CREDIT, pair->credits - RC_WINDOW_MIN);
}

static uint8_t *data_room(struct rc_pair *pair, size_t length, struct verbs_buffer **buffer)
{
    if (unlikely(!rc_pair_usable(pair) || pair->credits <= 1 ||
                 rc_pair_room(pair) <= RC_CONTROL_SLOTS))
        return NULL;
    return frame_room(pair, length, buffer);
}

void *rc_reserve(struct link *link, size_t length, enum link_mode mode)
{
    struct rc_link *own = rc_link_of(link);
    uint8_t *frame = list_empty(&own->held) ? data_room(own->pair, length, &own->filled) : NULL;
    if (likely(frame))
        return frame + RC_HEADER;

    own->blocked = true;
    if (mode == LINK_NOW || own->failed || own->frames == EARLY_FRAMES)
        return NULL;
    own->holding = malloc(sizeof *own->holding + length);
    return own->holding ? own->holding->bytes : NULL;
}

enum link_result rc_commit(struct link *link, size_t length, enum link_mode mode)
{
    (void)mode;
    struct rc_link *own = rc_link_of(link);
    own->frames += own->frames < EARLY_FRAMES;
    if (unlikely(own->holding)) {
        own->holding->length = length;
        list_append(&own->held, &own->holding->node);
        own->holding = NULL;
        return LINK_HELD;
    }
    uint8_t *frame = own->filled ? own->filled->bytes : own->pair->bank->rc->inline_frame;
    send_frame(own->pair, KIND_DATA, frame, length, own->filled, 0);
    return LINK_SENT;
}

bool rc_in_transit(struct link *link)
{
    struct rc_pair *pair = rc_link_of(link)->pair;
    if (!rc_pair_usable(pair))
        return false;
    if (rc_pair_acknowledged(pair))
        return !list_empty(&rc_link_of(link)->held);
    if (pair->unsignalled || pair->iwarp) /* only a later request's completion can tell */
        rc_pair_ping(pair);
    return true;
}

static bool send_oldest_held(struct rc_pair *pair)
{
    struct rc_held *held = container_of(pair->link->held.next, struct rc_held, node);
    struct verbs_buffer *buffer;
    uint8_t *frame = data_room(pair, held->length, &buffer);
    if (!frame)
        return false;
    memcpy(frame + RC_HEADER, held->bytes, held->length);
    send_frame(pair, KIND_DATA, frame, held->length, buffer, 0);
    list_pop(&pair->link->held);
    free(held);
    return true;
}

void rc_frames_advance(struct rc_pair *pair)
{
    struct rc_link *link = pair->link;
    while (!list_empty(&link->held) && send_oldest_held(pair))
        continue;
    if (link->blocked && list_empty(&link->held)) {
        link->blocked = false;
        link_events(&link->link)->writable(&link->link);
    }
    /* At least two, or frames of credit would answer each other for ever. */
    if (pair->owed >= pair->window / 2)
        send_control(pair, KIND_CREDIT, 0);
}

void rc_frames_drop(struct rc_link *link)
{
    for (struct list *node; (node = list_pop(&link->held));)
        free(container_of(node, struct rc_held, node));
}

static bool take_credits(struct rc_pair *pair, struct reader *header)
{
    bool short_of_credit = read_u8(header);
    unsigned given = read_u8(header), returned = read_u8(header);
    if (unlikely(header->overrun || pair->credits + given > RC_WINDOW_MAX ||
                 pair->owed + returned >= pair->window || pair->window - returned < RC_WINDOW_MIN))
        return false;
    pair->credits += given;

    if (unlikely(returned))
        rc_window_set(pair, pair->window - returned);
    if (unlikely(pair->window > RC_WINDOW_MIN && pair->window > rc_window_fair(pair)))
        rc_window_set(pair, pair->window - 1);
    else
        pair->owed++;
    if (unlikely(short_of_credit))
        rc_window_widen(pair, 2 * pair->window);
    return true;
}

void rc_frame_arrived(struct rc_pair *pair, const uint8_t *bytes, size_t length)
{
    struct reader frame = reader_of(bytes, length);
    enum kind kind = read_u8(&frame);
    bool greeting = pair->state == RC_GREETING || pair->state == RC_ACCEPTING;
    if (unlikely(pair->state != RC_OPEN && !greeting)) {
        if (kind == KIND_GOODBYE)
            rc_pair_break(pair, WEFT_ERR_PEER_LOST, "the peer disconnected");
        return;
    }
    if (unlikely(pair->garbled))
        return;
    if (unlikely(!take_credits(pair, &frame) || kind < KIND_DATA || kind > KIND_GOODBYE ||
                 greeting != (kind == KIND_HELLO) || (kind == KIND_DATA && !frame.remaining))) {
        pair->garbled = true;
        pair->bank->rc->transport.dropped++;
        rc_pair_break(pair, WEFT_ERR_PROTOCOL, "a malformed frame, or one without credit");
        return;
    }

    pair->heard = true;
    rc_pair_due(pair);
    if (likely(kind == KIND_DATA))
        link_events(&pair->link->link)->frame(&pair->link->link, frame.at, frame.remaining);
    else if (kind == KIND_HELLO)
        rc_greeted(pair);
    else if (kind == KIND_GOODBYE)
        rc_pair_break(pair, WEFT_ERR_PEER_LOST, "the peer disconnected");
}
