#include "tagged/lookahead.h"

#include "connection/links.h"
#include "connection/transmit.h"
#include "flow/credit.h"
#include "tagged/envelope.h"
#include "tagged/receive.h"
#include "tagged/rendezvous.h"
#include "tagged/sightings.h"

#include <stdlib.h>

static struct offer *early_at(struct list *node)
{
    return container_of(node, struct offer, early);
}

static struct matcher *matcher_of(const struct lookahead *lookahead)
{
    return lookahead->conn->worker->matcher;
}

static bool concerns(const struct connection *conn, uint64_t source)
{
    return !source || source == conn->endpoint->source;
}

/* ---- Taking ---- */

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
    struct connection *conn = lookahead->conn;
    struct shown wanted = *shown;
    struct tag_filter exact = {wanted.envelope.tag, WEFT_TAG_EXACT, 0, wanted.envelope.channel};
    lookahead->outdated = true;
    struct offer *offer = find_returned(lookahead, &exact, wanted.number + 1);
    sightings_reconsider(lookahead, offer ? 0 : wanted.id);
    if (offer) {
        offer->returned = false;
        lookahead->returned--;
        return offer;
    }
    offer = offer_new(conn, &wanted.envelope, MESSAGE_OFFER, wanted.id, sizeof *offer, 0);
    if (!offer)
        return NULL;
    conn->counters.messages_received++;
    offer->number = wanted.number;
    struct list *early = &lookahead->early, *next = early;
    if (!list_empty(early) && early_at(early->next)->number > offer->number)
        next = early->next;
    while (next->previous != early && early_at(next->previous)->number > offer->number)
        next = next->previous;
    list_append(next, &offer->early);
    transmit_number(conn, FRAME_TAKE, wanted.id);
    return offer;
}

/* A standing claim would take without end, so what the program keeps holds it back. */
static bool holds_claims_back(struct connection *conn)
{
    return credit_is_hoarded(conn->endpoint) || transmit_must_wait(conn);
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
    struct connection *conn = message_sender(&offer->message)->conn;
    struct lookahead *lookahead = flow_of(conn)->lookahead;
    offer->returned = true;
    lookahead->returned++;
    lookahead->news++;
    lookahead->examined.after = &matcher_of(lookahead)->posted;
    sightings_reconsider(lookahead, 0);
    lookahead_pursue(conn);
}

void lookahead_withdrawn(struct connection *conn, uint64_t id)
{
    if (flow_of(conn)->lookahead && id) {
        sightings_reconsider(flow_of(conn)->lookahead, id);
        lookahead_pursue(conn);
    }
}

/* ---- Asking ---- */

static void send_ask(struct lookahead *lookahead, const struct tag_filter *filter)
{
    lookahead->ask = ++matcher_of(lookahead)->asks << 1 | 1; /* never 0 */
    lookahead->outdated = false;
    uint8_t frame[TAGGED_HEAD];
    transmit_control(lookahead->conn, frame,
                     write_tagged_head(frame, FRAME_ASK, 0, filter->channel, lookahead->ask,
                                       filter->tag, filter->mask));
    link_push(lookahead->conn->link);
}

static struct op *next_unexamined(struct lookahead *lookahead)
{
    struct list *end = &matcher_of(lookahead)->posted, *next;
    for (; (next = lookahead->examined.after->next) != end; lookahead->examined.after = next) {
        if (!concerns(lookahead->conn, op_at(next)->posted.source))
            continue;
        if (op_at(next)->kind == OP_RECV || lookahead->forced ||
            !holds_claims_back(lookahead->conn))
            return op_at(next);
        lookahead->skipped = true;
    }
    return NULL;
}

void lookahead_pursue(struct connection *conn)
{
    struct lookahead *lookahead = flow_of(conn)->lookahead;
    if (!lookahead || !flow_of(conn)->starved || lookahead->asking || !connection_is_up(conn))
        return;
    if (lookahead->skipped && !holds_claims_back(conn)) {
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
    struct list *all = &worker->matcher->bookmarks;
    for (struct list *at = all->next; at != all; at = at->next)
        lookahead_pursue(container_of(at, struct lookahead, examined.node)->conn);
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
    struct connection *conn = lookahead->conn;
    bool valid = flow_of(conn)->starved && !(answer->id && lookahead->outdated);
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
            connection_protocol_error(conn, "an answer that does not fit its question");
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
        if (flow_of(lookahead->conn)->starved &&
            (op->kind == OP_RECV || (!lookahead->skipped && !holds_claims_back(lookahead->conn)))) {
            serve(lookahead, shown, op);
            return;
        }
        lookahead->examined.after = op->node.previous;
    }
    lookahead->news++;
}

static struct lookahead *lookahead_new(struct connection *conn)
{
    struct lookahead *lookahead = calloc(1, sizeof *lookahead);
    if (!lookahead)
        return NULL;
    lookahead->conn = conn;
    list_init(&lookahead->early);
    list_init(&lookahead->unasked);
    list_init(&lookahead->matched);
    matcher_add_bookmark(matcher_of(lookahead), &lookahead->examined);
    flow_of(conn)->quiet_ticks = 0;
    return flow_of(conn)->lookahead = lookahead;
}

void lookahead_on_show(struct connection *conn, struct reader *frame)
{
    struct shown shown = {.envelope = envelope_read(conn, frame)};
    uint32_t ask = (uint32_t)shown.envelope.length;
    shown.envelope.length = read_u64(frame);
    shown.id = read_u64(frame);
    shown.number = read_u64(frame);
    struct lookahead *lookahead = flow_of(conn)->lookahead;
    if (shown.envelope.length > PTRDIFF_MAX || shown.number > INT64_MAX || (!ask && !shown.id))
        connection_protocol_error(conn, "it shows a bad header");
    else if (!ask && !lookahead && !(lookahead = lookahead_new(conn)))
        connection_no_memory(conn);
    else if (!ask)
        take_news(lookahead, &shown);
    else if (lookahead && lookahead->asking && ask == lookahead->ask)
        take_answer(lookahead, &shown);
    lookahead_pursue(conn);
}

/* ---- Probes ---- */

/* Returns what is known to match the filter, or NULL. */
static const struct shown *sight(struct lookahead *lookahead, const struct tag_filter *filter)
{
    const struct sighting *sighting = sightings_get(lookahead, filter);
    lookahead_pursue(lookahead->conn);
    return sighting && sighting->shown.id ? &sighting->shown : NULL;
}

bool lookahead_probe(weft_worker *worker, const struct tag_filter *filter, weft_envelope *envelope,
                     struct message **claimed)
{
    struct list *all = &worker->matcher->bookmarks;
    for (struct list *at = all->next; at != all; at = at->next) {
        struct lookahead *lookahead = container_of(at, struct lookahead, examined.node);
        struct connection *conn = lookahead->conn;
        bool usable =
            flow_of(conn)->starved && connection_is_up(conn) && concerns(conn, filter->source);
        const struct shown *shown = usable ? sight(lookahead, filter) : NULL;
        if (!shown)
            continue;
        struct tag_entry entry = entry_of(&shown->envelope);
        if (matcher_find_posted(worker->matcher, &entry))
            continue; /* that receive is about to get it */
        *envelope = shown->envelope;
        if (!claimed)
            return true;
        struct offer *offer = take(lookahead, shown);
        *claimed = offer ? &offer->message : NULL;
        link_push(conn->link);
        return offer != NULL;
    }
    return false;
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

void lookahead_end(struct connection *conn)
{
    struct lookahead *lookahead = flow_of(conn)->lookahead;
    if (!lookahead)
        return;
    lookahead->asking = ASKING_FOR_RECEIVE; /* so that no more is asked */
    pass(lookahead, UINT64_MAX);
    lookahead_on_grant(conn);
    matcher_remove_bookmark(matcher_of(lookahead), &lookahead->examined);
    free(lookahead);
    flow_of(conn)->lookahead = NULL;
}

void lookahead_on_passed(struct connection *conn, struct reader *frame)
{
    uint64_t number = read_u64(frame);
    if (number == UINT64_MAX) {
        lookahead_end(conn);
        budget_review_waiting(conn->worker);
    } else if (flow_of(conn)->lookahead) {
        pass(flow_of(conn)->lookahead, number);
    }
}
