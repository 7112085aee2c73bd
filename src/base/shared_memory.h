/* Memory that another process may map: a memfd, sealed so that it cannot shrink under a mapping.
 * One hidden page before the memory holds a flag by which its maker withdraws it. */
#ifndef WEFT_BASE_SHARED_MEMORY_H
#define WEFT_BASE_SHARED_MEMORY_H

#include "base/cause.h"

#include <stdatomic.h>

/* Returns zeroed memory and its descriptor, or NULL. */
void *shared_memory_create(size_t length, int *fd, struct cause *cause);

/* Maps what a peer made, after checking its seals and size. Returns NULL on failure. */
void *shared_memory_map(int fd, size_t length, struct cause *cause);

/* A forked child does not get it. */
void shared_memory_keep_from_children(void *memory, size_t length);

void shared_memory_unmap(void *memory, size_t length);

/* Withdraws the memory from all other processes, and puts a copy at the same address.
 * Replaces *fd. Pages that were never touched cost nothing. */
weft_status shared_memory_replace(void *memory, size_t length, int *fd, struct cause *cause);

static inline atomic_uint *shared_memory_flag(void *memory)
{
    return (atomic_uint *)memory - 32; /* on a cache line that nobody else writes */
}

static inline void shared_memory_withdraw(void *memory)
{
    atomic_store(shared_memory_flag(memory), 1);
}

static inline bool shared_memory_withdrawn(void *memory)
{
    return atomic_load_explicit(shared_memory_flag(memory), memory_order_relaxed) != 0;
}

#endif
