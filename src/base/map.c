#include "base/map.h"

#include <stdlib.h>

enum { SMALLEST = 4 };

static uint32_t home(const struct map *map, uint64_t key)
{
    return (uint32_t)hash_mix(key) & (map->capacity - 1);
}

/* Returns the key's slot, or the free one where it would go. */
static struct map_slot *probe(const struct map *map, uint64_t key)
{
    uint32_t at = home(map, key);
    while (map->slots[at].value && map->slots[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->slots[at];
}

static bool resize(struct map *map, uint32_t capacity)
{
    struct map resized = {calloc(capacity, sizeof *map->slots), capacity, map->count};
    if (!resized.slots)
        return false;
    for (uint32_t i = 0; i < map->capacity; i++)
        if (map->slots[i].value)
            *probe(&resized, map->slots[i].key) = map->slots[i];
    free(map->slots);
    *map = resized;
    return true;
}

void *map_find(const struct map *map, uint64_t key)
{
    return map->count ? probe(map, key)->value : NULL;
}

bool map_put(struct map *map, uint64_t key, void *value)
{
    if (map->count >= map->capacity / 4 * 3 && !map_find(map, key) &&
        !resize(map, map->capacity ? 2 * map->capacity : SMALLEST))
        return false;
    struct map_slot *slot = probe(map, key);
    map->count += !slot->value;
    *slot = (struct map_slot){key, value};
    return true;
}

void *map_remove(struct map *map, uint64_t key)
{
    struct map_slot *slot = map->count ? probe(map, key) : NULL;
    if (!slot || !slot->value)
        return NULL;
    void *value = slot->value;

    /* Entries that probed past the hole move back into it. */
    uint32_t mask = map->capacity - 1, hole = (uint32_t)(slot - map->slots);
    for (uint32_t at = (hole + 1) & mask; map->slots[at].value; at = (at + 1) & mask) {
        if (((at - home(map, map->slots[at].key)) & mask) >= ((at - hole) & mask)) {
            map->slots[hole] = map->slots[at];
            hole = at;
        }
    }
    map->slots[hole].value = NULL;
    if (--map->count < map->capacity / 8 && map->capacity > 64)
        resize(map, map->capacity / 2);
    return value;
}

void *map_next(const struct map *map, size_t *position)
{
    while (*position < map->capacity) {
        void *value = map->slots[(*position)++].value;
        if (value)
            return value;
    }
    return NULL;
}

void map_free(struct map *map)
{
    free(map->slots);
    *map = (struct map){0};
}
