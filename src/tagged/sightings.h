/* What a receiver knows of the sends that are parked at one peer; lookahead.h finds it out. */
#ifndef WEFT_TAGGED_SIGHTINGS_H
#define WEFT_TAGGED_SIGHTINGS_H

#include "flow/offer.h"
#include "match/matcher.h"

/* A message at the sender. */
struct shown {
    weft_envelope envelope;
    uint64_t id; /* 0 for none */
    uint64_t number;
};

/* What is known for a probe's filter. */
struct sighting {
    struct list node; /* among the unasked or the matched; in neither if nothing matches */
    struct tag_filter filter;
    uint64_t news; /* lookahead->news at its answer */
    struct shown shown;
};

struct lookahead {
    struct bookmark examined;
    struct connection *conn;
    enum { ASKING_NOTHING, ASKING_FOR_RECEIVE, ASKING_FOR_PROBE } asking;
    uint32_t ask;
    uint64_t asked_sequence;
    bool outdated; /* the answer may name a message that we have taken since */
    bool skipped;  /* the bookmark is past a standing claim that was held back */
    bool forced;   /* which must be served once all the same */
    struct list early;
    size_t returned; /* early offers that nobody has */
    uint64_t news;   /* counts messages that were parked or given back */
    struct map sightings;
    struct list unasked, matched;
};

static inline struct sighting *sighting_at(struct list *node)
{
    return container_of(node, struct sighting, node);
}

/* Returns the sighting for a filter, which is among the unasked if it may be out of date; or NULL
 * if memory ran out. */
struct sighting *sightings_get(struct lookahead *lookahead, const struct tag_filter *filter);

/* Asks again for the sightings of one message, or with 0 of all. */
void sightings_reconsider(struct lookahead *lookahead, uint64_t id);

/* The sender has credit again, so what we have seen there may move. */
void lookahead_on_grant(struct connection *conn);

/* An early offer is about to be freed, or has got its place. */
void lookahead_forget(struct offer *offer);

#endif
