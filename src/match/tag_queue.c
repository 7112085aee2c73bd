#include "match/tag_queue.h"

#include "base/map.h"

#include <stdlib.h>
#include <string.h>

enum {
    SHORT_WALK = 8,
    INDEXES_MAX = 32,
    CAPACITY_MIN = 64,
    CAPACITY_KEPT = 1024, /* by a queue that is empty */
};
#define NONE UINT32_MAX

/* Chains of positions, oldest first. */
struct tag_index {
    struct tag_index *next;
    uint64_t mask;
    bool directed;
    uint32_t filed; /* the position up to which it knows the queue */
    uint32_t size;
    struct chain {
        uint32_t first, last;
    } * chains;
    uint32_t after[]; /* for each position, the next in its chain */
};

static void drop_indexes_from(struct tag_queue *queue, struct tag_index **link)
{
    for (struct tag_index *index; (index = *link); queue->index_count--) {
        *link = index->next;
        free(index);
    }
}

void tag_queue_free(struct tag_queue *queue)
{
    drop_indexes_from(queue, &queue->indexes);
    free(queue->slots);
    *queue = (struct tag_queue){0};
}

/* Closes the gaps, and leaves as much room again. */
static bool make_room(struct tag_queue *queue)
{
    drop_indexes_from(queue, &queue->indexes);
    uint32_t count = queue->waiting + queue->lent;
    if (count != queue->end) {
        for (uint32_t from = 0, to = 0; to < count; from++)
            if ((queue->slots[to] = queue->slots[from])) {
                queue->slots[to]->position = to;
                to++;
            }
        queue->first = 0;
        queue->end = count;
    }
    uint32_t capacity = count < CAPACITY_MIN / 2 ? CAPACITY_MIN : 2 * count;
    struct tag_entry **slots =
        capacity > count ? reallocarray(queue->slots, capacity, sizeof(void *)) : NULL;
    if (slots) {
        queue->slots = slots;
        queue->capacity = capacity;
    }
    return queue->end < queue->capacity;
}

bool tag_queue_append(struct tag_queue *queue, struct tag_entry *entry)
{
    if (queue->end == queue->capacity && !make_room(queue))
        return false;
    entry->position = queue->end++;
    entry->state = TAG_WAITING;
    queue->slots[entry->position] = entry;
    queue->waiting++;
    return true;
}

void tag_queue_remove(struct tag_queue *queue, struct tag_entry *entry)
{
    if (entry->state == TAG_ABSENT)
        return;
    --*(entry->state == TAG_WAITING ? &queue->waiting : &queue->lent);
    entry->state = TAG_ABSENT;
    queue->slots[entry->position] = NULL;
    if (queue->waiting || queue->lent)
        return;
    queue->first = queue->end = 0;
    drop_indexes_from(queue, &queue->indexes);
    if (queue->capacity > CAPACITY_KEPT)
        tag_queue_free(queue);
}

void tag_queue_lend(struct tag_queue *queue, struct tag_entry *entry)
{
    entry->state = TAG_LENT;
    queue->waiting--;
    queue->lent++;
}

void tag_queue_restore(struct tag_queue *queue, struct tag_entry *entry)
{
    if (entry->state == TAG_UNLISTED)
        drop_indexes_from(queue, &queue->indexes);
    entry->state = TAG_WAITING;
    queue->waiting++;
    queue->lent--;
    if (entry->position < queue->first)
        queue->first = entry->position;
}

void tag_queue_demote(struct tag_queue *queue, uint64_t source)
{
    struct tag_entry **slots = reallocarray(NULL, queue->capacity, sizeof(void *));
    if (!slots)
        return;
    drop_indexes_from(queue, &queue->indexes);
    uint32_t count = 0;
    for (int demoted = 0; demoted < 2; demoted++) {
        for (uint32_t from = 0; from < queue->end; from++) {
            struct tag_entry *entry = queue->slots[from];
            if (entry && (entry->source == source) == demoted)
                slots[entry->position = count++] = entry;
        }
    }
    free(queue->slots);
    queue->slots = slots;
    queue->first = 0;
    queue->end = count;
}

static struct tag_entry *waiting_at(const struct tag_queue *queue, uint32_t position)
{
    struct tag_entry *entry = queue->slots[position];
    return entry && entry->state == TAG_WAITING ? entry : NULL;
}

struct tag_entry *tag_queue_next(const struct tag_queue *queue, uint32_t *position)
{
    struct tag_entry *entry = NULL;
    while (!entry && *position < queue->end)
        entry = waiting_at(queue, (*position)++);
    return entry;
}

/* ---- Searching ---- */

static struct chain *chain_for(const struct tag_index *index, uint64_t tag, uint64_t source,
                               unsigned channel)
{
    uint64_t hash =
        hash_mix(hash_mix(tag & index->mask) + (index->directed ? source << 8 : 0) + channel);
    return &index->chains[hash & (index->size - 1)];
}

/* Without memory the walks go on. */
static void add_index(struct tag_queue *queue, const struct tag_filter *filter)
{
    uint32_t size = 16;
    while (size < queue->capacity / 2)
        size *= 2;
    size_t links = queue->capacity * sizeof(uint32_t), chains = size * sizeof(struct chain);
    struct tag_index *index = malloc(sizeof *index + links + chains);
    if (!index)
        return;
    *index = (struct tag_index){.next = queue->indexes,
                                .mask = filter->mask,
                                .directed = filter->source != 0,
                                .size = size,
                                .chains = (struct chain *)(index->after + queue->capacity)};
    memset(index->chains, 0xff, chains);
    queue->indexes = index;
    if (++queue->index_count <= INDEXES_MAX)
        return;
    struct tag_index **last = &queue->indexes;
    while ((*last)->next)
        last = &(*last)->next;
    drop_indexes_from(queue, last);
}

/* Returns the index that tells the filter's messages apart best, or NULL. */
static struct tag_index *choose_index(struct tag_queue *queue, const struct tag_filter *filter)
{
    struct tag_index **best = NULL;
    int best_bits = -1;
    for (struct tag_index **link = &queue->indexes; *link; link = &(*link)->next) {
        const struct tag_index *index = *link;
        if (index->mask & ~filter->mask || (index->directed && !filter->source))
            continue;
        if (index->mask == filter->mask && index->directed == (filter->source != 0)) {
            best = link;
            break;
        }
        int bits = __builtin_popcountll(index->mask) + index->directed;
        if (bits > best_bits) {
            best = link;
            best_bits = bits;
        }
    }
    if (!best)
        return NULL;
    struct tag_index *index = *best;
    *best = index->next;
    index->next = queue->indexes;
    return queue->indexes = index;
}

static void catch_up(const struct tag_queue *queue, struct tag_index *index)
{
    for (; index->filed < queue->end; index->filed++) {
        const struct tag_entry *entry = queue->slots[index->filed];
        if (!entry)
            continue;
        struct chain *chain = chain_for(index, entry->tag, entry->source, entry->channel);
        *(chain->first == NONE ? &chain->first : &index->after[chain->last]) = index->filed;
        chain->last = index->filed;
        index->after[index->filed] = NONE;
    }
}

/* Drops from the chain what no longer waits. */
static struct tag_entry *search_index(struct tag_queue *queue, struct tag_index *index,
                                      const struct tag_filter *filter, uint32_t *steps)
{
    catch_up(queue, index);
    struct chain *chain = chain_for(index, filter->tag, filter->source, filter->channel);
    for (uint32_t *link = &chain->first, before = NONE, at; (at = *link) != NONE;) {
        struct tag_entry *entry = queue->slots[at];
        if (entry && entry->state == TAG_WAITING) {
            if (tag_filter_matches(filter, entry))
                return entry;
            ++*steps;
            before = at;
            link = &index->after[at];
            continue;
        }
        if (entry)
            entry->state = TAG_UNLISTED;
        *link = index->after[at];
        if (chain->last == at)
            chain->last = before;
    }
    return NULL;
}

static struct tag_entry *walk(const struct tag_queue *queue, const struct tag_filter *filter,
                              uint32_t *steps)
{
    uint32_t position = queue->first;
    struct tag_entry *entry;
    while ((entry = tag_queue_next(queue, &position)) && !tag_filter_matches(filter, entry))
        continue;
    *steps = position - queue->first;
    return entry;
}

struct tag_entry *tag_queue_find(struct tag_queue *queue, const struct tag_filter *filter)
{
    if (!queue->waiting)
        return NULL;
    struct tag_entry *entry;
    while (!(entry = waiting_at(queue, queue->first)))
        queue->first++;
    if (tag_filter_matches(filter, entry))
        return entry;

    uint32_t steps = 0;
    struct tag_index *index = choose_index(queue, filter);
    entry = index ? search_index(queue, index, filter, &steps) : walk(queue, filter, &steps);
    bool exact = index && index->mask == filter->mask && index->directed == (filter->source != 0);
    if (!exact && steps > SHORT_WALK && (queue->wasted += steps) > queue->end) {
        queue->wasted = 0;
        add_index(queue, filter);
    }
    return entry;
}
