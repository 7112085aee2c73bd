#include "core/lookahead.h"

#include "core/announcement.h"
#include "core/backlog.h"
#include "core/credit.h"
#include "core/tagged.h"

#include <stdlib.h>

enum { SIGHTINGS_MAX = 1 << 16 };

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
    struct peer *peer;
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

static struct sighting *sighting_at(struct list *node)
{
    return container_of(node, struct sighting, node);
}

static struct offer *early_at(struct list *node)
{
    return container_of(node, struct offer, early);
}

static struct matcher *matcher_of(const struct lookahead *lookahead)
{
    return &lookahead->peer->worker->matcher;
}

static bool concerns(const struct peer *peer, uint64_t source)
{
    return !source || source == peer->endpoint->source;
}

/* ---- Taking ---- */

static void ask_again(struct lookahead *lookahead, struct sighting *sighting)
{
    sighting->shown.id = 0;
    list_remove(&sighting->node);
    list_append(&lookahead->unasked, &sighting->node);
}

/* For the sightings of one message, or with 0 of all. */
static void reconsider(struct lookahead *lookahead, uint64_t id)
{
    for (struct list *at = lookahead->matched.next; at != &lookahead->matched;) {
        struct sighting *sighting = sighting_at(at);
        at = at->next;
        if (!id || sighting->shown.id == id)
            ask_again(lookahead, sighting);
    }
}

/* Returns the oldest returned offer that matches and is older than `before`, or NULL. */
static struct offer *find_returned(struct lookahead *lookahead, const struct tag_filter *filter,
                                   uint64_t before)
{
    struct list *early = &lookahead->early;
    for (struct list *at = early->next; lookahead->returned && at != early; at = at->next) {
        struct offer *offer = early_at(at);
        if (offer->number >= before)
            break;
        if (offer->returned && tag_filter_matches(filter, &offer->message.entry))
            return offer;
    }
    return NULL;
}

/* Returns NULL if that failed the peer. */
static struct offer *take(struct lookahead *lookahead, const struct shown *shown)
{
    struct peer *peer = lookahead->peer;
    struct shown wanted = *shown;
    struct tag_filter exact = {wanted.envelope.tag, WEFT_TAG_EXACT, 0, wanted.envelope.channel};
    lookahead->outdated = true;
    struct offer *offer = find_returned(lookahead, &exact, wanted.number + 1);
    reconsider(lookahead, offer ? 0 : wanted.id);
    if (offer) {
        offer->returned = false;
        lookahead->returned--;
        return offer;
    }
    offer = offer_new(peer, &wanted.envelope, MESSAGE_OFFER, wanted.id, sizeof *offer, 0);
    if (!offer)
        return NULL;
    peer->messages_received++;
    offer->number = wanted.number;
    struct list *early = &lookahead->early, *next = early;
    if (!list_empty(early) && early_at(early->next)->number > offer->number)
        next = early->next;
    while (next->previous != early && early_at(next->previous)->number > offer->number)
        next = next->previous;
    list_append(next, &offer->early);
    backlog_number(peer, FRAME_TAKE, wanted.id);
    return offer;
}

/* A standing claim would take without end, so what the program keeps holds it back. */
static bool holds_claims_back(struct peer *peer)
{
    return credit_is_hoarded(peer->endpoint) || backlog_must_wait(peer);
}

static void serve(struct lookahead *lookahead, const struct shown *shown, struct op *op)
{
    lookahead->forced = false;
    struct offer *offer = take(lookahead, shown);
    if (offer)
        tagged_hand_over(&offer->message, op);
}

void lookahead_returned(struct offer *offer)
{
    struct peer *peer = message_sender(&offer->message)->peer;
    struct lookahead *lookahead = peer->lookahead;
    offer->returned = true;
    lookahead->returned++;
    lookahead->news++;
    lookahead->examined.after = &matcher_of(lookahead)->posted;
    reconsider(lookahead, 0);
    lookahead_pursue(peer);
}

void lookahead_forget(struct offer *offer)
{
    struct lookahead *lookahead = message_sender(&offer->message)->peer->lookahead;
    if (offer->returned) {
        lookahead->returned--;
        reconsider(lookahead, 0);
    }
    offer->returned = false;
    list_remove(&offer->early);
}

void lookahead_withdrawn(struct peer *peer, uint64_t id)
{
    if (peer->lookahead && id) {
        reconsider(peer->lookahead, id);
        lookahead_pursue(peer);
    }
}

/* ---- Asking ---- */

static void send_ask(struct lookahead *lookahead, const struct tag_filter *filter)
{
    lookahead->ask = ++lookahead->peer->worker->asks << 1 | 1; /* never 0 */
    lookahead->outdated = false;
    uint8_t frame[TAGGED_HEAD];
    backlog_control(lookahead->peer, frame,
                    write_tagged_head(frame, FRAME_ASK, 0, filter->channel, lookahead->ask,
                                      filter->tag, filter->mask));
    link_push(lookahead->peer->link);
}

static struct op *next_unexamined(struct lookahead *lookahead)
{
    struct list *end = &matcher_of(lookahead)->posted, *next;
    for (; (next = lookahead->examined.after->next) != end; lookahead->examined.after = next) {
        if (!concerns(lookahead->peer, op_at(next)->posted.source))
            continue;
        if (op_at(next)->kind == OP_RECV || lookahead->forced ||
            !holds_claims_back(lookahead->peer))
            return op_at(next);
        lookahead->skipped = true;
    }
    return NULL;
}

void lookahead_pursue(struct peer *peer)
{
    struct lookahead *lookahead = peer->lookahead;
    if (!lookahead || !peer->starved || lookahead->asking || peer->state != PEER_READY)
        return;
    if (lookahead->skipped && !holds_claims_back(peer)) {
        lookahead->skipped = false;
        lookahead->examined.after = &matcher_of(lookahead)->posted;
    }
    struct op *op = next_unexamined(lookahead);
    if (op) {
        struct tag_filter filter = receive_filter(op);
        lookahead->asking = ASKING_FOR_RECEIVE;
        lookahead->asked_sequence = op->sequence;
        send_ask(lookahead, &filter);
    } else if (!list_empty(&lookahead->unasked)) {
        lookahead->asking = ASKING_FOR_PROBE;
        send_ask(lookahead, &sighting_at(lookahead->unasked.next)->filter);
    }
}

void lookahead_pursue_all(weft_worker *worker)
{
    struct list *all = &worker->matcher.bookmarks;
    for (struct list *at = all->next; at != all; at = at->next)
        lookahead_pursue(container_of(at, struct lookahead, examined.node)->peer);
}

/* An offer that was given back comes before what the sender has found, if it is older. */
static struct shown oldest_match(struct lookahead *lookahead, const struct tag_filter *filter,
                                 const struct shown *answer)
{
    const struct offer *offer =
        find_returned(lookahead, filter, answer->id ? answer->number : UINT64_MAX);
    return offer ? (struct shown){offer->message.outer.envelope, offer->id ? offer->id : UINT64_MAX,
                                  offer->number}
                 : *answer;
}

/* If a claim that was skipped wants it too, that comes first, and may want an older one. */
static void serve_oldest(struct lookahead *lookahead, const struct shown *shown, struct op *op)
{
    struct tag_entry entry = entry_of(&shown->envelope);
    struct op *oldest = matcher_find_posted(matcher_of(lookahead), &entry);
    if (oldest == op) {
        serve(lookahead, shown, op);
        return;
    }
    lookahead->examined.after = oldest->node.previous;
    lookahead->forced = true;
}

static void take_answer(struct lookahead *lookahead, const struct shown *answer)
{
    struct peer *peer = lookahead->peer;
    bool valid = peer->starved && !(answer->id && lookahead->outdated);
    bool for_receive = lookahead->asking == ASKING_FOR_RECEIVE;
    struct op *op = for_receive ? next_unexamined(lookahead) : NULL;
    if (!for_receive && valid && !list_empty(&lookahead->unasked)) {
        struct sighting *sighting = sighting_at(list_pop(&lookahead->unasked));
        sighting->news = lookahead->news;
        sighting->shown = oldest_match(lookahead, &sighting->filter, answer);
        if (sighting->shown.id)
            list_append(&lookahead->matched, &sighting->node);
    } else if (valid && op && op->sequence == lookahead->asked_sequence) {
        struct tag_filter filter = receive_filter(op);
        struct shown match = oldest_match(lookahead, &filter, answer);
        struct tag_entry entry = entry_of(&match.envelope);
        if (!match.id) {
            lookahead->examined.after = &op->node;
            lookahead->forced = false;
        } else if (!tag_filter_matches(&filter, &entry)) {
            peer_protocol_error(peer, "an answer that does not fit its question");
        } else {
            serve_oldest(lookahead, &match, op);
        }
    }
    lookahead->asking = ASKING_NOTHING;
}

/* A message was parked. */
static void take_news(struct lookahead *lookahead, const struct shown *shown)
{
    struct matcher *matcher = matcher_of(lookahead);
    struct tag_entry entry = entry_of(&shown->envelope);
    struct op *op = matcher_find_posted(matcher, &entry);
    struct list *last = lookahead->examined.after;
    if (op && last != &matcher->posted && op->sequence <= op_at(last)->sequence) {
        if (lookahead->peer->starved &&
            (op->kind == OP_RECV || (!lookahead->skipped && !holds_claims_back(lookahead->peer)))) {
            serve(lookahead, shown, op);
            return;
        }
        lookahead->examined.after = op->node.previous;
    }
    lookahead->news++;
}

static struct lookahead *lookahead_new(struct peer *peer)
{
    struct lookahead *lookahead = calloc(1, sizeof *lookahead);
    if (!lookahead)
        return NULL;
    lookahead->peer = peer;
    list_init(&lookahead->early);
    list_init(&lookahead->unasked);
    list_init(&lookahead->matched);
    matcher_add_bookmark(matcher_of(lookahead), &lookahead->examined);
    peer->quiet_ticks = 0;
    return peer->lookahead = lookahead;
}

void lookahead_on_show(struct peer *peer, struct reader *frame)
{
    struct shown shown = {.envelope = envelope_read(peer, frame)};
    uint32_t ask = (uint32_t)shown.envelope.length;
    shown.envelope.length = read_u64(frame);
    shown.id = read_u64(frame);
    shown.number = read_u64(frame);
    struct lookahead *lookahead = peer->lookahead;
    if (frame->overrun || shown.envelope.length > PTRDIFF_MAX || shown.number > INT64_MAX ||
        (!ask && !shown.id))
        peer_protocol_error(peer, "it shows a bad header");
    else if (!ask && !lookahead && !(lookahead = lookahead_new(peer)))
        peer_no_memory(peer);
    else if (!ask)
        take_news(lookahead, &shown);
    else if (lookahead && lookahead->asking && ask == lookahead->ask)
        take_answer(lookahead, &shown);
    lookahead_pursue(peer);
}

/* ---- Probes ---- */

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

/* Returns what is known to match the filter, or NULL. */
static const struct shown *sight(struct lookahead *lookahead, const struct tag_filter *filter)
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
    lookahead_pursue(lookahead->peer);
    return sighting->shown.id ? &sighting->shown : NULL;
}

bool lookahead_probe(weft_worker *worker, const struct tag_filter *filter, weft_envelope *envelope,
                     struct message **claimed)
{
    struct list *all = &worker->matcher.bookmarks;
    for (struct list *at = all->next; at != all; at = at->next) {
        struct lookahead *lookahead = container_of(at, struct lookahead, examined.node);
        struct peer *peer = lookahead->peer;
        bool usable = peer->starved && peer->state == PEER_READY && concerns(peer, filter->source);
        const struct shown *shown = usable ? sight(lookahead, filter) : NULL;
        if (!shown)
            continue;
        struct tag_entry entry = entry_of(&shown->envelope);
        if (matcher_find_posted(&worker->matcher, &entry))
            continue; /* that receive is about to get it */
        *envelope = shown->envelope;
        if (!claimed)
            return true;
        struct offer *offer = take(lookahead, shown);
        *claimed = offer ? &offer->message : NULL;
        link_push(peer->link);
        return offer != NULL;
    }
    return false;
}

void lookahead_on_grant(struct peer *peer)
{
    if (peer->lookahead && peer->lookahead->sightings.slots)
        forget_sightings(peer->lookahead, true);
}

/* ---- Back in order ---- */

static void pass(struct lookahead *lookahead, uint64_t number)
{
    struct list *early = &lookahead->early;
    while (!list_empty(early) && early_at(early->next)->number < number) {
        struct offer *offer = early_at(early->next);
        bool returned = offer->returned;
        lookahead_forget(offer);
        if (tagged_enqueue(&offer->message) && returned)
            tagged_deliver(&offer->message);
        else if (returned)
            offer_release(offer);
    }
}

void lookahead_end(struct peer *peer)
{
    struct lookahead *lookahead = peer->lookahead;
    if (!lookahead)
        return;
    lookahead->asking = ASKING_FOR_RECEIVE; /* so that no more is asked */
    pass(lookahead, UINT64_MAX);
    lookahead_on_grant(peer);
    matcher_remove_bookmark(matcher_of(lookahead), &lookahead->examined);
    free(lookahead);
    peer->lookahead = NULL;
}

void lookahead_on_passed(struct peer *peer, struct reader *frame)
{
    uint64_t number = read_u64(frame);
    if (frame->overrun) {
        peer_protocol_error(peer, "a short PASSED frame");
    } else if (number == UINT64_MAX) {
        lookahead_end(peer);
        announcements_review(peer->worker);
    } else if (peer->lookahead) {
        pass(peer->lookahead, number);
    }
}
