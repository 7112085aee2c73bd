/* Staging (bounce) buffers: registered memory through which a device reaches the bytes of a buffer
 * that is not registered. */
#ifndef WEFT_LINK_COMMON_STAGING_H
#define WEFT_LINK_COMMON_STAGING_H

#include "link/memory.h"

#include <string.h>

struct staging_pool;

struct staging_buffer {
    struct staging_buffer *next; /* the holder's, while it is taken */
    struct staging_pool *pool;
    uint8_t *bytes;
    uint32_t key; /* its slab's */
};

/* One registered block of a pool. */
struct staging_slab {
    uint8_t *bytes;
    void *registration;
    uint32_t key; /* local, if the device has such */

    struct staging_slab *next;
    struct staging_buffer buffers[];
};

/* Where a pool's memory comes from. */
struct staging_source {
    /* Fills in the slab's first three fields. */
    weft_status (*allocate)(const struct staging_pool *pool, struct staging_slab *slab,
                            size_t length, struct cause *cause);
    void (*release)(const struct staging_pool *pool, struct staging_slab *slab);
};

/* Buffers of one size. Zero it and set the first four fields; it is empty until it grows. */
struct staging_pool {
    const struct staging_source *source;
    void *device;    /* for the source */
    unsigned access; /* likewise */
    size_t buffer_size;

    unsigned count; /* free or taken */
    struct staging_buffer *free;
    struct staging_slab *slabs;
};

weft_status staging_grow(struct staging_pool *pool, unsigned count, struct cause *cause);

/* Frees every buffer, taken or not. Accepts a pool that is zeroed or closed. */
void staging_close(struct staging_pool *pool);

/* Returns NULL if none is free. */
static inline struct staging_buffer *staging_take(struct staging_pool *pool)
{
    struct staging_buffer *buffer = pool->free;
    if (buffer)
        pool->free = buffer->next;
    return buffer;
}

static inline void staging_give(struct staging_buffer *buffer)
{
    buffer->next = buffer->pool->free;
    buffer->pool->free = buffer;
}

/* What is left to do when the device has made an access through staging memory. Zeroed, nothing. */
struct staged_access {
    void *destination; /* of a get */
    uint32_t length;
    bool atomic;
};

/* Before posting: copies a put's bytes to `staging`. */
static inline struct staged_access staging_begin(const struct link_access *access, void *staging)
{
    if (access->verb == LINK_PUT)
        memcpy(staging, access->buffer, access->length);
    return (struct staged_access){access->verb == LINK_GET ? access->buffer : NULL,
                                  (uint32_t)access->length, access->verb == LINK_ATOMIC};
}

/* After success: copies a get's bytes from `staging`. Returns an atomic's old value, or 0. */
static inline uint64_t staging_finish(const struct staged_access *staged, const void *staging)
{
    uint64_t old = 0;
    if (staged->atomic)
        memcpy(&old, staging, sizeof old);
    else if (staged->destination)
        memcpy(staged->destination, staging, staged->length);
    return old;
}

#endif
