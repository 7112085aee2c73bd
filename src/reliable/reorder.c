#include "reliable/reorder.h"

static struct segment *ordered(const struct list *node)
{
    return container_of(node, struct segment, order);
}

void reorder_init(struct reorder *reorder, uint32_t first_sequence)
{
    list_init(&reorder->early);
    reorder->expected = first_sequence;
}

void reorder_free(struct reorder *reorder, struct reorder_store *store)
{
    for (struct list *node = reorder->early.next; node != &reorder->early; node = node->next)
        store->bytes -= segment_room(ordered(node));
    segment_give_all(store->pool, &reorder->early);
}

void reorder_keep(struct reorder *reorder, struct reorder_store *store, const struct packet *packet)
{
    struct list *before = reorder->early.previous;
    while (before != &reorder->early &&
           number_distance(ordered(before)->sequence, packet->sequence) > 0)
        before = before->previous;
    if ((before != &reorder->early && ordered(before)->sequence == packet->sequence) ||
        store->bytes >= REORDER_BUDGET)
        return;

    struct segment *segment = segment_take(store->pool, packet->length);
    if (!segment)
        return;
    segment->sequence = packet->sequence;
    segment->kind = (uint8_t)packet->kind;
    copy_bytes(segment->bytes, packet->body, packet->length);
    list_prepend(before, &segment->order);
    store->bytes += segment_room(segment);
}

struct segment *reorder_next(struct reorder *reorder, struct reorder_store *store)
{
    if (!reorder_has_gap(reorder) || ordered(reorder->early.next)->sequence != reorder->expected)
        return NULL;
    struct segment *segment = ordered(list_pop(&reorder->early));
    store->bytes -= segment_room(segment);
    reorder->expected++;
    return segment;
}

size_t reorder_map(const struct reorder *reorder, uint8_t map[PACKET_MAP_MAX])
{
    size_t length = 0;
    for (struct list *node = reorder->early.next; node != &reorder->early; node = node->next) {
        uint32_t bit = ordered(node)->sequence - reorder->expected - 1;
        while (length <= bit / 8)
            map[length++] = 0;
        map[bit / 8] |= (uint8_t)(1U << bit % 8);
    }
    return length;
}
