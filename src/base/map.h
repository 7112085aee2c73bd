/* A hash table from 64-bit keys to pointers that are not NULL. Zeroed, it is empty. */
#ifndef WEFT_BASE_MAP_H
#define WEFT_BASE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map_slot {
    uint64_t key;
    void *value; /* NULL if the slot is free */
};

struct map {
    struct map_slot *slots;
    uint32_t capacity, count;
};

static inline uint64_t hash_mix(uint64_t value)
{
    value *= UINT64_C(0x9e3779b97f4a7c15);
    value ^= value >> 32;
    value *= UINT64_C(0xd6e8feb86659fd93);
    return value ^ (value >> 32);
}

void *map_find(const struct map *map, uint64_t key);

/* Adds or replaces. Returns false if memory ran out, which a replacement does not need. */
bool map_put(struct map *map, uint64_t key, void *value);

/* Returns the value that was removed, or NULL. */
void *map_remove(struct map *map, uint64_t key);

/* Returns the next value from *position, which starts at 0, or NULL. Change nothing meanwhile. */
void *map_next(const struct map *map, size_t *position);

void map_free(struct map *map);

#endif
