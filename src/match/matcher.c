#include "match/matcher.h"

#include <stdlib.h>

void matcher_init(struct matcher *matcher)
{
    list_init(&matcher->posted);
    list_init(&matcher->bookmarks);
    matcher->detours = NEVER_BY_SOURCE | NEVER_ANY_SOURCE;
}

static void review_tracking(struct matcher *matcher)
{
    bool tracked = matcher->buckets || !list_empty(&matcher->bookmarks);
    for (struct list *at = matcher->posted.previous;
         tracked && at != &matcher->posted && op_at(at)->sequence >= matcher->plain_from;
         at = at->previous)
        op_at(at)->plain = false;
    if (tracked)
        matcher->plain_from = matcher->sequence;
    matcher->detours = (matcher->detours & ~TRACKED) | (tracked ? TRACKED : 0);
}

static void drop_index(struct matcher *matcher)
{
    free(matcher->buckets);
    free(matcher->patterns);
    map_free(&matcher->by_mask[0]);
    map_free(&matcher->by_mask[1]);
    matcher->buckets = NULL;
    matcher->patterns = NULL;
    matcher->pattern_count = matcher->pattern_capacity = 0;
    review_tracking(matcher);
}

void matcher_free(struct matcher *matcher)
{
    drop_index(matcher);
    tag_queue_free(&matcher->unexpected);
}

/* ---- The index ---- */

static struct list *pattern_bucket(const struct matcher *matcher, const struct pattern *pattern,
                                   uint64_t source, uint64_t tag, unsigned channel)
{
    uint64_t who = pattern->directed ? source : 0;
    uint64_t hash = hash_mix(hash_mix(tag & pattern->mask) + pattern->mask + (who << 8) + channel);
    return &matcher->buckets[hash & (matcher->bucket_count - 1)];
}

static struct list *source_bucket(const struct matcher *matcher, const struct endpoint *source)
{
    size_t count = matcher->bucket_count;
    return &matcher->buckets[count + (hash_mix((uintptr_t)source) & (count - 1))];
}

static struct pattern *find_pattern(struct matcher *matcher, const struct op *op)
{
    return map_find(&matcher->by_mask[op->endpoint != NULL], op->mask);
}

/* For a pattern that is new, or has moved. */
static bool map_pattern(struct matcher *matcher, struct pattern *pattern)
{
    return map_put(&matcher->by_mask[pattern->directed], pattern->mask, pattern);
}

static struct pattern *add_pattern(struct matcher *matcher, const struct op *op)
{
    if (matcher->pattern_count == matcher->pattern_capacity) {
        size_t capacity = 2 * matcher->pattern_capacity + 4;
        struct pattern *patterns = reallocarray(matcher->patterns, capacity, sizeof *patterns);
        if (!patterns)
            return NULL;
        matcher->patterns = patterns;
        matcher->pattern_capacity = capacity;
        for (size_t i = 0; i < matcher->pattern_count; i++)
            if (!map_pattern(matcher, &patterns[i]))
                return NULL;
    }
    struct pattern *pattern = &matcher->patterns[matcher->pattern_count++];
    *pattern = (struct pattern){op->mask, op->mask, op->tag, op->endpoint != NULL, 0};
    return map_pattern(matcher, pattern) ? pattern : NULL;
}

/* Returns false if memory ran out. */
static bool remove_pattern(struct matcher *matcher, struct pattern *pattern)
{
    map_remove(&matcher->by_mask[pattern->directed], pattern->mask);
    struct pattern *last = &matcher->patterns[--matcher->pattern_count];
    *pattern = *last;
    return pattern == last || map_pattern(matcher, pattern);
}

static void file_posted(struct matcher *matcher, struct op *op)
{
    struct pattern *pattern = find_pattern(matcher, op);
    if (!pattern && !(pattern = add_pattern(matcher, op))) {
        drop_index(matcher);
        return;
    }
    pattern->use++;
    pattern->agreed &= ~(pattern->tag ^ op->tag);
    list_append(pattern_bucket(matcher, pattern, op->posted.source, op->tag, op->channel),
                &op->posted.bucket);
    if (op->endpoint)
        list_append(source_bucket(matcher, op->endpoint), &op->posted.by_source);
}

static void build_index(struct matcher *matcher)
{
    drop_index(matcher);
    matcher->posted_count = list_length(&matcher->posted, SIZE_MAX);
    for (matcher->bucket_count = 16; matcher->bucket_count < matcher->posted_count;)
        matcher->bucket_count *= 2;
    matcher->buckets = reallocarray(NULL, 2 * matcher->bucket_count, sizeof *matcher->buckets);
    for (size_t i = 0; matcher->buckets && i < 2 * matcher->bucket_count; i++)
        list_init(&matcher->buckets[i]);
    review_tracking(matcher);
    for (struct list *at = matcher->posted.next; matcher->buckets && at != &matcher->posted;
         at = at->next)
        file_posted(matcher, op_at(at));
}

static bool has_index(struct matcher *matcher)
{
    if (!matcher->buckets && list_length(&matcher->posted, MATCHER_NEAR + 1) > MATCHER_NEAR)
        build_index(matcher);
    matcher->unneeded = 0;
    return matcher->buckets != NULL;
}

void matcher_track(struct matcher *matcher, struct op *op)
{
    if (matcher->buckets && ++matcher->posted_count > matcher->bucket_count)
        build_index(matcher);
    else if (matcher->buckets)
        file_posted(matcher, op);
}

void matcher_untrack(struct matcher *matcher, struct op *op)
{
    for (struct list *at = matcher->bookmarks.next; at != &matcher->bookmarks; at = at->next) {
        struct bookmark *bookmark = container_of(at, struct bookmark, node);
        if (bookmark->after == &op->node)
            bookmark->after = op->node.previous;
    }
    if (!matcher->buckets)
        return;
    list_remove(&op->posted.bucket);
    if (op->endpoint)
        list_remove(&op->posted.by_source);
    struct pattern *pattern = find_pattern(matcher, op);
    if ((--pattern->use == 0 && !remove_pattern(matcher, pattern)) ||
        ++matcher->unneeded > 2 * --matcher->posted_count)
        drop_index(matcher);
}

void matcher_add_bookmark(struct matcher *matcher, struct bookmark *bookmark)
{
    bookmark->after = matcher->posted.previous;
    list_append(&matcher->bookmarks, &bookmark->node);
    review_tracking(matcher);
}

void matcher_remove_bookmark(struct matcher *matcher, struct bookmark *bookmark)
{
    list_remove(&bookmark->node);
    review_tracking(matcher);
}

/* ---- Searching ---- */

static inline void prefetch_posted(struct list *filed)
{
    const char *outer = (char *)op_outer(container_of(filed, struct op, posted.bucket));
    for (size_t line = 0; line < sizeof(weft_op); line += 64)
        __builtin_prefetch(outer + line);
}

struct op *matcher_search_posted(struct matcher *matcher, const struct tag_entry *message)
{
    if (!has_index(matcher)) {
        for (struct list *at = matcher->posted.next; at != &matcher->posted; at = at->next)
            if (receive_matches(op_at(at), message))
                return op_at(at);
        return NULL;
    }

    struct op *oldest = NULL;
    for (size_t i = 0; i < matcher->pattern_count; i++) {
        const struct pattern *pattern = &matcher->patterns[i];
        if ((pattern->tag ^ message->tag) & pattern->agreed)
            continue;
        struct list *bucket =
            pattern_bucket(matcher, pattern, message->source, message->tag, message->channel);
        if (list_empty(bucket))
            continue;
        /* Few buckets hold more than two, so all the cache misses come at once. */
        prefetch_posted(bucket->next);
        prefetch_posted(bucket->previous);
        for (struct list *at = bucket->next; at != bucket; at = at->next) {
            struct op *op = container_of(at, struct op, posted.bucket);
            if (!receive_matches(op, message))
                continue;
            if (!oldest || op->sequence < oldest->sequence)
                oldest = op;
            break;
        }
    }
    return oldest;
}

void matcher_end_posted(struct matcher *matcher, const struct endpoint *source, uint64_t sequence,
                        weft_status status)
{
    bool indexed = has_index(matcher);
    struct list *list = indexed ? source_bucket(matcher, source) : &matcher->posted;
    for (struct list *at = list->next; at != list;) {
        struct op *op = indexed ? container_of(at, struct op, posted.by_source) : op_at(at);
        bool last = at->next == list; /* the index may go with it */
        at = at->next;
        if (op->endpoint == source && op->sequence < sequence) {
            matcher_unpost(matcher, op);
            op_end(op, status);
        }
        if (last)
            break;
        if (indexed && !matcher->buckets) {
            indexed = false;
            at = (list = &matcher->posted)->next;
        }
    }
}

void matcher_end_all_posted(struct matcher *matcher, weft_status status)
{
    drop_index(matcher);
    while (!list_empty(&matcher->posted)) {
        struct op *op = op_at(matcher->posted.next);
        matcher_unpost(matcher, op);
        op_end(op, status);
    }
}
