/* Regions: memory that peers may access, as its owner sees it. */
#ifndef WEFT_MEMORY_REGION_H
#define WEFT_MEMORY_REGION_H

#include "base/map.h"
#include "connection/connection.h"
#include "link/memory.h"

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
    struct {
        struct transport *transport;
        void *handle; /* or NULL */
    } registrations[TRANSPORT_COUNT];
};

/* This room's part of a worker. */
struct regions {
    struct list all; /* lately used first */
    struct map by_key;
    struct list accessors; /* for rma/: the connections that have used a region */
};

static inline bool range_fits(uint64_t offset, uint64_t length, uint64_t limit)
{
    return offset <= limit && length <= limit - offset;
}

/* The check on every remote access: returns the region if key, right and range are good. */
static inline weft_region *region_resolve(const weft_worker *worker, weft_key key, uint64_t offset,
                                          uint64_t length, unsigned right)
{
    weft_region *region = map_find(&worker->regions->by_key, key);
    return region && region->access & right && range_fits(offset, length, region->length) ? region
                                                                                          : NULL;
}

/* Returns a lately used region that holds all of a local buffer, or NULL. */
weft_region *region_holding(weft_worker *worker, const void *buffer, size_t length);

/* Describes the region for the peer's device. Returns the length, or 0 if it cannot use one. */
size_t region_share(weft_region *region, struct connection *conn, uint8_t *descriptor);

/* Ends all access through devices. */
void region_deregister(weft_region *region);

/* Gives an access to the device, with the operation's buffer. Returns as the link's `access`. */
weft_status device_access(struct connection *conn, struct op *op, struct link_access *access);

#endif
