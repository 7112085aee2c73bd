#include "core/matcher.h"

#include "base/map.h"

#include <stdlib.h>

enum { SHORT_LIST = 8 };

void matcher_init(struct matcher *matcher)
{
    list_init(&matcher->posted);
    list_init(&matcher->unexpected);
}

static void index_drop(struct index *index)
{
    free(index->buckets);
    index->buckets = NULL;
}

/* Replaces the index with an empty one for `count` entries. */
static bool index_reset(struct index *index, size_t count)
{
    index_drop(index);
    for (index->size = 16; 2 * index->size < count;)
        index->size *= 2;
    index->buckets = reallocarray(NULL, index->size, sizeof *index->buckets);
    for (size_t i = 0; index->buckets && i < index->size; i++)
        list_init(&index->buckets[i]);
    return index->buckets != NULL;
}

static struct list *index_bucket(const struct index *index, const struct pattern *pattern,
                                 const weft_endpoint *source, uint64_t tag, unsigned channel)
{
    uint64_t who = pattern->directed ? (uintptr_t)source : 0;
    uint64_t hash = hash_mix(hash_mix(tag & pattern->mask) + pattern->mask + (who << 8) + channel);
    return &index->buckets[hash & (index->size - 1)];
}

/* ---- Posted receives: one index, in which each is filed under its own pattern ---- */

static struct pattern *find_pattern(struct matcher *matcher, const struct op *op)
{
    for (unsigned i = 0; i < matcher->pattern_count; i++) {
        struct pattern *pattern = &matcher->patterns[i];
        if (pattern->mask == op->posted.mask && pattern->directed == (op->endpoint != NULL))
            return pattern;
    }
    return NULL;
}

static bool file_posted(struct matcher *matcher, struct op *op)
{
    struct pattern *pattern = find_pattern(matcher, op);
    if (!pattern) {
        if (matcher->pattern_count == POSTED_PATTERNS) {
            index_drop(&matcher->posted_index);
            return false;
        }
        pattern = &matcher->patterns[matcher->pattern_count++];
        *pattern = (struct pattern){op->posted.mask, op->endpoint != NULL, 0};
    }
    pattern->use++;
    list_append(index_bucket(&matcher->posted_index, pattern, op->endpoint, op->tag, op->channel),
                &op->posted.bucket);
    return true;
}

static bool build_posted_index(struct matcher *matcher)
{
    matcher->pattern_count = 0;
    bool built = index_reset(&matcher->posted_index, 2 * matcher->posted_count);
    for (struct list *at = matcher->posted.next; built && at != &matcher->posted; at = at->next)
        built = file_posted(matcher, op_at(at));
    return built;
}

void matcher_index_posted(struct matcher *matcher, struct op *op)
{
    if (matcher->posted_count > matcher->posted_index.size)
        build_posted_index(matcher);
    else
        file_posted(matcher, op);
}

void matcher_unindex_posted(struct matcher *matcher, struct op *op)
{
    list_remove(&op->posted.bucket);
    struct pattern *pattern = find_pattern(matcher, op);
    if (--pattern->use == 0)
        *pattern = matcher->patterns[--matcher->pattern_count];
    if (!matcher->posted_count)
        index_drop(&matcher->posted_index);
}

static inline void prefetch_posted(struct list *filed)
{
    const char *outer = (char *)op_outer(container_of(filed, struct op, posted.bucket));
    for (size_t line = 0; line < sizeof(weft_op); line += 64)
        __builtin_prefetch(outer + line);
}

struct op *matcher_search_posted(struct matcher *matcher, const weft_envelope *envelope)
{
    if (!matcher->posted_index.buckets &&
        (matcher->posted_count <= SHORT_LIST || !build_posted_index(matcher))) {
        for (struct list *at = matcher->posted.next; at != &matcher->posted; at = at->next)
            if (receive_matches(op_at(at), envelope))
                return op_at(at);
        return NULL;
    }

    struct op *oldest = NULL;
    for (unsigned i = 0; i < matcher->pattern_count; i++) {
        struct list *bucket = index_bucket(&matcher->posted_index, &matcher->patterns[i],
                                           envelope->sender, envelope->tag, envelope->channel);
        if (list_empty(bucket))
            continue;
        /* Few buckets hold more than two, so all the cache misses come at once. */
        prefetch_posted(bucket->next);
        prefetch_posted(bucket->previous);
        for (struct list *at = bucket->next; at != bucket; at = at->next) {
            struct op *op = container_of(at, struct op, posted.bucket);
            if (!receive_matches(op, envelope))
                continue;
            if (!oldest || op->posted.sequence < oldest->posted.sequence)
                oldest = op;
            break;
        }
    }
    return oldest;
}

void matcher_end_posted(struct matcher *matcher, const weft_endpoint *source, uint64_t sequence,
                        weft_status status)
{
    for (struct list *at = matcher->posted.next; at != &matcher->posted;) {
        struct op *op = op_at(at);
        at = at->next;
        if (op->endpoint == source && op->posted.sequence < sequence) {
            matcher_unpost(matcher, op);
            op_end(op, status);
        }
    }
}

/* ---- Unexpected messages: one index for each pattern lately asked for ---- */

static bool filter_matches(const weft_filter *filter, const struct message *message)
{
    const weft_envelope *envelope = &message->outer.envelope;
    return !((filter->tag ^ envelope->tag) & filter->mask) &&
           filter->channel == envelope->channel &&
           (!filter->source || filter->source == envelope->sender);
}

static void file_message(struct matcher *matcher, unsigned which, struct message *message)
{
    const weft_envelope *envelope = &message->outer.envelope;
    list_append(index_bucket(&matcher->message_indexes[which], &matcher->message_patterns[which],
                             envelope->sender, envelope->tag, envelope->channel),
                &message->buckets[which]);
}

static bool build_message_index(struct matcher *matcher, unsigned which)
{
    if (!index_reset(&matcher->message_indexes[which], matcher->unexpected_count))
        return false;
    matcher->indexed = true;
    for (struct list *at = matcher->unexpected.next; at != &matcher->unexpected; at = at->next)
        file_message(matcher, which, message_at(at));
    return true;
}

/* Returns the index for the filter's pattern, built in place of the stalest if need be; or -1. */
static int message_index_for(struct matcher *matcher, const weft_filter *filter)
{
    struct pattern *patterns = matcher->message_patterns;
    struct pattern wanted = {filter->mask, filter->source != NULL, ++matcher->lookups};
    unsigned which = 0;
    bool known = false;
    for (unsigned i = 0; i < MESSAGE_INDEXES && !known; i++) {
        known = patterns[i].mask == wanted.mask && patterns[i].directed == wanted.directed;
        if (known || patterns[i].use < patterns[which].use)
            which = i;
    }
    patterns[which] = wanted;
    bool ready = known && matcher->message_indexes[which].buckets;
    return ready || build_message_index(matcher, which) ? (int)which : -1;
}

struct message *matcher_search_unexpected(struct matcher *matcher, const weft_filter *filter)
{
    struct list *all = &matcher->unexpected;
    if (filter_matches(filter, message_at(all->next)))
        return message_at(all->next);

    int which = matcher->unexpected_count > SHORT_LIST ? message_index_for(matcher, filter) : -1;
    struct list *list = which < 0 ? all
                                  : index_bucket(&matcher->message_indexes[which],
                                                 &matcher->message_patterns[which], filter->source,
                                                 filter->tag, filter->channel);
    for (struct list *at = list->next; at != list; at = at->next) {
        struct message *message =
            which < 0 ? message_at(at) : container_of(at - which, struct message, buckets);
        if (filter_matches(filter, message))
            return message;
    }
    return NULL;
}

void matcher_add_unexpected(struct matcher *matcher, struct message *message)
{
    list_append(&matcher->unexpected, &message->node);
    matcher->unexpected_count++;
    for (unsigned i = 0; matcher->indexed && i < MESSAGE_INDEXES; i++) {
        if (!matcher->message_indexes[i].buckets)
            continue;
        if (matcher->unexpected_count > 2 * matcher->message_indexes[i].size)
            build_message_index(matcher, i);
        else
            file_message(matcher, i, message);
    }
}

void matcher_remove_unexpected(struct matcher *matcher, struct message *message)
{
    list_remove(&message->node);
    matcher->unexpected_count--;
    if (!matcher->indexed)
        return;
    for (unsigned i = 0; i < MESSAGE_INDEXES; i++) {
        if (!matcher->unexpected_count)
            index_drop(&matcher->message_indexes[i]);
        else if (matcher->message_indexes[i].buckets)
            list_remove(&message->buckets[i]);
    }
    matcher->indexed = matcher->unexpected_count != 0;
}
