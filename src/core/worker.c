#include "core/worker.h"

#include "core/admit.h"
#include "core/announcement.h"
#include "core/backlog.h"
#include "core/close.h"
#include "core/credit.h"
#include "core/drain.h"
#include "core/events.h"
#include "core/key_file.h"
#include "core/listener.h"
#include "core/offer.h"
#include "core/receive.h"
#include "core/region.h"
#include "core/threads.h"
#include "core/transports.h"
#include "core/unhandled.h"

#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

void worker_retire_link(weft_worker *worker, struct link *link)
{
    if (!link)
        return;
    link->role = LINK_RETIRED;
    link->owner = NULL;
    list_append(&worker->retired, &link->retired);
    worker->unsettled = true;
}

/* Frees what has failed and runs the callbacks that are due, until neither is left. */
static __attribute__((noinline)) unsigned settle(weft_worker *worker)
{
    unsigned work = op_run_callbacks(worker);
    while (worker->unsettled) {
        worker->unsettled = false;
        for (struct list *node; (node = list_pop(&worker->retired)); work++) {
            struct link *link = container_of(node, struct link, retired);
            link->ops->disconnect(link);
        }
        for (struct list *node; (node = list_pop(&worker->failed)); work++)
            peer_reap(container_of(node, struct peer, failed_node));
        work += op_run_callbacks(worker);
    }
    return work;
}

static inline __attribute__((always_inline)) unsigned run_round(weft_worker *worker)
{
    unsigned work = 0;
    worker->in_round = true;
    if (unlikely(!list_empty(&worker->unused))) {
        work = op_run_callbacks(worker); /* they may name those endpoints */
        endpoints_retire_unused(worker);
    }
    work += loop_run(&worker->loop);
    if (unlikely(worker->unsettled || !list_empty(&worker->ended)))
        work += settle(worker);
    worker->in_round = false;
    worker->news += work != 0;
    return work;
}

unsigned worker_round(weft_worker *worker)
{
    return run_round(worker);
}

unsigned worker_work(weft_worker *worker)
{
    unsigned work = loop_run(&worker->loop);
    return work + settle(worker);
}

unsigned weft_progress(weft_worker *worker)
{
    if (unlikely(!worker))
        return 0;
    worker_enter(worker);
    if (unlikely(worker->in_round)) {
        worker_leave(worker);
        return 0;
    }
    unsigned work = run_round(worker);
    if (unlikely(worker->closing))
        worker_destroy(worker);
    else
        worker_leave(worker);
    return work;
}

bool worker_arm(weft_worker *worker)
{
    return !worker->unsettled && list_empty(&worker->ended) && loop_arm(&worker->loop);
}

static void init_lists(weft_worker *worker)
{
    struct list *lists[] = {
        &worker->ended,     &worker->unused,          &worker->endpoints,      &worker->failed,
        &worker->retired,   &worker->timers,          &worker->taken,          &worker->regions,
        &worker->accessors, &worker->strangers,       &worker->connect_queue,  &worker->requests,
        &worker->listeners, &worker->spare_endpoints, &worker->worn_endpoints, &worker->unhandled};
    for (size_t i = 0; i < sizeof lists / sizeof lists[0]; i++)
        list_init(lists[i]);
}

static weft_status worker_start(weft_worker *worker, const weft_worker_options *options,
                                struct cause *cause)
{
    if (!endpoints_start(worker))
        return cause_no_memory(cause);
    if (sodium_init() < 0)
        return cause_set(cause, WEFT_ERR_SYSTEM, "libsodium cannot start");
    if (settings_read(&worker->settings, options, cause) != WEFT_OK)
        return cause->status;
    worker->log.level = worker->settings.log_level;
    worker->keyed = *worker->settings.key_file != '\0';
    if (worker->keyed && key_file_read(worker->settings.key_file, &worker->key, cause) != WEFT_OK)
        return cause->status;

    randombytes_buf(&worker->secret, sizeof worker->secret);
    worker->host = (struct transport_host){&core_link_events, &worker->loop, &worker->settings,
                                           &worker->log, secret_worker_id(&worker->secret)};
    if (transports_open(worker, cause) != WEFT_OK)
        return cause->status;
    if (options->thread_safe || options->progress_thread)
        return threads_start(worker, options->progress_thread, cause);
    return WEFT_OK;
}

weft_status weft_worker_open(const weft_worker_options *options, weft_worker **worker)
{
    static const weft_worker_options defaults;
    if (!worker)
        return api_null("the place for the worker");
    *worker = NULL;
    if (!options)
        options = &defaults;

    struct cause cause;
    weft_worker *opened = calloc(1, sizeof *opened);
    if (!opened)
        return cause_no_memory(last_error());
    if (loop_open(&opened->loop, &cause) != WEFT_OK) {
        free(opened);
        return api_error(cause.status, "%s", cause.text);
    }
    init_lists(opened);
    matcher_init(&opened->matcher);
    budget_init(&opened->budget);
    announcements_init(opened);
    opened->process = getpid();
    opened->on_failure = options->on_failure;
    opened->context = options->context;

    if (worker_start(opened, options, &cause) != WEFT_OK) {
        worker_destroy(opened);
        return api_error(cause.status, "%s", cause.text);
    }
    *worker = opened;
    return WEFT_OK;
}

/* To end one that a device uses would take the connection with it. */
static bool can_end_alone(const struct op *op, uint64_t unused)
{
    (void)unused;
    return op->internal ? op->kind == OP_ANSWER : op->state != OP_ON_DEVICE;
}

/* Returns false if some of the program's operations are left. */
static bool end_operations_of(struct peer *peer)
{
    peer->dropped |= peer->sink->finish || offers_are_partial(peer);
    peer->closing = false;
    backlog_sweep(peer, can_end_alone, 0, WEFT_ERR_CANCELED);
    close_finish(peer, true, WEFT_ERR_CANCELED);
    sink_abort(peer, WEFT_ERR_CANCELED);
    announcement_drop(peer);
    unhandled_end(peer);
    backlog_pump(peer);
    for (struct list *at = peer->awaiting.next; at != &peer->awaiting; at = at->next)
        if (!op_at(at)->internal)
            return false;
    return true;
}

/* Ends what the program has started, as far as that harms nothing that was reported sent, and takes
 * no more from peers. Returns true if that was all. */
static bool end_operations(weft_worker *worker)
{
    bool all = true;
    settle(worker);
    worker->host.events = &closing_link_events;
    matcher_end_all_posted(&worker->matcher, WEFT_ERR_CANCELED);
    op_end_all(&worker->timers, WEFT_ERR_CANCELED);
    for (struct list *at = worker->endpoints.next; at != &worker->endpoints; at = at->next)
        if (endpoint_in(at)->peer) {
            if (endpoint_in(at)->peer->link)
                endpoint_in(at)->peer->link->events = &closing_link_events;
            all &= end_operations_of(endpoint_in(at)->peer);
        }
    settle(worker);
    return all;
}

static void fail_endpoints(weft_worker *worker)
{
    for (struct list *at = worker->endpoints.next; at != &worker->endpoints; at = at->next)
        endpoint_fail(endpoint_in(at), WEFT_ERR_CANCELED, "the worker was closed");
    settle(worker);
}

static void free_messages(weft_worker *worker)
{
    while (!list_empty(&worker->taken))
        message_free(container_of(worker->taken.next, struct message, node));
    uint32_t position = 0;
    for (struct tag_entry *entry; (entry = tag_queue_next(&worker->matcher.unexpected, &position));)
        message_free(message_of_entry(entry));
    matcher_free(&worker->matcher);
}

void worker_destroy(weft_worker *worker)
{
    /* The last callbacks run first, while all that they may name is still there. No thread that
     * waits is let go before its operation has ended. */
    worker->closing = worker->in_round = true;
    if (end_operations(worker))
        threads_stop(worker);
    if (!worker->aborting)
        drain_and_hang_up(worker);
    fail_endpoints(worker);
    threads_stop(worker);

    listeners_close_all(worker);
    admit_close_all(worker);
    settle(worker);
    free_messages(worker);
    regions_close_all(worker);
    endpoints_free_all(worker);
    transports_close(worker);

    threads_free(worker);
    loop_close(&worker->loop);
    settings_free(&worker->settings);
    free(worker->handlers);
    free(worker->spare_sink);
    sodium_memzero(&worker->secret, sizeof worker->secret);
    sodium_memzero(&worker->key, sizeof worker->key);
    free(worker);
}

static void close_worker(weft_worker *worker, bool at_once)
{
    if (!worker)
        return;
    if (worker->process != getpid()) {
        loop_disown(&worker->loop);
        return;
    }
    worker_enter(worker);
    worker->aborting |= at_once;
    if (worker->in_round) {
        worker->closing = true;
        worker_leave(worker);
    } else {
        worker_destroy(worker);
    }
}

void weft_worker_close(weft_worker *worker)
{
    close_worker(worker, false);
}

void weft_worker_abort(weft_worker *worker)
{
    close_worker(worker, true);
}

void weft_worker_settings(weft_worker *worker,
                          void (*visit)(void *context, const char *name, const char *value),
                          void *context)
{
    if (worker && visit)
        settings_visit(&worker->settings, visit, context);
}
