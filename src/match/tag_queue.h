/* Messages in the order of their arrival, to be found by tag, mask, channel and source.
 *
 * The oldest is tried first, and then the rest is walked. Once walks have cost as much as a hash
 * index would, one is built for the mask in question. It also serves every mask that has more bits.
 * Indexes are brought up to date only by the searches that use them. Zeroed, a queue is empty. */
#ifndef WEFT_MATCH_TAG_QUEUE_H
#define WEFT_MATCH_TAG_QUEUE_H

#include "op/tag.h"
#include <stddef.h>

struct tag_queue {
    struct tag_entry **slots; /* NULL where one was removed */
    uint32_t waiting, lent;
    uint32_t first, end, capacity; /* none waits before `first` */
    uint32_t index_count;
    struct tag_index *indexes; /* last used first */
    uint64_t wasted;           /* steps since an index was last built */
};

/* Returns false if memory ran out. */
bool tag_queue_append(struct tag_queue *queue, struct tag_entry *entry);

/* Does nothing to an entry that is absent. */
void tag_queue_remove(struct tag_queue *queue, struct tag_entry *entry);

void tag_queue_lend(struct tag_queue *queue, struct tag_entry *entry);
void tag_queue_restore(struct tag_queue *queue, struct tag_entry *entry);

/* Moves all entries of one source behind the others, in their order, unless memory runs out. */
void tag_queue_demote(struct tag_queue *queue, uint64_t source);

/* Returns the oldest match, and leaves it; or NULL. */
struct tag_entry *tag_queue_find(struct tag_queue *queue, const struct tag_filter *filter);

/* Returns the first waiting entry at or after *position, and moves that on; or NULL. Entries may be
 * removed meanwhile, but not appended. */
struct tag_entry *tag_queue_next(const struct tag_queue *queue, uint32_t *position);

void tag_queue_free(struct tag_queue *queue);

#endif
