#include "reliable/connection.h"

#define RETRY_DELAY (100 * MICROSECOND)
#define CALL_DELAY (2 * MILLISECOND) /* before the second CONNECT; it doubles */

void connection_init(struct connection *connection, struct engine *engine)
{
    uint64_t id;
    do
        id = engine->events->random(engine) & PACKET_ID_MASK;
    while (map_find(&engine->by_id, id));
    *connection = (struct connection){
        .engine = engine, .id = id, .mtu = PACKET_MTU_MIN, .ack_at = NEVER, .retry_at = NEVER};
    acks_init(&connection->acks, (uint32_t)id);
    reorder_init(&connection->reorder, 0);
}

static void unlist(struct map *map, uint64_t key, const struct connection *connection)
{
    if (map_find(map, key) == connection)
        map_remove(map, key);
}

void connection_free(struct connection *connection)
{
    struct engine *engine = connection->engine;
    unlist(&engine->by_id, connection->id, connection);
    unlist(&engine->by_peer_id, connection->peer_id, connection);
    acks_free(&connection->acks, &engine->pool);
    reorder_free(&connection->reorder, &engine->early);
    connection->state = CONNECTION_ENDED;
}

bool connection_call(struct connection *connection, uint64_t target)
{
    if (!map_put(&connection->engine->by_id, connection->id, connection) ||
        !connection_reserve(connection, 0))
        return false;
    connection_commit(connection, 0);
    connection->target = target;
    connection->state = CONNECTION_CALLING;
    return true;
}

/* ---- Receiving ---- */

bool connection_plausible(const struct connection *connection, const struct packet *packet)
{
    if (!acks_plausible(&connection->acks, packet))
        return false;
    return packet->kind >= PACKET_ACK ||
           (packet->length + PACKET_HEADER <= connection->mtu &&
            number_distance(packet->sequence, connection->reorder.expected) <
                (int32_t)connection->params.window);
}

static void note_serial(struct connection *connection, uint32_t serial)
{
    if (number_distance(serial, connection->seen) > 0)
        connection->seen = serial;
    if (!reorder_has_gap(&connection->reorder))
        connection->seen_whole = connection->seen;
}

static void deliver(struct connection *connection, enum packet_kind kind, const uint8_t *frame,
                    size_t length)
{
    if (unlikely(kind == PACKET_CLOSE)) {
        connection_end(connection, END_CLOSED);
        connection->ack_at = 0;
    } else if (length && connection->state == CONNECTION_OPEN) {
        connection->engine->events->deliver(connection, frame, length);
    }
}

static void deliver_early(struct connection *connection, uint32_t serial)
{
    struct engine *engine = connection->engine;
    for (struct segment *early; (early = reorder_next(&connection->reorder, &engine->early));) {
        deliver(connection, early->kind, early->bytes, early->length);
        segment_give(&engine->pool, early);
    }
    note_serial(connection, serial);
    connection->ack_at = 0;
}

static void receive_sequenced(struct connection *connection, const struct packet *packet,
                              uint64_t now)
{
    int32_t early = number_distance(packet->sequence, connection->reorder.expected);
    if (unlikely(early != 0)) {
        if (early > 0)
            reorder_keep(&connection->reorder, &connection->engine->early, packet);
        note_serial(connection, packet->serial);
        connection->ack_at = 0;
        return;
    }
    /* A reply sent from `deliver` carries the ack, so the books are done first. */
    connection->reorder.expected++;
    note_serial(connection, packet->serial);
    connection->ack_at =
        connection->conversing && connection->ack_at == NEVER ? now + ACK_DELAY : 0;
    connection->conversing = false;
    connection->arrived_at = now;
    connection->delivering = true;
    deliver(connection, packet->kind, packet->body, packet->length);
    if (unlikely(reorder_has_gap(&connection->reorder)))
        deliver_early(connection, packet->serial);
    connection->delivering = false;
}

void connection_receive(struct connection *connection, const struct packet *packet, uint64_t now)
{
    if (number_distance(packet->echo, connection->acks.echo) > 0)
        connection->heard_at = now;
    acks_receive(&connection->acks, &connection->engine->pool, packet, now);
    if (likely(packet->kind <= PACKET_CLOSE)) {
        receive_sequenced(connection, packet, now);
    } else if (packet->kind == PACKET_PING) {
        note_serial(connection, packet->serial);
        connection->ack_at = 0;
    }
    if (connection->state == CONNECTION_CLOSING && !connection->close_owed &&
        !connection->acks.count)
        connection_end(connection, END_CLOSED);
}

/* ---- Queueing ---- */

void *connection_reserve(struct connection *connection, size_t length)
{
    if (!acks_have_room(&connection->acks))
        return NULL;
    connection->reserved = segment_take(&connection->engine->pool, PACKET_HEADER + length);
    return connection->reserved ? connection->reserved->bytes + PACKET_HEADER : NULL;
}

void connection_commit(struct connection *connection, size_t length)
{
    connection->reserved->kind = PACKET_DATA;
    connection->reserved->length = (uint16_t)(PACKET_HEADER + length);
    acks_add(&connection->acks, connection->reserved);
}

void connection_close(struct connection *connection)
{
    if (connection->state == CONNECTION_OPEN) {
        connection->state = CONNECTION_CLOSING;
        connection->close_owed = true;
    } else if (connection->state < CONNECTION_OPEN) {
        connection_end(connection, END_CLOSED);
    }
}

void connection_abort(struct connection *connection, enum connection_end end)
{
    connection->reset_owed = connection->state >= CONNECTION_ANSWERING;
    connection_end(connection, end);
}

static void queue_close(struct connection *connection, uint64_t now)
{
    if (connection_reserve(connection, 0)) {
        connection_commit(connection, 0);
        connection->reserved->kind = PACKET_CLOSE;
        connection->close_owed = false;
    } else if (acks_have_room(&connection->acks)) {
        connection->retry_at = now + RETRY_DELAY;
    }
}

/* ---- Sending ---- */

static unsigned send_packets(struct connection *connection, const struct iovec *packets,
                             unsigned count, uint64_t now)
{
    unsigned taken = connection->engine->events->send(connection, packets, count);
    if (unlikely(taken < count))
        connection->retry_at = now + RETRY_DELAY;
    return taken;
}

static void send_handshake(struct connection *connection, uint64_t now)
{
    bool calling = connection->state == CONNECTION_CALLING;
    struct packet packet = {.kind = calling ? PACKET_CONNECT : PACKET_ACCEPT,
                            .id = calling ? connection->id : connection->peer_id,
                            .target = calling ? connection->target : connection->id,
                            .params = connection->params};
    uint8_t bytes[PACKET_CONTROL_MAX];
    if (!send_packets(connection, &(struct iovec){bytes, packet_write(bytes, &packet)}, 1, now))
        return;
    /* Only the caller repeats, so a CONNECT with a forged source brings one packet, no more. */
    uint64_t delay = min_size(CALL_DELAY << min_size(connection->calls++, 16), BACKOFF_MAX);
    connection->handshake_at = calling ? now + delay : NEVER;
}

/* Returns true if there may be more to send. */
static bool send_segments(struct connection *connection, uint64_t now)
{
    struct acks *acks = &connection->acks;
    struct segment *segments[ENGINE_BURST];
    struct iovec packets[ENGINE_BURST];
    unsigned count = acks_due(acks, segments, ENGINE_BURST);
    if (!count)
        return false;

    /* These have no map, so they must not echo a serial from beyond a gap. */
    struct packet header = {.id = connection->peer_id,
                            .ack = connection->reorder.expected,
                            .echo = connection->seen_whole};
    for (unsigned i = 0; i < count; i++) {
        header.kind = segments[i]->kind;
        header.sequence = segments[i]->sequence;
        header.serial = acks->serial + 1 + i;
        packet_write(segments[i]->bytes, &header);
        packets[i] = (struct iovec){segments[i]->bytes, segments[i]->length};
    }
    unsigned taken = send_packets(connection, packets, count, now);
    for (unsigned i = 0; i < taken; i++)
        acks_sent(acks, segments[i], now);
    connection->conversing |= now - connection->arrived_at < ACK_DELAY;
    if (taken && !reorder_has_gap(&connection->reorder) && connection->seen == header.echo)
        connection->ack_at = NEVER;
    return taken == ENGINE_BURST;
}

static void send_ack(struct connection *connection, uint64_t now)
{
    bool ping = connection->ping_owed;
    struct packet header = {.kind = ping ? PACKET_PING : PACKET_ACK,
                            .id = connection->peer_id,
                            .serial = connection->acks.serial + ping,
                            .ack = connection->reorder.expected,
                            .echo = connection->seen};
    uint8_t bytes[PACKET_CONTROL_MAX];
    size_t length = packet_write(bytes, &header);
    length += reorder_map(&connection->reorder, bytes + length);
    if (!send_packets(connection, &(struct iovec){bytes, length}, 1, now))
        return;
    if (ping)
        acks_sent(&connection->acks, NULL, now);
    connection->ping_owed = false;
    connection->ack_at = NEVER;
}

/* Sent once. If it is lost, the peer's next packet draws a RESET. */
static void send_last_word(struct connection *connection, uint64_t now)
{
    uint8_t bytes[PACKET_CONTROL_MAX];
    struct packet reset = {.kind = PACKET_RESET, .id = connection->id};
    if (connection->reset_owed)
        send_packets(connection, &(struct iovec){bytes, packet_write(bytes, &reset)}, 1, now);
    else if (connection->end == END_CLOSED && connection->ack_at != NEVER)
        send_ack(connection, now);
    connection->reset_owed = false;
}

static void flush_stream(struct connection *connection, uint64_t now)
{
    if (unlikely(connection->close_owed))
        queue_close(connection, now);
    connection->ping_owed |= acks_expire(&connection->acks, now);
    if (unlikely(acks_stuck(&connection->acks, connection->engine->patience, now))) {
        connection_abort(connection, END_STUCK);
        send_last_word(connection, now);
        return;
    }
    while (send_segments(connection, now))
        continue;
    if (!connection->delivering && (connection->ping_owed || connection->ack_at <= now))
        send_ack(connection, now);
}

void connection_flush(struct connection *connection, uint64_t now)
{
    connection->retry_at = NEVER;
    switch (connection->state) {
    case CONNECTION_NEW:
        break;
    case CONNECTION_CALLING:
    case CONNECTION_ANSWERING:
        if (connection->handshake_at <= now)
            send_handshake(connection, now);
        else if (connection_deadline(connection) <= now)
            connection_end(connection, END_FORGOTTEN);
        break;
    case CONNECTION_OPEN:
    case CONNECTION_CLOSING:
        flush_stream(connection, now);
        break;
    case CONNECTION_ENDED:
        send_last_word(connection, now);
        break;
    }
}

uint64_t connection_deadline(const struct connection *connection)
{
    if (connection->state == CONNECTION_NEW || connection->state == CONNECTION_ENDED)
        return NEVER;
    if (connection->retry_at != NEVER)
        return connection->retry_at;
    if (connection->state == CONNECTION_CALLING)
        return connection->handshake_at;
    if (connection->state == CONNECTION_ANSWERING)
        return connection->heard_at + connection->engine->patience;
    return min_size(connection->ack_at, acks_deadline(&connection->acks));
}
