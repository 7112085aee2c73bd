/* What matching looks at: of a message, and of a receive. */
#ifndef WEFT_OP_TAG_H
#define WEFT_OP_TAG_H

#include <stdbool.h>
#include <stdint.h>

enum tag_state {
    TAG_ABSENT,
    TAG_WAITING,
    TAG_LENT,     /* no search finds it, but it keeps its place */
    TAG_UNLISTED, /* lent, and an index has dropped it */
};

/* Lives inside its owner, who fills in tag, source and channel. */
struct tag_entry {
    uint64_t tag, source;
    uint32_t position;
    uint8_t channel, state;
};

struct tag_filter {
    uint64_t tag, mask;
    uint64_t source; /* 0 for any */
    unsigned channel;
};

static inline bool tag_filter_matches(const struct tag_filter *filter,
                                      const struct tag_entry *entry)
{
    return !((filter->tag ^ entry->tag) & filter->mask) && filter->channel == entry->channel &&
           (!filter->source || filter->source == entry->source);
}

#endif
