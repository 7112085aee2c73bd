#include "core/offer.h"

#include "core/access.h"
#include "core/announcement.h"
#include "core/backlog.h"
#include "core/credit.h"
#include "core/lookahead.h"
#include "core/receive.h"

_Static_assert(sizeof(struct offer) + 64 <= MESSAGE_COST,
               "an offer, its malloc header and its table slots must fit in what it is charged");

static size_t length_of(const struct offer *offer)
{
    return offer->message.outer.envelope.length;
}

/* Only while the offer has an id. */
static struct peer *peer_of(const struct offer *offer)
{
    return message_sender(&offer->message)->peer;
}

struct offer *offer_new(struct peer *peer, const weft_envelope *envelope, enum message_kind kind,
                        uint64_t id, size_t struct_size, size_t size)
{
    if (!id || map_find(&peer->offers, id)) {
        peer_protocol_error(peer, "an offer whose id is in use");
        return NULL;
    }
    struct message *message = message_new(envelope, kind, struct_size, size);
    if (!message || !map_put(&peer->offers, id, offer_of(message))) {
        if (message)
            message_free(message);
        peer->dropped = true;
        peer_no_memory(peer);
        return NULL;
    }
    memset(message + 1, 0, struct_size - sizeof *message);
    offer_of(message)->id = id;
    return offer_of(message);
}

void offer_unlink(struct peer *peer, struct offer *offer)
{
    map_remove(&peer->offers, offer->id);
    offer->id = 0;
    if (peer->sink->offer == offer) {
        peer->sink->offer = NULL;
        sink_discard(peer->sink);
    }
}

static void offer_free(struct offer *offer)
{
    if (list_linked(&offer->early))
        lookahead_forget(offer);
    message_free(&offer->message);
}

static void send_done(struct peer *peer, struct offer *offer, size_t read_directly)
{
    uint8_t frame[24];
    uint8_t *at = write_u64(write_u8(frame, FRAME_DONE), offer->id);
    offer_unlink(peer, offer);
    backlog_control(peer, frame, write_u64(at, read_directly));
    link_push(peer->link);
}

void offer_release(struct offer *offer)
{
    if (offer->id)
        send_done(peer_of(offer), offer, 0);
    offer_free(offer);
}

/* ---- Fetching ---- */

void offer_fetch(struct peer *peer, struct offer *offer, size_t up_to)
{
    uint8_t frame[24];
    uint8_t *at = write_u64(write_u8(frame, FRAME_FETCH), offer->id);
    at = write_u64(at, up_to - offer->asked);
    offer->asked = up_to;
    backlog_control(peer, frame, at);
}

void offer_fetch_all(struct peer *peer, struct offer *offer)
{
    if (length_of(offer))
        offer_fetch(peer, offer, length_of(offer));
    else
        send_done(peer, offer, 0);
}

/* Lets our device read the payload, if the offer says where it is and our buffer is registered. */
static bool pull(struct peer *peer, struct offer *offer, struct op *op)
{
    struct reader where = reader_of(offer + 1, offer->where_length);
    uint64_t offset = read_u64(&where);
    struct link_remote remote = {.length = offset + op->length,
                                 .descriptor_length = where.remaining};
    if (where.overrun || offer->asked || op->cursor.count || peer->state != PEER_READY ||
        !link_has_device(peer->link) || remote.length < offset)
        return false;
    read_into(&where, remote.descriptor, remote.descriptor_length);
    struct link_access access = {.verb = LINK_GET, .remote = &remote, .offset = offset};
    return peer->link->ops->memory->attach(peer->link, &remote) &&
           access_natively(peer, op, &access) == WEFT_PENDING;
}

static void end_receive(struct offer *offer, weft_status status)
{
    struct op *op = offer->receive;
    offer_release(offer);
    op_end(op, status);
}

void offer_pulled(struct peer *peer, struct op *op, weft_status status)
{
    struct offer *offer = op->matched.offer;
    if (status != WEFT_OK) {
        op->state = OP_MATCHED;
        offer_fetch(peer, offer, op->length);
        return;
    }
    send_done(peer, offer, op->length);
    peer->bytes_received += op->length;
    end_receive(offer, op->result);
}

/* All that was asked for is here, and a receive has matched. */
static void serve_receive(struct offer *offer)
{
    struct op *op = offer->receive;
    if (offer->message.buffer)
        cursor_write(&op->matched.cursor, offer->message.buffer,
                     min_size(op->length, offer->arrived));
    if (op->length <= offer->arrived) {
        end_receive(offer, op->result);
        return;
    }
    message_drop_buffer(&offer->message, offer->asked);
    if (!pull(peer_of(offer), offer, op))
        offer_fetch(peer_of(offer), offer, op->length);
}

void offer_receive(struct offer *offer, struct op *op)
{
    receive_bind(op, &offer->message.outer.envelope);
    offer->receive = op;
    if (offer->failure) {
        end_receive(offer, offer->failure);
        return;
    }
    receive_follow(op, offer);
    if (offer->id) {
        struct peer *peer = peer_of(offer);
        bool stopped = offer->message.buffer && peer->stopped_progress == peer->progress;
        op->progress_seen = stopped ? peer->progress : UINT64_MAX;
        op->sequence = peer->sequence++;
        backlog_await(peer, op, OP_MATCHED);
    }
    if (offer->arrived == offer->asked)
        serve_receive(offer);
}

/* After an aborted slice, a WITHDRAW tells why. */
static void slice_finished(struct peer *peer, weft_status status)
{
    struct offer *offer = peer->sink->offer;
    peer->sink->offer = NULL;
    if (offer && status != WEFT_OK)
        offer->failure = (int16_t)status;
    if (!offer || status != WEFT_OK)
        return;
    offer->arrived += peer->sink->length;
    if (offer->arrived < offer->asked)
        return;
    if (offer->arrived == length_of(offer))
        offer_unlink(peer, offer);
    if (offer->message.kind != MESSAGE_OFFER)
        announcement_arrived(peer);
    else if (offer->receive)
        serve_receive(offer);
    backlog_resume(peer);
}

/* A slice for an offer that we no longer know has crossed our DONE. */
void offer_on_slice(struct peer *peer, struct reader *frame)
{
    struct sink *sink = peer->sink;
    read_bytes(frame, 3);
    uint32_t length = read_u32(frame);
    struct offer *offer = map_find(&peer->offers, read_u64(frame));
    if (frame->overrun || !length ||
        (offer && (offer->failure || length > offer->asked - offer->arrived))) {
        peer_protocol_error(peer, "data that was not asked for");
        return;
    }
    peer->bytes_received += length;
    sink->offer = offer;
    sink->length = length;
    struct cursor *cursor = &sink->own;
    if (!offer)
        sink->own = (struct cursor){0};
    else if (offer->message.kind != MESSAGE_OFFER)
        sink->own =
            cursor_of((const uint8_t *)offer->message.outer.payload + offer->arrived, length);
    else if (offer->message.buffer)
        sink->own = cursor_of(offer->message.buffer + offer->arrived, length);
    else
        cursor = &offer->receive->matched.cursor;
    sink_open(peer, cursor, length, frame, slice_finished);
}

/* ---- Offers that will not come ---- */

static void fail(struct peer *peer, struct offer *offer, weft_status cause)
{
    offer_unlink(peer, offer);
    offer->failure = (int16_t)cause;
    if (offer->message.kind != MESSAGE_OFFER)
        announcement_abandon(peer);
    else if (offer->receive)
        end_receive(offer, cause);
    else if (cause == WEFT_ERR_CANCELED && !list_linked(&offer->message.node))
        offer_free(offer);
    else
        message_drop_buffer(&offer->message, offer->asked);
}

void offer_on_withdraw(struct peer *peer, struct reader *frame)
{
    uint64_t id = read_u64(frame);
    struct offer *offer = map_find(&peer->offers, id);
    if (frame->overrun || (offer && offer->receive && offer->receive->state == OP_ON_DEVICE)) {
        peer_protocol_error(peer, "a withdrawal that is short or too late");
        return;
    }
    lookahead_withdrawn(peer, id);
    if (offer)
        fail(peer, offer, WEFT_ERR_CANCELED);
    backlog_resume(peer);
}

bool offers_are_partial(const struct peer *peer)
{
    size_t position = 0;
    for (const struct offer *offer; (offer = map_next(&peer->offers, &position));)
        if (offer->arrived < offer->asked || offer->receive)
            return true;
    return peer->announcement != NULL;
}

void offers_abort(struct peer *peer, weft_status cause)
{
    announcement_drop(peer); /* first, since its callback may release other offers */
    struct map offers = peer->offers;
    peer->offers = (struct map){0};
    size_t position = 0;
    for (struct offer *offer; (offer = map_next(&offers, &position));)
        fail(peer, offer, cause);
    map_free(&offers);
}

/* ---- Receives that end early ---- */

enum { STOPPED_MS = 1000 };

/* Never 0. */
static uint32_t stamp(void)
{
    return (uint32_t)(clock_now() / MILLISECOND) | 1;
}

bool offers_have_stopped(const struct endpoint *sender)
{
    const struct peer *peer = sender->peer;
    return peer && peer->stopped_at && peer->stopped_progress == peer->progress &&
           stamp() - peer->stopped_at > STOPPED_MS;
}

bool receive_is_moving(struct op *op)
{
    uint64_t before = op->progress_seen;
    op->progress_seen = op->endpoint->peer->progress;
    return op->progress_seen != before;
}

/* Moves what the receive has got to a buffer of the offer's, where the rest will go too. */
static bool save_payload(struct peer *peer, struct offer *offer, struct op *op)
{
    struct sink *sink = peer->sink;
    if (!message_add_buffer(&offer->message, offer->asked))
        return false;
    size_t got = offer->arrived + (sink->offer == offer ? sink->length - sink->remaining : 0);
    cursor_read(&op->cursor, offer->message.buffer, got);
    if (sink->offer == offer) {
        sink->own = cursor_of(offer->message.buffer + got, sink->remaining);
        sink->cursor = &sink->own;
    }
    return true;
}

bool receive_give_back(struct op *op, weft_status status)
{
    struct peer *peer = op->endpoint->peer;
    struct offer *offer = op->matched.offer;
    if (op->state == OP_ON_DEVICE)
        return false;
    if (peer->worker->closing) {
        peer->dropped = true;
        if (offer) {
            offer_unlink(peer, offer);
            offer_free(offer);
        } else {
            peer->sink->op = NULL;
            sink_discard(peer->sink);
        }
        op_end(op, status);
        return true;
    }
    if (offer ? !offer->message.buffer && !save_payload(peer, offer, op) : !tagged_save(peer, op))
        return false;
    if (peer->stopped_progress != peer->progress || !peer->stopped_at)
        peer->stopped_at = stamp();
    peer->stopped_progress = peer->progress;
    op_outer(op)->received = (weft_envelope){0};
    op_end(op, status);
    if (offer) {
        offer->receive = NULL;
        if (list_linked(&offer->early))
            lookahead_returned(offer);
        else
            tagged_deliver(&offer->message);
    }
    backlog_resume(peer);
    return true;
}
