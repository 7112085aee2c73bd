#include "memory/ranges.h"

enum {
    ORDER_MIN = 6, /* leaves room for the order in a key */
    TRIES = 64,    /* in one block, where at most two long ranges start unless they overlap */
};

static unsigned order_of(size_t length)
{
    unsigned order = length <= 1 << ORDER_MIN ? ORDER_MIN : 64 - __builtin_clzll(length - 1);
    return order < RANGE_ORDERS ? order : RANGE_ORDERS - 1;
}

static uint64_t key_of(uint64_t block, unsigned order)
{
    return block << ORDER_MIN | order;
}

static struct range *next_of(const struct range *range)
{
    return container_of(range->ring.next, struct range, ring);
}

bool ranges_add(struct ranges *ranges, struct range *range)
{
    unsigned order = order_of(range->length);
    uint64_t key = key_of((uintptr_t)range->base >> order, order);
    struct range *first = map_find(&ranges->blocks, key);
    if (!map_put(&ranges->blocks, key, range))
        return false;
    if (first)
        list_append(&first->ring, &range->ring);
    else
        list_init(&range->ring);
    ranges->counts[order]++;
    ranges->orders |= UINT64_C(1) << order;
    return true;
}

void ranges_remove(struct ranges *ranges, struct range *range)
{
    if (!list_linked(&range->ring))
        return;
    unsigned order = order_of(range->length);
    uint64_t key = key_of((uintptr_t)range->base >> order, order);
    if (list_empty(&range->ring))
        map_remove(&ranges->blocks, key);
    else if (map_find(&ranges->blocks, key) == range)
        map_put(&ranges->blocks, key, next_of(range)); /* to replace cannot fail */
    list_remove(&range->ring);
    if (!--ranges->counts[order])
        ranges->orders &= ~(UINT64_C(1) << order);
}

static struct range *find_in(const struct ranges *ranges, uint64_t key, const void *buffer,
                             size_t length)
{
    struct range *first = map_find(&ranges->blocks, key), *range = first;
    for (unsigned tries = 0; range && tries < TRIES; tries++) {
        if (range_holds(range, buffer, length))
            return range;
        range = next_of(range) == first ? NULL : next_of(range);
    }
    return NULL;
}

struct range *ranges_find(const struct ranges *ranges, const void *buffer, size_t length)
{
    struct range *range = NULL;
    for (uint64_t orders = ranges->orders & UINT64_MAX << order_of(length); orders && !range;
         orders &= orders - 1) {
        unsigned order = (unsigned)__builtin_ctzll(orders);
        uint64_t block = (uintptr_t)buffer >> order;
        range = find_in(ranges, key_of(block, order), buffer, length);
        if (!range)
            range = find_in(ranges, key_of(block - 1, order), buffer, length);
    }
    return range;
}
