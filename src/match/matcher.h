/* Matches tagged messages with receives, each side oldest first.
 *
 * The posted receives are a list, whose oldest few are tried first. Only when that fails in a long
 * list is a hash index built, which lasts for as long as it is needed. A lookup then costs one
 * probe for each pattern in use (a mask, and one source or any). If memory runs out, the list is
 * walked. */
#ifndef WEFT_MATCH_MATCHER_H
#define WEFT_MATCH_MATCHER_H

#include "base/map.h"
#include "match/tag_queue.h"
#include "op/op.h"

enum { MATCHER_NEAR = 12 };

struct pattern {
    uint64_t mask;
    uint64_t agreed, tag; /* the bits in which all its receives agree, and their values */
    bool directed;
    size_t use;
};

/* A place in the list of posted receives. */
struct bookmark {
    struct list node;
    struct list *after; /* a receive, or the head of the list */
};

/* Why there may be more to do for a receive than to append or remove it. */
enum matcher_detour {
    TRACKED = 1,          /* there is an index or a bookmark to keep right */
    NEVER_BY_SOURCE = 2,  /* the program has yet to use a filter with a source */
    NEVER_ANY_SOURCE = 4, /* or one without */
    MATCHER_CLOSED = 8,
};

struct matcher {
    struct list posted;

    uint64_t sequence;
    uint64_t plain_from; /* no receive before this number is plain */
    unsigned detours;
    struct tag_queue unexpected;

    /* Twice `bucket_count` lists, each in the order posted: by pattern, and then by source. */
    struct list *buckets;
    size_t bucket_count;
    size_t posted_count; /* kept up only while there are buckets */
    size_t unneeded;     /* receives that have left since the index was last used */
    struct pattern *patterns;
    size_t pattern_count, pattern_capacity;
    struct map by_mask[2]; /* to a pattern; the second for those with a source */
    struct list bookmarks;
    uint64_t probed_at; /* as loop.tick */
    uint32_t asks;      /* numbers the questions that their owners ask */
};

void matcher_init(struct matcher *matcher);
void matcher_free(struct matcher *matcher);

struct op *matcher_search_posted(struct matcher *matcher, const struct tag_entry *message);
void matcher_track(struct matcher *matcher, struct op *op);
void matcher_untrack(struct matcher *matcher, struct op *op);

static inline struct tag_filter receive_filter(const struct op *op)
{
    return (struct tag_filter){op->tag, op->mask, op->posted.source, op->channel};
}

static inline bool receive_matches(const struct op *op, const struct tag_entry *message)
{
    struct tag_filter filter = receive_filter(op);
    return tag_filter_matches(&filter, message);
}

/* Finding leaves the receive where it is. Most programs have a few that stand for long. */
static inline struct op *matcher_find_posted(struct matcher *matcher,
                                             const struct tag_entry *message)
{
    unsigned tries = MATCHER_NEAR;
    for (struct list *at = matcher->posted.next; likely(at != &matcher->posted); at = at->next) {
        if (likely(receive_matches(op_at(at), message)))
            return op_at(at);
        if (unlikely(!--tries))
            return matcher_search_posted(matcher, message);
    }
    return NULL;
}

/* True if there is nothing to do for a new receive but matcher_append(). `first` is the detour that
 * would make it the first of its kind. */
static inline bool matcher_only_appends(const struct matcher *matcher, enum matcher_detour first)
{
    return !(matcher->unexpected.waiting | (matcher->detours & (TRACKED | MATCHER_CLOSED | first)));
}

/* For a matcher that is not TRACKED. */
static inline void matcher_append(struct matcher *matcher, struct op *op)
{
    op->state = OP_POSTED;
    op->sequence = matcher->sequence++;
    list_append(&matcher->posted, &op->node);
}

static inline void matcher_post(struct matcher *matcher, struct op *op)
{
    matcher_append(matcher, op);
    if (unlikely(matcher->detours & TRACKED))
        matcher_track(matcher, op);
}

/* For a plain receive that ends at once: its node is left as it was. */
static inline void matcher_remove(struct op *op)
{
    struct list *next = op->node.next, *previous = op->node.previous;
    previous->next = next;
    next->previous = previous;
}

static inline void matcher_unpost(struct matcher *matcher, struct op *op)
{
    if (unlikely(matcher->detours & TRACKED))
        matcher_untrack(matcher, op);
    matcher_remove(op);
    op->node.next = NULL;
}

/* Ends the receives that were posted for `source` alone before number `sequence`. */
void matcher_end_posted(struct matcher *matcher, const struct endpoint *source, uint64_t sequence,
                        weft_status status);
void matcher_end_all_posted(struct matcher *matcher, weft_status status);

/* A new bookmark lies after all receives. */
void matcher_add_bookmark(struct matcher *matcher, struct bookmark *bookmark);
void matcher_remove_bookmark(struct matcher *matcher, struct bookmark *bookmark);

#endif
