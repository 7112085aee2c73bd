#include "flow/credit.h"

#include "connection/links.h"
#include "connection/transmit.h"

#include <stdlib.h>

enum {
    WINDOW_MIN = CREDIT_BASE / 4,
    WINDOW_MAX = 2 * ACTIVE_MAX,
    WINDOW_SHARE = 16,   /* one peer gets at most this part of what is free */
    LEAN_SHARE = 2,      /* past this part of the budget, payloads stay at their senders */
    LEAN_EAGER = 32,     /* except those too small to matter beside MESSAGE_COST */
    OVERDRAFT_SHARE = 3, /* for eager limits that are larger than their windows */
    FETCH_SHARE = 8,     /* not granted, so that offers within the eager limit can be fetched */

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

static struct connection *connection_at(struct list *node)
{
    return &container_of(node, struct flow, budget_node)->connection;
}

static void recharge(struct endpoint *endpoint)
{
    const struct connection *conn = endpoint->conn;
    int64_t charge = endpoint->account.stored;
    if (conn)
        charge = larger(0, charge + larger(allowance_of(conn), 0) + flow_of(conn)->overdraft -
                               CREDIT_BASE);
    endpoint->worker->budget->used += charge - endpoint->account.charged;
    endpoint->account.charged = charge;
}

void budget_init(struct budget *budget, const struct flow_hooks *hooks)
{
    list_init(&budget->above_base);
    list_init(&budget->starved);
    list_init(&budget->taken);
    list_init(&budget->waiting);
    budget->hooks = hooks;
}

bool credit_is_lean(const weft_worker *worker)
{
    const int64_t *stored = worker->budget->stored;
    return stored[OF_PEERS] + stored[OF_DEPARTED] + stored[OF_UNNAMED] >
           budget_size(worker) / LEAN_SHARE;
}

bool credit_is_hoarded(const struct endpoint *endpoint)
{
    const weft_worker *worker = endpoint->worker;
    return endpoint->account.kept >= CREDIT_BASE && worker->budget->kept > budget_size(worker) / 2;
}

bool credit_has_room(const weft_worker *worker, size_t length)
{
    return worker->budget->used + (int64_t)length <= budget_size(worker);
}

/* ---- Granting ---- */

static void set_allowance(struct connection *conn, int64_t allowance, int64_t refill_at)
{
    flow_of(conn)->surplus = allowance - refill_at;
    flow_of(conn)->refill_at = refill_at;
}

static void set_overdraft(struct connection *conn, uint32_t overdraft)
{
    conn->worker->budget->overdrafts += (int64_t)overdraft - flow_of(conn)->overdraft;
    flow_of(conn)->overdraft = overdraft;
}

/* A message may overdraw its window. So a small window can have the transport's whole eager limit,
 * for as many peers as the budget can set that much aside for. */
static uint32_t choose_eager_limit(struct connection *conn, int64_t window)
{
    weft_worker *worker = conn->worker;
    int64_t whole = (int64_t)conn->link->transport->driver->eager_limit;
    set_overdraft(conn, 0);
    if (credit_is_lean(worker))
        return (uint32_t)larger(LEAN_EAGER, (CREDIT_BASE - conn->endpoint->account.stored) / 2);
    if (window / 2 >= whole ||
        !credit_has_room(worker, (size_t)(whole + budget_size(worker) / FETCH_SHARE)) ||
        worker->budget->overdrafts + whole > budget_size(worker) / OVERDRAFT_SHARE)
        return (uint32_t)(window / 2);
    set_overdraft(conn, (uint32_t)whole);
    return (uint32_t)whole;
}

/* Credit that an idle peer sits on is lost to the others, so ask for it once the budget is tight.
 */
static void recall_idle_credit(weft_worker *worker, uint64_t now)
{
    struct list *above_base = &worker->budget->above_base;
    if (worker->budget->used < budget_size(worker) / 3 || list_empty(above_base) ||
        now - flow_of(connection_at(above_base->next))->refilled < IDLE)
        return;
    struct connection *conn = connection_at(list_pop(above_base));
    uint8_t frame[8];
    uint8_t *at = write_u8(frame, FRAME_RECALL);
    transmit_control(conn, frame, write_u32(at, choose_eager_limit(conn, CREDIT_BASE)));
    recharge(conn->endpoint);
}

/* Clients that come and go would each leave their base behind. */
static int64_t affordable_window(const struct connection *conn)
{
    const struct budget *budget = conn->worker->budget;
    int64_t size = budget_size(conn->worker);
    int64_t kept_free = credit_is_lean(conn->worker) ? 0 : size / FETCH_SHARE;
    int64_t share = (size - kept_free - budget->used) / WINDOW_SHARE;
    int64_t base =
        budget->stored[OF_DEPARTED] + budget->stored[OF_UNNAMED] < size ? CREDIT_BASE : 0;
    return larger(base - conn->endpoint->account.stored, share < WINDOW_MAX ? share : WINDOW_MAX);
}

static void grant(struct connection *conn, int64_t window)
{
    struct flow *flow = flow_of(conn);
    weft_worker *worker = conn->worker;
    uint32_t eager_limit = choose_eager_limit(conn, window);
    int64_t amount = larger(0, window - allowance_of(conn));
    set_allowance(conn, allowance_of(conn) + amount, window / 2);
    flow->refilled = clock_now();
    flow->starved = false;
    recharge(conn->endpoint);
    list_remove(&flow->budget_node);
    if (window > CREDIT_BASE)
        list_append(&worker->budget->above_base, &flow->budget_node);
    worker->budget->hooks->granted(conn);

    /* The last frame may still be in hand, and be dropped yet. */
    uint64_t consumed = max_size(conn->delivery.consumed, 1) - 1;
    uint8_t frame[32];
    uint8_t *at = write_u64(write_u8(frame, FRAME_CREDIT), (uint64_t)amount);
    at = write_u32(write_u32(at, eager_limit), (uint32_t)larger(window / 2, flow->overdraft));
    transmit_control(conn, frame, write_u64(at, consumed));
    recall_idle_credit(worker, flow->refilled);
}

void credit_log_full(weft_worker *worker)
{
    if (!worker->budget->was_full)
        log_line(&worker->log, LOG_LEVEL_INFO,
                 "messages that nobody has received fill WEFT_RECEIVE_BUDGET; senders wait");
    worker->budget->was_full = true;
}

static void starve(struct connection *conn)
{
    weft_worker *worker = conn->worker;
    flow_of(conn)->starved = true;
    set_overdraft(conn, 0);
    recharge(conn->endpoint);
    list_remove(&flow_of(conn)->budget_node);
    list_append(&worker->budget->starved, &flow_of(conn)->budget_node);
    transmit_type(conn, FRAME_FULL);
    worker->budget->hooks->starved(conn);
    recall_idle_credit(worker, clock_now());
    credit_log_full(worker);
}

/* The first CREDIT, even of nothing, tells the other side that we have the connection. */
void credit_start(struct connection *conn)
{
    /* Most peers of a large job never send much, so only the first few start rich. */
    bool roomy = conn->worker->budget->used < budget_size(conn->worker) / 4;
    int64_t window = affordable_window(conn);
    grant(conn, window < WINDOW_MIN ? 0 : roomy || window < CREDIT_BASE ? window : CREDIT_BASE);
    if (window < WINDOW_MIN && connection_is_up(conn))
        starve(conn);
}

void credit_stop(struct connection *conn)
{
    list_remove(&flow_of(conn)->budget_node);
    set_overdraft(conn, 0);
    set_allowance(conn, 0, 0);
    flow_of(conn)->starved = false;
}

void credit_refill(struct connection *conn)
{
    if (!connection_is_up(conn) || transmit_must_wait(conn))
        return;
    recharge(conn->endpoint);
    int64_t window = affordable_window(conn);
    if (window >= WINDOW_MIN) {
        grant(conn, window);
        return;
    }
    set_allowance(conn, allowance_of(conn), 0);
    if (allowance_of(conn) <= 0 && !flow_of(conn)->starved)
        starve(conn);
    else if (flow_of(conn)->starved && !list_linked(&flow_of(conn)->budget_node))
        list_append(&conn->worker->budget->starved, &flow_of(conn)->budget_node);
}

static bool feed(struct connection *conn)
{
    int64_t window = affordable_window(conn);
    if (window < WINDOW_MIN)
        return false;
    list_remove(&flow_of(conn)->budget_node);
    if (!transmit_must_wait(conn))
        grant(conn, window);
    link_push(conn->link);
    return true;
}

void credit_store(struct endpoint *endpoint, int64_t amount)
{
    struct budget *budget = endpoint->worker->budget;
    endpoint->account.stored += amount;
    budget->stored[endpoint->account_kind] += amount;
    recharge(endpoint);
    if (amount > 0)
        return;
    budget_review_waiting(endpoint->worker);
    if (endpoint->conn && flow_of(endpoint->conn)->starved)
        feed(endpoint->conn);
    while (!list_empty(&budget->starved) && feed(connection_at(budget->starved.next)))
        continue;
}

void credit_on_return(struct connection *conn, struct reader *frame)
{
    uint64_t amount = read_u64(frame);
    if (allowance_of(conn) <= 0 || amount >= (uint64_t)allowance_of(conn)) {
        connection_protocol_error(conn, "it returned credit that it did not have");
        return;
    }
    int64_t left = allowance_of(conn) - (int64_t)amount;
    set_allowance(conn, left, left / 2);
    credit_store(conn->endpoint, 0);
}

/* ---- Peers that come and go ---- */

void credit_review(struct endpoint *endpoint)
{
    bool from_listener = !endpoint->has_address && endpoint->name;
    bool unnamed =
        from_listener && endpoint->dismissed && !endpoint->handles && !endpoint->account.kept;
    int64_t *stored = endpoint->worker->budget->stored;
    stored[endpoint->account_kind] -= endpoint->account.stored;
    endpoint->account_kind = endpoint->conn ? OF_PEERS : unnamed ? OF_UNNAMED : OF_DEPARTED;
    stored[endpoint->account_kind] += endpoint->account.stored;
    credit_store(endpoint, 0);
}

struct connection *flow_open(struct endpoint *endpoint)
{
    struct flow *flow = calloc(1, sizeof *flow);
    if (!flow)
        return NULL;
    connection_setup(&flow->connection, endpoint);
    credit_review(endpoint);
    return &flow->connection;
}

void flow_reset(struct connection *conn)
{
    connection_reset(conn);
    *flow_of(conn) = (struct flow){.connection = *conn};
    credit_review(conn->endpoint);
}

void flow_close(struct connection *conn)
{
    struct endpoint *endpoint = conn->endpoint;
    ids_free(&conn->queue.ids);
    free(flow_of(conn));
    endpoint->conn = NULL;
    credit_review(endpoint);
}
