#include "base/ids.h"

#include <stdlib.h>

uint64_t ids_add(struct ids *ids, void *value)
{
    uint32_t index;
    if (ids->first_free) {
        index = ids->first_free - 1;
        ids->first_free = ids->slots[index].next_free;
    } else {
        if (ids->used == ids->capacity) {
            uint32_t capacity = ids->capacity ? 2 * ids->capacity : 4;
            struct id_slot *slots =
                capacity ? reallocarray(ids->slots, capacity, sizeof *slots) : NULL;
            if (!slots)
                return 0;
            ids->slots = slots;
            ids->capacity = capacity;
        }
        index = ids->used++;
        ids->slots[index].generation = 0;
    }
    ids->slots[index].value = value;
    return (uint64_t)ids->slots[index].generation << 32 | (index + 1);
}

void ids_remove(struct ids *ids, uint64_t id)
{
    struct id_slot *slot = &ids->slots[(uint32_t)id - 1];
    *slot = (struct id_slot){.generation = slot->generation + 1, .next_free = ids->first_free};
    ids->first_free = (uint32_t)id;
}

void ids_free(struct ids *ids)
{
    free(ids->slots);
    *ids = (struct ids){0};
}
