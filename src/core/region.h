/* Regions: memory that peers may access, as its owner sees it. */
#ifndef WEFT_CORE_REGION_H
#define WEFT_CORE_REGION_H

#include "core/peer.h"

struct weft_region {
    uint8_t *base;
    size_t length;
    unsigned access;
    int fd; /* of the shared memory that we allocated, or -1 */
    weft_key key;
    bool device_atomics;
    bool shared; /* a peer was given `fd` */
    void (*on_put)(void *context, const weft_envelope *put, uint64_t offset);
    void *context;
    weft_worker *worker;
    struct list node;
    void *registrations[TRANSPORT_COUNT];
};

static inline bool range_fits(uint64_t offset, uint64_t length, uint64_t limit)
{
    return offset <= limit && length <= limit - offset;
}

/* The check on every remote access: returns the region if key, right and range are good. */
static inline weft_region *region_resolve(const weft_worker *worker, weft_key key, uint64_t offset,
                                          uint64_t length, unsigned right)
{
    weft_region *region = map_find(&worker->regions_by_key, key);
    return region && region->access & right && range_fits(offset, length, region->length) ? region
                                                                                          : NULL;
}

/* Returns a lately used region that holds all of a local buffer, or NULL. */
weft_region *region_holding(weft_worker *worker, const void *buffer, size_t length);

/* Registers the region with the peer's transport, once. Returns NULL if that is not possible. */
void *region_registration(weft_region *region, struct peer *peer);

/* Describes the region for the peer's device. Returns the length, or 0 if it cannot use one. */
size_t region_share(weft_region *region, struct peer *peer, uint8_t *descriptor);

void regions_close_all(weft_worker *worker);

#endif
