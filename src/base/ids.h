/* Names for things on the wire: an index plus a generation, so that a stale or made-up name finds
 * nothing. No id is 0. Zeroed, the table is empty. */
#ifndef WEFT_BASE_IDS_H
#define WEFT_BASE_IDS_H

#include <stddef.h>
#include <stdint.h>

struct id_slot {
    void *value;
    uint32_t generation;
    uint32_t next_free; /* an index plus one */
};

struct ids {
    struct id_slot *slots;
    uint32_t capacity, used, first_free;
};

/* Returns the new id, or 0 if memory ran out. */
uint64_t ids_add(struct ids *ids, void *value);

static inline void *ids_find(const struct ids *ids, uint64_t id)
{
    uint32_t index = (uint32_t)id - 1;
    if (index >= ids->used || ids->slots[index].generation != id >> 32)
        return NULL;
    return ids->slots[index].value;
}

/* For both, `id` must be in the table. */
static inline void ids_replace(struct ids *ids, uint64_t id, void *value)
{
    ids->slots[(uint32_t)id - 1].value = value;
}

void ids_remove(struct ids *ids, uint64_t id);
void ids_free(struct ids *ids);

#endif
