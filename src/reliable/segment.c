#include "reliable/segment.h"

#include <stdlib.h>

/* One full window of the longest packets. */
#define SPARE_MAX ((size_t)PACKET_WINDOW_MAX * PACKET_MTU_MAX)

static struct segment *pop_spare(struct segment_pool *pool, unsigned size)
{
    struct segment *segment = pool->spare[size];
    if (segment) {
        pool->spare[size] = (struct segment *)segment->order.next;
        pool->spare_bytes -= segment_room(segment);
    }
    return segment;
}

struct segment *segment_take(struct segment_pool *pool, size_t length)
{
    uint8_t size = 0;
    while ((size_t)SEGMENT_SMALLEST << size < length)
        size++;
    struct segment *segment = pop_spare(pool, size);
    if (!segment)
        segment = malloc(sizeof *segment + ((size_t)SEGMENT_SMALLEST << size));
    if (segment)
        *segment = (struct segment){.size = size, .length = (uint16_t)length};
    return segment;
}

void segment_give(struct segment_pool *pool, struct segment *segment)
{
    if (pool->spare_bytes >= SPARE_MAX) {
        free(segment);
        return;
    }
    segment->order.next = (struct list *)pool->spare[segment->size];
    pool->spare[segment->size] = segment;
    pool->spare_bytes += segment_room(segment);
}

void segment_give_all(struct segment_pool *pool, struct list *order)
{
    struct list *node = order->next;
    while (node != order) {
        struct segment *segment = container_of(node, struct segment, order);
        node = node->next;
        segment_give(pool, segment);
    }
    list_init(order);
}

void segment_pool_trim(struct segment_pool *pool)
{
    for (unsigned size = 0; size < SEGMENT_SIZES; size++)
        for (struct segment *segment; (segment = pop_spare(pool, size));)
            free(segment);
}
