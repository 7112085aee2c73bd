/* Ranges of addresses, which may overlap, and a search for one that holds a buffer.
 *
 * A range of up to 2^n bytes is filed under n and the block of 2^n bytes in which it starts. So
 * adding and removing take one probe, and a search takes two for each n that is in use. */
#ifndef WEFT_MEMORY_RANGES_H
#define WEFT_MEMORY_RANGES_H

#include "base/list.h"
#include "base/map.h"

struct range {
    uint8_t *base;
    size_t length;
    struct list ring; /* of those that are filed together, with no head */
};

enum { RANGE_ORDERS = 64 };

/* Zeroed, it is empty. */
struct ranges {
    struct map blocks;
    uint64_t orders; /* a bit for each count that is not 0 */
    uint32_t counts[RANGE_ORDERS];
};

static inline bool range_fits(uint64_t offset, uint64_t length, uint64_t limit)
{
    return offset <= limit && length <= limit - offset;
}

static inline bool range_holds(const struct range *range, const void *buffer, size_t length)
{
    return range_fits((uintptr_t)buffer - (uintptr_t)range->base, length, range->length);
}

/* Returns false if memory ran out. */
bool ranges_add(struct ranges *ranges, struct range *range);

/* Does nothing to a range that was not added. */
void ranges_remove(struct ranges *ranges, struct range *range);

/* Returns a range that holds all of the buffer, or NULL. Among many that overlap it may give up. */
struct range *ranges_find(const struct ranges *ranges, const void *buffer, size_t length);

#endif
