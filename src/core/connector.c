#include "core/connector.h"

#include "core/address.h"
#include "core/transports.h"

#include <stdio.h>
#include <stdlib.h>

#define STAGGER (200 * MILLISECOND) /* before the next route is tried beside a silent one */
#define GRACE (400 * MILLISECOND)   /* that a better transport gets once a worse one has answered */
#define LOOK (50 * MILLISECOND)
enum { ROUTES_MAX = 16 };

static struct attempt *attempt_at(struct list *node)
{
    return container_of(node, struct attempt, node);
}

static weft_worker *worker_of(const struct connector *connector)
{
    return connector->peer->worker;
}

/* ---- The list of attempts ---- */

static bool add_attempt(struct connector *connector, unsigned rank, unsigned route, bool to_port)
{
    struct attempt *attempt = malloc(sizeof *attempt);
    if (!attempt)
        return false;
    *attempt =
        (struct attempt){.connector = connector, .rank = rank, .route = route, .to_port = to_port};
    struct list *before = connector->attempts.next;
    while (before != &connector->attempts && attempt_at(before)->rank <= rank)
        before = before->next;
    list_append(before, &attempt->node);
    return true;
}

static bool has_rank(struct connector *connector, unsigned rank)
{
    for (struct list *at = connector->attempts.next; at != &connector->attempts; at = at->next)
        if (attempt_at(at)->rank == rank)
            return true;
    return false;
}

/* Adds the locator's routes on the transports from `first` to before `end` that have none yet. */
static void add_routes(struct connector *connector, unsigned first, unsigned end)
{
    for (unsigned rank = first; rank < end; rank++) {
        if (has_rank(connector, rank))
            continue;
        unsigned routes = transports_routes(worker_of(connector), rank, &connector->locator);
        for (unsigned route = 0; route < routes && route < ROUTES_MAX; route++)
            if (!add_attempt(connector, rank, route, false))
                cause_no_memory(&connector->cause);
    }
}

void connector_learn(struct connector *connector, const struct attempt *from,
                     const struct locator *locator)
{
    if (!connector->first_challenge)
        connector->first_challenge = clock_now();
    if (connector->learnt)
        return;
    connector->learnt = true;
    connector->locator = *locator;
    connector->listener = from->greeting.listener;

    /* A program that named a scheme wants that transport, if it may carry data at all. */
    bool usable =
        from->greeting.carries_data && worker_of(connector)->transports[from->rank].serves;
    if (!usable || !connector->where || !connector->where->has_scheme)
        add_routes(connector, TRANSPORT_SELF + 1, usable ? from->rank : TRANSPORT_COUNT);
}

/* ---- Explanations ---- */

static int weight(weft_status status)
{
    switch (status) {
    case WEFT_OK:
        return 0;
    case WEFT_ERR_AGAIN:
    case WEFT_ERR_UNREACHABLE:
        return 1;
    case WEFT_ERR_TIMEOUT:
    case WEFT_ERR_PEER_LOST:
        return 2;
    case WEFT_ERR_REFUSED:
        return 3;
    default:
        return 4;
    }
}

static void append(char *text, size_t size, const char *name, const char *reason)
{
    size_t used = strlen(text);
    snprintf(text + used, size - used, "%s%s: %s", used ? "; " : "", name, reason);
}

void connector_note_failure(struct connector *connector, const struct attempt *attempt,
                            const struct cause *cause)
{
    const char *name = transport_table[attempt->rank].name;
    log_line(&worker_of(connector)->log, LOG_LEVEL_DEBUG, "%s, route %u: %s", name, attempt->route,
             cause->text);
    if (weight(cause->status) >= weight(connector->cause.status))
        connector->cause = *cause;
    if (cause->status != WEFT_ERR_AGAIN)
        append(connector->failures, sizeof connector->failures, name, cause->text);
}

static void fail(struct connector *connector)
{
    struct cause cause = connector->cause;
    struct endpoint *endpoint = connector->peer->endpoint;
    bool several = connector->attempts.next != connector->attempts.previous;
    if (cause.status == WEFT_OK)
        transports_no_route(worker_of(connector), &cause);
    else if (several || !connector->where || connector->learnt)
        cause_set(&cause, cause.status, "%s (%s)", weft_status_text(cause.status),
                  connector->failures);
    endpoint_fail(endpoint, cause.status, "%s", cause.text);
}

static void time_out(struct connector *connector)
{
    unsigned named = TRANSPORT_COUNT;
    for (struct list *at = connector->attempts.next; at != &connector->attempts; at = at->next) {
        const struct attempt *attempt = attempt_at(at);
        if (!attempt->link || attempt->rank == named)
            continue;
        named = attempt->rank;
        append(connector->failures, sizeof connector->failures, transport_table[named].name,
               "still waiting");
    }
    const char *detail =
        connector->cause.status == WEFT_ERR_AGAIN ? connector->cause.text : connector->failures;
    endpoint_fail(connector->peer->endpoint, WEFT_ERR_TIMEOUT, "no answer within %g s%s%s%s",
                  (double)connector->patience / SECOND, *detail ? " (" : "", detail,
                  *detail ? ")" : "");
}

/* Says why each transport that ranks above the winner, and that this worker has, was not used. */
static char *explain_path(struct connector *connector, const struct attempt *winner)
{
    const weft_worker *worker = worker_of(connector);
    char text[sizeof((weft_endpoint_info *)0)->path];
    snprintf(text, sizeof text, "%s", connector->failures);
    for (unsigned rank = TRANSPORT_SELF + 1; rank < winner->rank; rank++) {
        const struct transport_slot *slot = &worker->transports[rank];
        const char *name = transport_table[rank].name;
        char label[32];
        snprintf(label, sizeof label, "%s: ", name);
        if (strstr(connector->failures, label) || (!slot->serves && !transport_table[rank].driver))
            continue;
        append(text, sizeof text, name,
               !slot->serves                                      ? slot->excuse
               : has_rank(connector, rank)                        ? "it did not answer in time"
               : connector->where && connector->where->has_scheme ? "the address names another"
                                                                  : "the peer does not offer it");
    }
    return strdup(*text ? text : "the best transport here");
}

/* ---- Turns ---- */

static void begin(struct connector *connector)
{
    weft_worker *worker = worker_of(connector);
    worker->connects++;
    connector->has_turn = true;
    connector->last_look = clock_now();
    if (!connector->where)
        add_routes(connector, TRANSPORT_SELF,
                   connector->locator.worker_id == worker->host.worker_id ? TRANSPORT_SELF + 1
                                                                          : TRANSPORT_COUNT);
    for (unsigned i = 0; connector->where && i < connector->where->count; i++)
        if (!add_attempt(connector, connector->where->rank, i, true))
            cause_no_memory(&connector->cause);
    connector_advance(connector);
}

static void give_turns(struct task *task)
{
    weft_worker *worker = container_of(task, weft_worker, connect_task);
    while (worker->connects < worker->settings.connect_limit && !list_empty(&worker->connect_queue))
        begin(container_of(list_pop(&worker->connect_queue), struct connector, queue_node));
}

static void end_turn(struct connector *connector)
{
    weft_worker *worker = worker_of(connector);
    worker->connects -= connector->has_turn;
    connector->has_turn = false;
    worker->connect_task.run = give_turns;
    if (!list_empty(&worker->connect_queue))
        loop_defer(&worker->loop, &worker->connect_task);
}

/* ---- The race ---- */

struct field {
    struct attempt *leader;  /* the best that has been challenged */
    struct attempt *next;    /* the best that is untried */
    struct attempt *running; /* the best that is under way and not yet challenged */
    bool rank_running;       /* one such is on the same transport as `next` */
    bool answered;           /* the other side's kernel has taken one of the links */
    bool proving;
    uint64_t resume_at;
};

static struct field survey(struct connector *connector)
{
    struct field field = {.resume_at = NEVER};
    unsigned running_ranks = 0;
    for (struct list *at = connector->attempts.previous; at != &connector->attempts;
         at = at->previous) {
        struct attempt *attempt = attempt_at(at);
        if (attempt->state == ATTEMPT_UNTRIED) {
            field.next = attempt;
        } else if (attempt->state == ATTEMPT_CHALLENGED) {
            field.leader = attempt;
        } else if (attempt->state <= ATTEMPT_GREETING) {
            field.running = attempt;
            running_ranks |= 1U << attempt->rank;
        }
        if (attempt->state == ATTEMPT_RESTING)
            field.resume_at = min_size(field.resume_at, attempt->resume_at);
        field.answered |= attempt->state >= ATTEMPT_REACHED && attempt->state != ATTEMPT_FAILED;
        field.proving |= attempt->state == ATTEMPT_PROVING;
    }
    if (field.leader && field.next && field.next->rank >= field.leader->rank)
        field.next = NULL;
    if (field.leader && field.running && field.running->rank >= field.leader->rank)
        field.running = NULL;
    field.rank_running = field.next && running_ranks & 1U << field.next->rank;
    return field;
}

/* A worse transport is not tried while a better one only waits for a peer that is computing. */
static bool has_more_to_try(const struct field *field)
{
    return field->next && (!field->running || field->rank_running || field->leader ||
                           field->running->state == ATTEMPT_CONNECTING);
}

static void choose(struct connector *connector, struct attempt *leader)
{
    for (struct list *at = connector->attempts.next; at != &connector->attempts; at = at->next)
        if (attempt_at(at) != leader && attempt_at(at)->state != ATTEMPT_FAILED)
            attempt_hang_up(attempt_at(at), ATTEMPT_UNTRIED);
    attempt_prove(leader);
}

/* Takes one step, and returns false if there is none to take now. */
static bool step(struct connector *connector, const struct field *field, uint64_t now)
{
    if (field->proving)
        return false;
    if (field->leader &&
        ((!field->next && !field->running) || now >= connector->first_challenge + GRACE)) {
        choose(connector, field->leader);
    } else if (has_more_to_try(field) &&
               (!field->running || now >= connector->last_start + STAGGER)) {
        connector->last_start = now;
        attempt_start(field->next);
    } else if (now >= field->resume_at) {
        connector->first_challenge = 0;
        for (struct list *at = connector->attempts.next; at != &connector->attempts; at = at->next)
            if (attempt_at(at)->state == ATTEMPT_RESTING && now >= attempt_at(at)->resume_at)
                attempt_start(attempt_at(at));
        if (field->leader)
            connector->first_challenge = now;
    } else {
        return false;
    }
    return true;
}

void connector_advance(struct connector *connector)
{
    uint64_t now = clock_now();
    struct field field;
    do
        field = survey(connector);
    while (step(connector, &field, now));
    if (!field.proving && !field.leader && !field.running) {
        fail(connector);
        return;
    }

    /* A worker whose kernel has answered is only computing. The link will say if it dies. */
    bool hopeful = field.answered && (!connector->where || connector->patience == NEVER);
    bool settled =
        field.proving || (!field.leader && !has_more_to_try(&field) && field.resume_at == NEVER);
    if (!hopeful)
        connector->waited += min_size(now - connector->last_look, 4 * LOOK);
    connector->last_look = now;
    if (connector->waited >= connector->patience) {
        time_out(connector);
        return;
    }
    if (hopeful && now >= connector->last_start + STAGGER)
        end_turn(connector);
    if (hopeful && settled && !connector->has_turn)
        return;
    uint64_t look = now + min_size(LOOK, connector->patience - connector->waited);
    timers_start(&worker_of(connector)->loop.timers, &connector->timer,
                 field.proving ? look : min_size(look, field.resume_at));
}

static void look_again(struct timer *timer)
{
    connector_advance(container_of(timer, struct connector, timer));
}

bool connector_is_proving(const struct connector *connector)
{
    return survey((struct connector *)connector).proving;
}

void connector_succeed(struct connector *connector, struct attempt *attempt)
{
    struct peer *peer = connector->peer;
    struct endpoint *endpoint = peer->endpoint;
    if (connector->where) {
        endpoint->worker_id = attempt->greeting.server_id;
        endpoint->identity = attempt->greeting.other;
        endpoint_register_if_first(endpoint);
    }
    if (endpoint_details(endpoint)) {
        free(endpoint->details->path);
        endpoint->details->path = explain_path(connector, attempt);
    }
    peer->heard = true;
    struct link *link = attempt->link;
    attempt->link = NULL;
    peer_connected(peer, link);
}

/* ---- Start and end ---- */

static struct connector *connector_new(struct peer *peer, size_t data_length)
{
    struct connector *connector = calloc(1, sizeof *connector + data_length);
    if (!connector) {
        peer_no_memory(peer);
        return NULL;
    }
    connector->peer = peer;
    connector->timer.fire = look_again;
    connector->patience = peer->worker->settings.peer_timeout;
    list_init(&connector->attempts);
    peer->connector = connector;
    return connector;
}

static void queue_up(struct connector *connector)
{
    weft_worker *worker = worker_of(connector);
    if (worker->connects < worker->settings.connect_limit && list_empty(&worker->connect_queue))
        begin(connector);
    else
        list_append(&worker->connect_queue, &connector->queue_node);
}

void connector_start(struct peer *peer)
{
    struct connector *connector = connector_new(peer, 0);
    if (!connector)
        return;
    address_read(&peer->endpoint->address, &connector->secret, &connector->locator,
                 &connector->cause);
    queue_up(connector);
}

void connector_dial(struct peer *peer, struct where *where, const weft_dial_options *options)
{
    struct connector *connector = connector_new(peer, options->length);
    if (!connector) {
        free(where);
        return;
    }
    peer->dialed = true;
    connector->where = where;
    connector->data_length = options->length;
    copy_bytes(connector->data, options->data, options->length);
    if (options->timeout_ms)
        connector->patience =
            options->timeout_ms < 0 ? NEVER : (uint64_t)options->timeout_ms * MILLISECOND;
    queue_up(connector);
}

void connector_free(struct peer *peer)
{
    struct connector *connector = peer->connector;
    if (!connector)
        return;
    list_remove(&connector->queue_node);
    end_turn(connector);
    loop_stop_timer(&peer->worker->loop, &connector->timer);
    for (struct list *node; (node = list_pop(&connector->attempts));) {
        worker_retire_link(peer->worker, attempt_at(node)->link);
        free(attempt_at(node));
    }
    free(connector->where);
    free(connector);
    peer->connector = NULL;
}
