/* Registered memory: the caller's regions, and pools of buffers. Errors name the limit. */
#ifndef WEFT_LINK_VERBS_MEMORY_H
#define WEFT_LINK_VERBS_MEMORY_H

#include "link/verbs/device.h"

/* Explains why a device could not do `what`, such as "make a queue pair". Rings are locked
 * memory too, so this serves every verb that creates something. */
__attribute__((format(printf, 4, 5))) weft_status verbs_failure(struct cause *cause,
                                                                const struct verbs_device *device,
                                                                int error, const char *what, ...);

/* `access` is enum ibv_access_flags. Returns NULL on failure. */
struct ibv_mr *verbs_register(struct verbs_device *device, void *base, size_t length,
                              unsigned access, struct cause *cause);

/* Maps zeroed memory, at ->addr, that a forked child does not inherit, and registers it. */
struct ibv_mr *verbs_allocate(struct verbs_device *device, size_t length, unsigned access,
                              struct cause *cause);

/* Undoes verbs_allocate(). Accepts NULL. */
void verbs_release(struct ibv_mr *memory);

struct verbs_buffer {
    struct verbs_buffer *next; /* the holder's, while it is taken */
    struct verbs_pool *pool;
    uint8_t *bytes;
    uint32_t key; /* local */
};

/* Buffers of one size. Zero it and set the first three fields; it is empty until it grows. */
struct verbs_pool {
    struct verbs_device *device;
    size_t buffer_size;
    unsigned access;

    unsigned count; /* free or taken */
    struct verbs_buffer *free;
    struct verbs_slab *slabs;
};

weft_status verbs_pool_grow(struct verbs_pool *pool, unsigned count, struct cause *cause);

/* Frees every buffer, taken or not. */
void verbs_pool_close(struct verbs_pool *pool);

/* Returns NULL if none is free. */
static inline struct verbs_buffer *verbs_pool_take(struct verbs_pool *pool)
{
    struct verbs_buffer *buffer = pool->free;
    if (buffer)
        pool->free = buffer->next;
    return buffer;
}

static inline void verbs_pool_give(struct verbs_pool *pool, struct verbs_buffer *buffer)
{
    buffer->next = pool->free;
    pool->free = buffer;
}

#endif
