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

/* Moves a mapping behind a private page that counts its holders, at first 1. Returns where it is
 * now, or NULL if it has stayed. */
void *shared_memory_count_holders(void *memory, size_t length, struct cause *cause);

/* For such a mapping, from any thread. The last holder to let go unmaps it. */
void shared_memory_hold(void *memory);
void shared_memory_let_go(void *memory, size_t length);

/* Shared memory that its maker can withdraw. The maker has the hidden page elsewhere, so that the
 * memory may lie anywhere. */
struct shared_block {
    void *base;
    size_t length;
    char *hidden_page;
    int fd;         /* -1 unless it is open */
    bool withdrawn; /* as the flag, which peers can write */
};

/* Makes zeroed memory, in place of whatever is at `address` unless that is NULL. Returns false
 * on failure. */
bool shared_block_open(struct shared_block *block, void *address, size_t length,
                       struct cause *cause);

/* Withdraws the memory from all other processes, and puts a copy at the same address, with a new
 * descriptor. Pages that were never touched cost nothing. */
weft_status shared_block_replace(struct shared_block *block, struct cause *cause);

/* Withdraws and unmaps it, if it is open. */
void shared_block_close(struct shared_block *block);

static inline atomic_uint *shared_memory_flag(void *memory)
{
    return (atomic_uint *)memory - 32; /* on a cache line that nobody else writes */
}

static inline bool shared_memory_withdrawn(void *memory)
{
    return atomic_load_explicit(shared_memory_flag(memory), memory_order_relaxed) != 0;
}

#endif
