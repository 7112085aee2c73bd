/* Matches tagged messages with receives, each side oldest first.
 *
 * The posted receives are a list, whose oldest is tried first. Only when that fails in a long list
 * is a hash index built, which lasts until the list is empty. A lookup then costs one probe for
 * each pattern in use (a mask, and one source or any). If memory runs out, the list is walked. */
#ifndef WEFT_MATCH_MATCHER_H
#define WEFT_MATCH_MATCHER_H

#include "base/map.h"
#include "match/tag_queue.h"
#include "op/op.h"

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

struct matcher {
    struct list posted;
    size_t posted_count;
    uint64_t sequence;
    bool tracked;          /* there is an index or a bookmark to keep right */
    bool asked_by_source;  /* the program has ever used a filter with a source */
    bool asked_any_source; /* or one without */
    struct tag_queue unexpected;

    /* Twice `bucket_count` lists, each in the order posted: by pattern, and then by source. */
    struct list *buckets;
    size_t bucket_count;
    struct pattern *patterns;
    size_t pattern_count, pattern_capacity;
    struct map by_mask[2]; /* to a pattern; the second for those with a source */
    struct list bookmarks;
    uint32_t asks; /* numbers the questions that their owners ask */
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

/* Finding leaves the receive where it is. */
static inline struct op *matcher_find_posted(struct matcher *matcher,
                                             const struct tag_entry *message)
{
    if (list_empty(&matcher->posted))
        return NULL;
    struct op *oldest = op_at(matcher->posted.next);
    return likely(receive_matches(oldest, message)) ? oldest
                                                    : matcher_search_posted(matcher, message);
}

static inline void matcher_post(struct matcher *matcher, struct op *op)
{
    op->state = OP_POSTED;
    op->sequence = matcher->sequence++;
    list_append(&matcher->posted, &op->node);
    matcher->posted_count++;
    if (unlikely(matcher->tracked))
        matcher_track(matcher, op);
}

static inline void matcher_unpost(struct matcher *matcher, struct op *op)
{
    if (unlikely(matcher->tracked))
        matcher_untrack(matcher, op);
    list_remove(&op->node);
    matcher->posted_count--;
}

/* Ends the receives that were posted for `source` alone before number `sequence`. */
void matcher_end_posted(struct matcher *matcher, const struct endpoint *source, uint64_t sequence,
                        weft_status status);
void matcher_end_all_posted(struct matcher *matcher, weft_status status);

/* A new bookmark lies after all receives. */
void matcher_add_bookmark(struct matcher *matcher, struct bookmark *bookmark);
void matcher_remove_bookmark(struct matcher *matcher, struct bookmark *bookmark);

#endif
