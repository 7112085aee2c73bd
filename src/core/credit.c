#include "core/credit.h"

#include "core/backlog.h"

enum {
    BASE = 16 << 10,
    WINDOW_MIN = BASE / 4,
    WINDOW_MAX = 2 << 20,
    WINDOW_SHARE = 16, /* one peer gets at most this part of what is free */
    LEAN_SHARE = 6,    /* past this part of the budget, payloads stay at their senders */
    LEAN_EAGER = 32,   /* except those too small to matter beside MESSAGE_COST */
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

static void recharge(weft_endpoint *endpoint)
{
    const struct peer *peer = endpoint->peer;
    int64_t charge = endpoint->held;
    if (peer)
        charge = larger(0, charge + larger(peer->allowance, 0) - BASE);
    endpoint->worker->budget.used += charge - endpoint->charged;
    endpoint->charged = charge;
}

static void start_stall_timer(weft_worker *worker)
{
    worker->budget.moved = false;
    worker->budget.stall_sequence = worker->matcher.sequence;
    loop_start_timer(&worker->loop, &worker->budget.stall, worker->settings.peer_timeout);
}

/* The budget is full, the program has taken nothing for a whole period, and yet it waits for a
 * message from a peer that cannot send. That would never end. */
static void stall_expired(struct timer *timer)
{
    weft_worker *worker = container_of(timer, weft_worker, budget.stall);
    struct budget *budget = &worker->budget;
    if (list_empty(&budget->starved))
        return;
    size_t posted = worker->matcher.posted_count;
    if (!budget->moved) {
        matcher_end_posted(&worker->matcher, NULL, budget->stall_sequence, WEFT_ERR_LIMIT);
        for (struct list *at = budget->starved.next; at != &budget->starved; at = at->next)
            matcher_end_posted(&worker->matcher, peer_at(at)->endpoint, budget->stall_sequence,
                               WEFT_ERR_LIMIT);
    }
    if (posted != worker->matcher.posted_count)
        log_line(&worker->log, LOG_LEVEL_ERROR,
                 "receives wait behind %zu unreceived messages, which fill WEFT_RECEIVE_BUDGET",
                 worker->matcher.unexpected_count);
    start_stall_timer(worker);
}

void budget_init(struct budget *budget)
{
    list_init(&budget->rich);
    list_init(&budget->starved);
    budget->stall.fire = stall_expired;
}

/* Credit that an idle peer sits on is lost to the others, so ask for it once the budget is tight.
 */
static void recall_idle_credit(weft_worker *worker, uint64_t now)
{
    struct list *rich = &worker->budget.rich;
    if (worker->budget.used < budget_size(worker) / 3 || list_empty(rich) ||
        now - peer_at(rich->next)->refilled < IDLE)
        return;
    uint8_t frame[] = {FRAME_RECALL};
    backlog_control(peer_at(list_pop(rich)), frame, frame + 1);
}

static int64_t affordable_window(const struct peer *peer)
{
    int64_t share = (budget_size(peer->worker) - peer->worker->budget.used) / WINDOW_SHARE;
    return larger(BASE - peer->endpoint->held, share < WINDOW_MAX ? share : WINDOW_MAX);
}

static void grant(struct peer *peer, int64_t window)
{
    weft_worker *worker = peer->worker;
    int64_t eager_limit = worker->budget.held > budget_size(worker) / LEAN_SHARE
                              ? larger(LEAN_EAGER, (BASE - peer->endpoint->held) / 2)
                              : window / 2;
    int64_t amount = larger(0, window - peer->allowance);
    peer->allowance += amount;
    peer->refill_at = window / 2;
    peer->refilled = clock_now();
    recharge(peer->endpoint);
    list_remove(&peer->budget_node);
    if (window > BASE)
        list_append(&worker->budget.rich, &peer->budget_node);

    uint8_t frame[16];
    uint8_t *at = write_u64(write_u8(frame, FRAME_CREDIT), (uint64_t)amount);
    backlog_control(peer, frame, write_u32(at, (uint32_t)eager_limit));
    recall_idle_credit(worker, peer->refilled);
}

void credit_start(struct peer *peer)
{
    /* Most peers of a large job never send much, so only the first few start rich. */
    bool roomy = peer->worker->budget.used < budget_size(peer->worker) / 4;
    int64_t window = affordable_window(peer);
    if (window >= WINDOW_MIN)
        grant(peer, roomy || window < BASE ? window : BASE);
    else
        credit_refill(peer);
}

void credit_stop(struct peer *peer)
{
    list_remove(&peer->budget_node);
    peer->allowance = 0;
}

void credit_refill(struct peer *peer)
{
    weft_worker *worker = peer->worker;
    recharge(peer->endpoint);
    int64_t window = affordable_window(peer);
    if (window >= WINDOW_MIN) {
        grant(peer, window);
        return;
    }
    peer->refill_at = 0;
    if (peer->allowance > 0)
        return;
    list_remove(&peer->budget_node);
    list_append(&worker->budget.starved, &peer->budget_node);
    if (!worker->budget.stall.deadline)
        start_stall_timer(worker);
    recall_idle_credit(worker, clock_now());
}

static bool feed(struct peer *peer)
{
    int64_t window = affordable_window(peer);
    if (window < WINDOW_MIN)
        return false;
    grant(peer, window);
    link_push(peer->link);
    return true;
}

void credit_hold(weft_endpoint *endpoint, int64_t amount)
{
    struct budget *budget = &endpoint->worker->budget;
    endpoint->held += amount;
    budget->held += amount;
    recharge(endpoint);
    if (amount > 0 || likely(list_empty(&budget->starved)))
        return;

    budget->moved = true;
    struct peer *own = endpoint->peer;
    if (own && own->state == PEER_READY && own->allowance <= 0)
        feed(own);
    while (!list_empty(&budget->starved) && feed(peer_at(budget->starved.next)))
        continue;
}

void credit_on_credit(struct peer *peer, struct reader *frame)
{
    uint64_t amount = read_u64(frame);
    uint32_t eager_limit = read_u32(frame);
    int64_t credit;
    if (frame->overrun || amount > INT64_MAX ||
        __builtin_add_overflow(peer->credit, (int64_t)amount, &credit)) {
        peer_protocol_error(peer, "bad credit");
        return;
    }
    peer->credit = credit;
    peer->eager_limit = (uint32_t)min_size(eager_limit, peer->link->class->eager_limit);
    peer->stalled = false;
    backlog_resume(peer);
}

void credit_on_recall(struct peer *peer, struct reader *frame)
{
    (void)frame;
    if (peer->credit <= BASE)
        return;
    uint8_t answer[16];
    uint8_t *end = write_u64(write_u8(answer, FRAME_RETURN), (uint64_t)(peer->credit - BASE));
    peer->credit = BASE;
    peer->eager_limit = (uint32_t)min_size(peer->eager_limit, BASE / 2);
    backlog_answer(peer, answer, end);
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
