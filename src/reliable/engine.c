/* Finds the connection that a packet belongs to, and makes connections: CONNECT, ACCEPT, and then
 * the caller's first packet, which is empty. The low half of a side's id is also its first sequence
 * number and serial. */
#include "reliable/engine.h"

void engine_init(struct engine *engine, const struct engine_events *events, uint64_t patience)
{
    *engine = (struct engine){.events = events, .patience = patience, .early.pool = &engine->pool};
}

void engine_free(struct engine *engine)
{
    map_free(&engine->by_id);
    map_free(&engine->by_peer_id);
    segment_pool_trim(&engine->pool);
}

static bool meet(struct connection *connection, uint64_t peer_id,
                 const struct handshake_params *params)
{
    if (!map_put(&connection->engine->by_peer_id, peer_id, connection))
        return false;
    connection->peer_id = peer_id;
    connection->peer_params = *params;
    connection->mtu = min_size(connection->params.mtu, params->mtu);
    connection->seen = connection->seen_whole = (uint32_t)peer_id;
    reorder_init(&connection->reorder, (uint32_t)peer_id);
    congestion_init(&connection->acks.congestion,
                    (uint32_t)min_size(params->window, PACKET_WINDOW_MAX));
    return true;
}

static struct connection *drop(struct engine *engine)
{
    engine->dropped++;
    return NULL;
}

/* The answer is never longer than the packet, and is never answered. */
static struct connection *turn_away(struct engine *engine, enum packet_kind kind, uint64_t id,
                                    const void *source)
{
    uint8_t bytes[PACKET_CONTROL_MAX];
    struct iovec packet = {bytes, packet_write(bytes, &(struct packet){.kind = kind, .id = id})};
    engine->events->reply(engine, source, &packet);
    return drop(engine);
}

static struct connection *receive_connect(struct engine *engine, const struct packet *packet,
                                          const void *source, uint64_t now)
{
    if (packet->version != PACKET_VERSION)
        return turn_away(engine, PACKET_REFUSE, packet->id, source);
    struct connection *connection = map_find(&engine->by_peer_id, packet->id);
    if (!connection) {
        if (!engine->events->wanted(engine, packet->target))
            return turn_away(engine, PACKET_REFUSE, packet->id, source);
        connection = engine->events->admit(engine, source);
        if (!connection)
            return drop(engine);
        connection->target = packet->target;
        connection->state = CONNECTION_ANSWERING;
        if (!map_put(&engine->by_id, connection->id, connection) ||
            !meet(connection, packet->id, &packet->params))
            connection_end(connection, END_FORGOTTEN);
    }
    if (connection->state == CONNECTION_ANSWERING) {
        connection->handshake_at = now;
        connection->heard_at = now;
    }
    return connection;
}

static void open_connection(struct connection *connection, uint64_t now)
{
    connection->state = CONNECTION_OPEN;
    connection->heard_at = now;
    connection->engine->events->opened(connection);
}

/* ACCEPT or REFUSE. One that comes after the first belongs to a repeated CONNECT. */
static struct connection *receive_answer(struct connection *connection, const struct packet *packet,
                                         uint64_t now)
{
    struct engine *engine = connection->engine;
    if (connection->state != CONNECTION_CALLING)
        return NULL;
    connection->peer_version = packet->version;
    if (packet->version != PACKET_VERSION)
        connection_end(connection, END_VERSION);
    else if (packet->kind == PACKET_REFUSE)
        connection_end(connection, END_REFUSED);
    else if (map_find(&engine->by_peer_id, packet->target))
        return drop(engine);
    else if (meet(connection, packet->target, &packet->params))
        open_connection(connection, now);
    return connection;
}

static struct connection *receive_stream(struct connection *connection, const struct packet *packet,
                                         uint64_t now)
{
    if (connection->state == CONNECTION_CALLING || !connection_plausible(connection, packet))
        return drop(connection->engine);
    connection->confirmed = true;
    if (unlikely(connection->state == CONNECTION_ANSWERING))
        open_connection(connection, now);
    connection_receive(connection, packet, now);
    return connection;
}

static struct connection *find(const struct map *map, uint64_t id)
{
    struct connection *connection = map_find(map, id);
    return connection && connection->state != CONNECTION_ENDED ? connection : NULL;
}

struct connection *engine_receive(struct engine *engine, const void *bytes, size_t length,
                                  const void *source, uint64_t now)
{
    struct packet packet;
    if (!packet_read(bytes, length, &packet))
        return drop(engine);
    if (packet.kind == PACKET_CONNECT)
        return receive_connect(engine, &packet, source, now);

    bool reset = packet.kind == PACKET_RESET;
    struct connection *connection = find(reset ? &engine->by_peer_id : &engine->by_id, packet.id);
    if (unlikely(!connection)) {
        if (reset || packet.kind == PACKET_REFUSE || packet.kind == PACKET_ACK)
            return drop(engine);
        return turn_away(engine, PACKET_RESET, packet.id, source);
    }
    if (likely(packet.kind >= PACKET_DATA))
        return receive_stream(connection, &packet, now);
    if (!reset)
        return receive_answer(connection, &packet, now);
    connection_end(connection, connection->confirmed ? END_RESET : END_FORGOTTEN);
    return connection;
}

struct connection *engine_returned(struct engine *engine, const void *bytes, size_t length)
{
    struct packet packet;
    struct reader reader = reader_of(bytes, length);
    if (!packet_read_start(&reader, &packet) || packet.kind == PACKET_RESET ||
        packet.kind == PACKET_REFUSE)
        return NULL;
    bool call = packet.kind == PACKET_CONNECT;
    struct connection *connection = find(call ? &engine->by_id : &engine->by_peer_id, packet.id);
    if (!connection || call != (connection->state == CONNECTION_CALLING))
        return NULL;
    connection_end(connection, call ? END_REFUSED : END_RESET);
    return connection;
}
