/* A domain's regions, laid out for neighbors to read with no help from us.
 *
 * A neighbor that writes shows the entry's address, its own thread and a count on its board, reads
 * the entry's seal and the gate's address, and makes one system call that writes a byte to the gate
 * and then the data. The gate is a page at a random address, so the call fails in any other process
 * that has got our id. To withdraw an entry we clear its seal and wait for its writers (writers.h).
 * One that is stopped cannot be inside the call, so for that we move the gate, and need not wait.
 */
#ifndef WEFT_MEMORY_DIRECTORY_H
#define WEFT_MEMORY_DIRECTORY_H

#include "base/bytes.h"

#include <stdatomic.h>

struct directory_entry {
    struct directory_entry *next; /* in its bucket */
    uint64_t key, base, length, access;
    _Atomic uint64_t seal; /* 0 unless it is listed */
};

struct directory {
    _Atomic uint64_t version; /* odd while it changes */
    _Atomic(void *) gate;     /* or NULL */
    struct directory_entry **buckets;
    uint64_t bucket_count; /* 0 or a power of two */
    uint64_t count, seals;
};

static inline uint64_t directory_bucket(uint64_t key, uint64_t bucket_count)
{
    return key * UINT64_C(0x9e3779b97f4a7c15) >> 32 & (bucket_count - 1);
}

/* The upper half of board.writer, which tells a writer from a scribbler. The lower is its thread.
 */
static inline uint64_t directory_writer_check(uint64_t writing, uint64_t front_seal)
{
    return (writing ^ front_seal) << 32;
}

/* All of these need the domain's lock. The first returns false if memory ran out. */
bool directory_add(struct directory *directory, struct directory_entry *entry);
void directory_remove(struct directory *directory, struct directory_entry *entry);
void directory_move_gate(struct directory *directory);
void directory_free(struct directory *directory);

#endif
