/* Matches tagged messages with receives, each side oldest first.
 *
 * Both sides are plain lists, and the oldest entry is tried first. Only when that fails in a long
 * list is a hash index built, which lasts until the list is empty. Programs use few distinct
 * patterns (a mask, and one source or any), so a lookup costs one probe per pattern. If there are
 * too many, or memory runs out, the list is walked. */
#ifndef WEFT_CORE_MATCHER_H
#define WEFT_CORE_MATCHER_H

#include "core/message.h"
#include "core/op.h"

enum { POSTED_PATTERNS = 32 };

struct pattern {
    uint64_t mask;
    bool directed;
    size_t use; /* receives that have it; for an index of messages, when it was last asked */
};

/* Each bucket is in the order of the list. */
struct index {
    struct list *buckets; /* NULL while there is no index */
    size_t size;
};

struct matcher {
    struct list posted;
    size_t posted_count;
    uint64_t sequence;
    struct index posted_index;
    unsigned pattern_count;

    struct list unexpected;
    size_t unexpected_count;
    size_t lookups;
    bool indexed; /* some message_index exists */
    struct index message_indexes[MESSAGE_INDEXES];
    struct pattern message_patterns[MESSAGE_INDEXES];
    struct pattern patterns[POSTED_PATTERNS];
};

void matcher_init(struct matcher *matcher);

struct op *matcher_search_posted(struct matcher *matcher, const weft_envelope *envelope);
struct message *matcher_search_unexpected(struct matcher *matcher, const weft_filter *filter);
void matcher_index_posted(struct matcher *matcher, struct op *op);
void matcher_unindex_posted(struct matcher *matcher, struct op *op);

static inline bool receive_matches(const struct op *op, const weft_envelope *envelope)
{
    return !((op->tag ^ envelope->tag) & op->posted.mask) && op->channel == envelope->channel &&
           (!op->endpoint || op->endpoint == envelope->sender);
}

/* Finding leaves the entry where it is. */
static inline struct op *matcher_find_posted(struct matcher *matcher, const weft_envelope *envelope)
{
    if (list_empty(&matcher->posted))
        return NULL;
    struct op *oldest = op_at(matcher->posted.next);
    return likely(receive_matches(oldest, envelope)) ? oldest
                                                     : matcher_search_posted(matcher, envelope);
}

static inline struct message *matcher_find_unexpected(struct matcher *matcher,
                                                      const weft_filter *filter)
{
    return matcher->unexpected_count ? matcher_search_unexpected(matcher, filter) : NULL;
}

static inline void matcher_post(struct matcher *matcher, struct op *op)
{
    op->state = OP_POSTED;
    op->posted.sequence = matcher->sequence++;
    list_append(&matcher->posted, &op->node);
    matcher->posted_count++;
    if (unlikely(matcher->posted_index.buckets))
        matcher_index_posted(matcher, op);
}

static inline void matcher_unpost(struct matcher *matcher, struct op *op)
{
    list_remove(&op->node);
    matcher->posted_count--;
    if (unlikely(matcher->posted_index.buckets))
        matcher_unindex_posted(matcher, op);
}

void matcher_add_unexpected(struct matcher *matcher, struct message *message);
void matcher_remove_unexpected(struct matcher *matcher, struct message *message);

/* Ends the receives posted for `source` (NULL: for any source) before number `sequence`. */
void matcher_end_posted(struct matcher *matcher, const weft_endpoint *source, uint64_t sequence,
                        weft_status status);

#endif
