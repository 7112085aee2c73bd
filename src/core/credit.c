#include "core/credit.h"

#include "core/announcement.h"
#include "core/backlog.h"
#include "core/lookahead.h"

enum {
    WINDOW_MIN = CREDIT_BASE / 4,
    WINDOW_MAX = 2 * ACTIVE_MAX,
    WINDOW_SHARE = 16,   /* one peer gets at most this part of what is free */
    LEAN_SHARE = 2,      /* past this part of the budget, payloads stay at their senders */
    LEAN_EAGER = 32,     /* except those too small to matter beside MESSAGE_COST */
    OVERDRAFT_SHARE = 3, /* for eager limits that are larger than their windows */
    FETCH_SHARE = 8,     /* not granted, so that offers within the eager limit can be fetched */
    UNNAMED_SHARE = 8,
};
#define IDLE (100 * MILLISECOND)

static int64_t larger(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static int64_t budget_size(const weft_worker *worker)
{
    return (int64_t)worker->settings.receive_budget;
}

static struct peer *peer_at(struct list *node)
{
    return container_of(node, struct peer, budget_node);
}

static void recharge(struct endpoint *endpoint)
{
    const struct peer *peer = endpoint->peer;
    int64_t charge = endpoint->held;
    if (peer)
        charge = larger(0, charge + larger(peer->allowance, 0) + peer->overdraft - CREDIT_BASE);
    endpoint->worker->budget.used += charge - endpoint->charged;
    endpoint->charged = charge;
}

void budget_init(struct budget *budget)
{
    list_init(&budget->rich);
    list_init(&budget->starved);
}

bool credit_is_lean(const weft_worker *worker)
{
    const int64_t *held = worker->budget.held;
    return held[OF_PEERS] + held[OF_DEPARTED] + held[OF_UNNAMED] > budget_size(worker) / LEAN_SHARE;
}

bool credit_is_hoarded(const struct endpoint *endpoint)
{
    const weft_worker *worker = endpoint->worker;
    return endpoint->kept >= CREDIT_BASE && worker->budget.kept > budget_size(worker) / 2;
}

bool credit_has_room(const weft_worker *worker, size_t length)
{
    return worker->budget.used + (int64_t)length <= budget_size(worker);
}

/* ---- Granting ---- */

static void set_overdraft(struct peer *peer, uint32_t overdraft)
{
    peer->worker->budget.overdrafts += (int64_t)overdraft - peer->overdraft;
    peer->overdraft = overdraft;
}

/* A message may overdraw its window. So a small window can have the transport's whole eager limit,
 * for as many peers as the budget can set that much aside for. */
static uint32_t choose_eager_limit(struct peer *peer, int64_t window)
{
    weft_worker *worker = peer->worker;
    int64_t whole = (int64_t)peer->link->transport->driver->eager_limit;
    set_overdraft(peer, 0);
    if (credit_is_lean(worker))
        return (uint32_t)larger(LEAN_EAGER, (CREDIT_BASE - peer->endpoint->held) / 2);
    if (window / 2 >= whole ||
        !credit_has_room(worker, (size_t)(whole + budget_size(worker) / FETCH_SHARE)) ||
        worker->budget.overdrafts + whole > budget_size(worker) / OVERDRAFT_SHARE)
        return (uint32_t)(window / 2);
    set_overdraft(peer, (uint32_t)whole);
    return (uint32_t)whole;
}

/* Credit that an idle peer sits on is lost to the others, so ask for it once the budget is tight.
 */
static void recall_idle_credit(weft_worker *worker, uint64_t now)
{
    struct list *rich = &worker->budget.rich;
    if (worker->budget.used < budget_size(worker) / 3 || list_empty(rich) ||
        now - peer_at(rich->next)->refilled < IDLE)
        return;
    struct peer *peer = peer_at(list_pop(rich));
    uint8_t frame[8];
    uint8_t *at = write_u8(frame, FRAME_RECALL);
    backlog_control(peer, frame, write_u32(at, choose_eager_limit(peer, CREDIT_BASE)));
    recharge(peer->endpoint);
}

/* Clients that come and go would each leave their base behind. */
static int64_t affordable_window(const struct peer *peer)
{
    const struct budget *budget = &peer->worker->budget;
    int64_t size = budget_size(peer->worker);
    int64_t kept_free = credit_is_lean(peer->worker) ? 0 : size / FETCH_SHARE;
    int64_t share = (size - kept_free - budget->used) / WINDOW_SHARE;
    int64_t base = budget->held[OF_DEPARTED] + budget->held[OF_UNNAMED] < size ? CREDIT_BASE : 0;
    return larger(base - peer->endpoint->held, share < WINDOW_MAX ? share : WINDOW_MAX);
}

static void grant(struct peer *peer, int64_t window)
{
    weft_worker *worker = peer->worker;
    uint32_t eager_limit = choose_eager_limit(peer, window);
    int64_t amount = larger(0, window - peer->allowance);
    peer->allowance += amount;
    peer->refill_at = window / 2;
    peer->refilled = clock_now();
    peer->starved = false;
    recharge(peer->endpoint);
    list_remove(&peer->budget_node);
    if (window > CREDIT_BASE)
        list_append(&worker->budget.rich, &peer->budget_node);
    lookahead_on_grant(peer);

    uint8_t frame[24];
    uint8_t *at = write_u64(write_u8(frame, FRAME_CREDIT), (uint64_t)amount);
    at = write_u32(write_u32(at, eager_limit), (uint32_t)larger(window / 2, peer->overdraft));
    backlog_control(peer, frame, at);
    recall_idle_credit(worker, peer->refilled);
}

static void starve(struct peer *peer)
{
    weft_worker *worker = peer->worker;
    peer->starved = true;
    set_overdraft(peer, 0);
    recharge(peer->endpoint);
    list_remove(&peer->budget_node);
    list_append(&worker->budget.starved, &peer->budget_node);
    uint8_t frame[] = {FRAME_FULL};
    backlog_control(peer, frame, frame + 1);
    lookahead_pursue(peer);
    recall_idle_credit(worker, clock_now());
    if (!worker->budget.was_full)
        log_line(&worker->log, LOG_LEVEL_INFO,
                 "%u messages that nobody has received fill WEFT_RECEIVE_BUDGET; senders wait",
                 worker->matcher.unexpected.waiting);
    worker->budget.was_full = true;
}

/* The first CREDIT, even of nothing, tells the other side that we have the connection. */
void credit_start(struct peer *peer)
{
    /* Most peers of a large job never send much, so only the first few start rich. */
    bool roomy = peer->worker->budget.used < budget_size(peer->worker) / 4;
    int64_t window = affordable_window(peer);
    grant(peer, window < WINDOW_MIN ? 0 : roomy || window < CREDIT_BASE ? window : CREDIT_BASE);
    if (window < WINDOW_MIN && peer->state == PEER_READY)
        starve(peer);
}

void credit_stop(struct peer *peer)
{
    list_remove(&peer->budget_node);
    set_overdraft(peer, 0);
    peer->allowance = 0;
    peer->starved = false;
}

void credit_refill(struct peer *peer)
{
    if (peer->state != PEER_READY || backlog_must_wait(peer))
        return;
    recharge(peer->endpoint);
    int64_t window = affordable_window(peer);
    if (window >= WINDOW_MIN) {
        grant(peer, window);
        return;
    }
    peer->refill_at = 0;
    if (peer->allowance <= 0 && !peer->starved)
        starve(peer);
    else if (peer->starved && !list_linked(&peer->budget_node))
        list_append(&peer->worker->budget.starved, &peer->budget_node);
}

static bool feed(struct peer *peer)
{
    int64_t window = affordable_window(peer);
    if (window < WINDOW_MIN)
        return false;
    list_remove(&peer->budget_node);
    if (!backlog_must_wait(peer))
        grant(peer, window);
    link_push(peer->link);
    return true;
}

void credit_hold(struct endpoint *endpoint, int64_t amount)
{
    struct budget *budget = &endpoint->worker->budget;
    endpoint->held += amount;
    budget->held[endpoint->account] += amount;
    recharge(endpoint);
    if (amount > 0)
        return;
    announcements_review(endpoint->worker);
    if (endpoint->peer && endpoint->peer->starved)
        feed(endpoint->peer);
    while (!list_empty(&budget->starved) && feed(peer_at(budget->starved.next)))
        continue;
}

/* ---- Peers that have gone ---- */

/* On a worker that has only ever asked by source, nothing can receive these any more. */
static void drop_unnamed(weft_worker *worker)
{
    struct matcher *matcher = &worker->matcher;
    const int64_t *unnamed = &worker->budget.held[OF_UNNAMED];
    int64_t most = budget_size(worker) / UNNAMED_SHARE;
    if (*unnamed <= most || matcher->asked_any_source || !matcher->asked_by_source)
        return;
    uint32_t position = matcher->unexpected.first;
    for (struct tag_entry *entry;
         *unnamed > most / 2 && (entry = tag_queue_next(&matcher->unexpected, &position));)
        if (message_sender(message_of_entry(entry))->account == OF_UNNAMED)
            message_free(message_of_entry(entry));
}

void credit_review(struct endpoint *endpoint)
{
    bool from_listener = !endpoint->has_address && endpoint->name;
    bool unnamed = from_listener && endpoint->dismissed && !endpoint->handles && !endpoint->kept;
    int64_t *held = endpoint->worker->budget.held;
    held[endpoint->account] -= endpoint->held;
    endpoint->account = endpoint->peer ? OF_PEERS : unnamed ? OF_UNNAMED : OF_DEPARTED;
    held[endpoint->account] += endpoint->held;
    credit_hold(endpoint, 0);
    if (endpoint->account == OF_UNNAMED && endpoint->held)
        drop_unnamed(endpoint->worker);
}

/* ---- The sender ---- */

void credit_on_credit(struct peer *peer, struct reader *frame)
{
    uint64_t amount = read_u64(frame);
    uint32_t eager_limit = read_u32(frame), active_limit = read_u32(frame);
    int64_t credit;
    if (frame->overrun || amount > INT64_MAX ||
        __builtin_add_overflow(peer->credit, (int64_t)amount, &credit)) {
        peer_protocol_error(peer, "bad credit");
        return;
    }
    peer->credit = credit;
    peer->eager_limit = (uint32_t)min_size(eager_limit, peer->link->transport->driver->eager_limit);
    peer->active_limit = (uint32_t)min_size(max_size(active_limit, CREDIT_BASE / 2), ACTIVE_MAX);
    peer->stalled = peer->full = false;
    peer->heard = true;
    backlog_resume(peer);
}

void credit_on_full(struct peer *peer, struct reader *frame)
{
    (void)frame;
    peer->full = true;
    backlog_resume(peer);
}

void credit_on_recall(struct peer *peer, struct reader *frame)
{
    uint32_t eager_limit = read_u32(frame);
    if (frame->overrun) {
        peer_protocol_error(peer, "a short recall");
        return;
    }
    peer->eager_limit = (uint32_t)min_size(peer->eager_limit, eager_limit);
    peer->active_limit =
        (uint32_t)min_size(peer->active_limit, max_size(eager_limit, CREDIT_BASE / 2));
    if (peer->credit <= CREDIT_BASE)
        return;
    uint8_t answer[16];
    uint8_t *at = write_u8(answer, FRAME_RETURN);
    at = write_u64(at, (uint64_t)(peer->credit - CREDIT_BASE));
    peer->credit = CREDIT_BASE;
    backlog_answer(peer, answer, at);
}

void credit_on_return(struct peer *peer, struct reader *frame)
{
    uint64_t amount = read_u64(frame);
    if (frame->overrun || peer->allowance <= 0 || amount >= (uint64_t)peer->allowance) {
        peer_protocol_error(peer, "it returned credit that it did not have");
        return;
    }
    peer->allowance -= (int64_t)amount;
    peer->refill_at = peer->allowance / 2;
    credit_hold(peer->endpoint, 0);
}
