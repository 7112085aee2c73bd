/* What the adapter does with packets: receives, remote reads and writes, and atomics. */
#include "model.h"

#include <stdlib.h>

enum { END_OF_LIST = 0x100 /* as a local key */, DISORDER_DEPTH = 4 };

static struct queue *addressee(const struct route *route, enum queue_type type)
{
    uint8_t gid[16];
    node_gid(model.node, gid);
    if ((!model.switches.roce && route->lid != model.node) ||
        (route->global && memcmp(route->gid, gid, sizeof gid) != 0))
        return NULL;
    struct queue *queue = map_find(&model.numbers, route->number);
    bool ready = queue && queue->state >= IBV_QPS_RTR && queue->state != IBV_QPS_ERR;
    return ready && queue->type == type && queue->key == route->key ? queue : NULL;
}

static uint16_t newly_posted(const struct receives *receives)
{
    uint16_t count = (uint16_t)(load_record(receives->record) - receives->taken);
    REQUIRE(count <= receives->count, "a receive ring overran");
    return count;
}

/* Follows the list as far as the record says, and picks an entry. Returns false if none is left. */
static bool take_shared(struct receives *shared, uint16_t *index)
{
    for (uint16_t count = newly_posted(shared); count; count--, shared->taken++) {
        uint16_t head = shared->head;
        REQUIRE(head < shared->count && !shared->is_held[head], "a shared ring's list is broken");
        shared->is_held[head] = true;
        shared->held[shared->held_count++] = head;
        shared->head = (uint16_t)load_big(shared->ring + (size_t)head * shared->stride + 2, 2);
    }
    if (!shared->held_count)
        return false;
    size_t depth = model.switches.disorder ? min_size(shared->held_count, DISORDER_DEPTH) : 1;
    size_t place = random_below(depth);
    *index = shared->held[place];
    shared->is_held[*index] = false;
    shared->held_count--;
    memmove(shared->held + place, shared->held + place + 1,
            (shared->held_count - place) * sizeof *shared->held);
    return true;
}

static enum syndrome place(const struct queue *queue, const uint8_t *segment, const uint8_t *end,
                           struct reader from, bool for_real)
{
    for (; from.remaining; segment += SEGMENT) {
        if (segment == end || load_big(segment + 4, 4) == END_OF_LIST)
            return SYNDROME_LOCAL_LENGTH;
        struct piece piece = {load_big(segment, 4), load_big(segment + 4, 4),
                              load_big(segment + 8, 8)};
        REQUIRE(piece.length, "a receive has a data segment of length 0");
        uint8_t *to = region_resolve(queue, false, piece, IBV_ACCESS_LOCAL_WRITE);
        if (!to)
            return SYNDROME_LOCAL_PROTECTION;
        size_t length = min_size(piece.length, from.remaining);
        const uint8_t *bytes = read_bytes(&from, length);
        if (for_real)
            copy_bytes(to, bytes, length);
    }
    return SYNDROME_NONE;
}

static enum syndrome receive(struct queue *queue, struct arrival arrival, const uint8_t *bytes)
{
    const struct receives *receives = queue->receives;
    const uint8_t *entry =
        receives->ring + (size_t)(arrival.index & (receives->count - 1)) * receives->stride;
    if (queue->scatter && arrival.length <= queue->receive_completions->entry_size / 2)
        arrival.scattered = bytes;
    enum syndrome syndrome =
        place(queue, entry + (queue->type == QUEUE_TARGET ? SEGMENT : 0), entry + receives->stride,
              reader_of(bytes, arrival.length), !arrival.scattered);
    complete_receive(queue, &arrival, syndrome);
    return syndrome;
}

/* On RoCE v2 over IPv4 the last 20 bytes hold the IP header. All else is undefined. */
static void write_route_header(uint8_t *at, const struct packet *packet)
{
    uint8_t source[16];
    node_gid(packet->source >> NODE_SHIFT, source);
    memset(at, 0xa5, ROUTE_HEADER);
    if (model.switches.roce) {
        uint8_t *ip = memset(at + 20, 0, 20);
        ip[0] = 0x45;
        ip[8] = 64;
        ip[9] = 17;
        memcpy(ip + 12, source + 12, 4);
        memcpy(ip + 16, packet->route.gid + 12, 4);
        uint64_t sum = 0;
        for (size_t i = 0; i < 20; i += 2)
            sum += load_big(ip + i, 2);
        store_big(ip + 10, 2, ~(sum % 0xffff));
    } else if (packet->route.global) {
        store_big(at, 8, 0x6000000000001b01 | packet->length << 16);
        memcpy(at + 8, source, 16);
        memcpy(at + 24, packet->route.gid, 16);
    }
}

void responder_take_datagram(const struct packet *packet, const uint8_t *payload)
{
    struct queue *queue = addressee(&packet->route, QUEUE_UD);
    if (!queue || !newly_posted(queue->receives))
        return;
    uint8_t bytes[ROUTE_HEADER + PORT_MTU];
    write_route_header(bytes, packet);
    memcpy(bytes + ROUTE_HEADER, payload, packet->length);
    struct arrival arrival = {packet, queue->receives->taken++, ROUTE_HEADER + packet->length, 0};
    if (receive(queue, arrival, bytes))
        queue->state = IBV_QPS_ERR;
}

void responder_flush(struct queue *queue)
{
    while (queue->type == QUEUE_UD && newly_posted(queue->receives))
        complete_receive(queue, &(struct arrival){.index = queue->receives->taken++},
                         SYNDROME_FLUSHED);
}

static enum syndrome run_send(struct queue *target, const struct packet *request,
                              const uint8_t *bytes, size_t length)
{
    struct arrival arrival = {.packet = request, .length = (uint32_t)length};
    if (!take_shared(target->receives, &arrival.index))
        return SYNDROME_NOT_READY;
    enum syndrome syndrome = receive(target, arrival, bytes);
    if (syndrome == SYNDROME_LOCAL_LENGTH)
        return SYNDROME_INVALID_REQUEST;
    return syndrome ? SYNDROME_REMOTE_OPERATION : SYNDROME_NONE;
}

/* Atomic only among the adapter's own operations, as IBV_ATOMIC_HCA promises. */
static void run_atomic(const struct step *step, uint8_t *word, uint8_t *result)
{
    uint64_t old, value;
    memcpy(&old, word, 8);
    if (step->opcode == OPCODE_FETCH_ADD)
        value = old + step->operand;
    else
        value = old == step->compare ? step->operand : old;
    memcpy(word, &value, 8);
    if (model.switches.big_endian_atomics)
        old = htobe64(old);
    memcpy(result, &old, 8);
}

static enum syndrome run_access(const struct queue *target, const struct step *step,
                                const uint8_t *bytes, struct buffer *results)
{
    bool atomic = opcode_is_atomic(step->opcode);
    unsigned right = atomic                        ? IBV_ACCESS_REMOTE_ATOMIC
                     : step->opcode == OPCODE_READ ? IBV_ACCESS_REMOTE_READ
                                                   : IBV_ACCESS_REMOTE_WRITE;
    if (!(target->access & right) || (atomic && step->address % 8))
        return SYNDROME_INVALID_REQUEST;
    if (!step->length)
        return SYNDROME_NONE; /* its key and address are not looked at */
    struct piece piece = {(uint32_t)step->length, step->key, step->address};
    uint8_t *memory = region_resolve(target, true, piece, right);
    if (!memory)
        return SYNDROME_REMOTE_ACCESS;
    if (atomic)
        run_atomic(step, memory, buffer_extend(results, 8));
    else if (step->opcode == OPCODE_READ)
        memcpy(buffer_extend(results, step->length), memory, step->length);
    else
        copy_bytes(memory, bytes, step->length);
    return SYNDROME_NONE;
}

void responder_take_request(struct connection *connection, const struct packet *request,
                            const uint8_t *steps)
{
    struct packet reply = {
        .kind = PACKET_REPLY, .source = request->source, .serial = request->serial};
    struct queue *target = addressee(&request->route, QUEUE_TARGET);
    if (!target)
        reply.syndrome = SYNDROME_NO_ANSWER;
    else if (target->mtu != request->mtu)
        reply.syndrome = SYNDROME_INVALID_REQUEST;

    struct buffer results = {0};
    struct reader reader = reader_of(steps, request->length);
    while (!reply.syndrome && reply.steps < request->steps) {
        struct step step;
        read_into(&reader, &step, sizeof step);
        const uint8_t *bytes = read_bytes(&reader, opcode_fetches(step.opcode) ? 0 : step.length);
        reply.syndrome = step.opcode == OPCODE_SEND ? run_send(target, request, bytes, step.length)
                                                    : run_access(target, &step, bytes, &results);
        reply.steps += !reply.syndrome;
    }
    reply.length = results.end;
    fabric_send(connection, &reply, results.bytes);
    free(results.bytes);
}
