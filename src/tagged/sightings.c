#include "tagged/sightings.h"

#include <stdlib.h>

enum { SIGHTINGS_MAX = 1 << 16 };

static void ask_again(struct lookahead *lookahead, struct sighting *sighting)
{
    sighting->shown.id = 0;
    list_remove(&sighting->node);
    list_append(&lookahead->unasked, &sighting->node);
}

void sightings_reconsider(struct lookahead *lookahead, uint64_t id)
{
    for (struct list *at = lookahead->matched.next; at != &lookahead->matched;) {
        struct sighting *sighting = sighting_at(at);
        at = at->next;
        if (!id || sighting->shown.id == id)
            ask_again(lookahead, sighting);
    }
}

static bool filters_equal(const struct tag_filter *a, const struct tag_filter *b)
{
    return a->mask == b->mask && !((a->tag ^ b->tag) & a->mask) && a->channel == b->channel;
}

/* Frees all sightings, or those for which nothing matches. */
static void forget_sightings(struct lookahead *lookahead, bool all)
{
    struct map old = lookahead->sightings;
    lookahead->sightings = (struct map){0};
    size_t position = 0;
    for (struct sighting *sighting; (sighting = map_next(&old, &position));) {
        if (!all && list_linked(&sighting->node) &&
            map_put(&lookahead->sightings, old.slots[position - 1].key, sighting))
            continue;
        list_remove(&sighting->node);
        free(sighting);
    }
    map_free(&old);
    if (lookahead->asking == ASKING_FOR_PROBE)
        lookahead->asking = ASKING_NOTHING;
}

static struct sighting *add_sighting(struct lookahead *lookahead, uint64_t key,
                                     const struct tag_filter *filter)
{
    if (lookahead->sightings.count == SIGHTINGS_MAX) {
        forget_sightings(lookahead, false);
        if (lookahead->sightings.count > SIGHTINGS_MAX / 2)
            forget_sightings(lookahead, true);
    }
    struct sighting *sighting = calloc(1, sizeof *sighting);
    if (!sighting || !map_put(&lookahead->sightings, key, sighting)) {
        free(sighting);
        return NULL;
    }
    sighting->filter = *filter;
    sighting->news = lookahead->news - 1;
    return sighting;
}

struct sighting *sightings_get(struct lookahead *lookahead, const struct tag_filter *filter)
{
    uint64_t key = hash_mix(hash_mix(filter->tag & filter->mask) + filter->mask) + filter->channel;
    struct sighting *sighting;
    while ((sighting = map_find(&lookahead->sightings, key)) &&
           !filters_equal(&sighting->filter, filter))
        key++;
    if (!sighting && !(sighting = add_sighting(lookahead, key, filter)))
        return NULL;
    if (!list_linked(&sighting->node) && sighting->news != lookahead->news)
        ask_again(lookahead, sighting);
    return sighting;
}

void lookahead_on_grant(struct connection *conn)
{
    if (flow_of(conn)->lookahead && flow_of(conn)->lookahead->sightings.slots)
        forget_sightings(flow_of(conn)->lookahead, true);
}

void lookahead_forget(struct offer *offer)
{
    struct lookahead *lookahead = flow_of(message_sender(&offer->message)->conn)->lookahead;
    if (offer->returned) {
        lookahead->returned--;
        sightings_reconsider(lookahead, 0);
    }
    offer->returned = false;
    list_remove(&offer->early);
}
