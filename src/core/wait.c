#include "core/wait.h"

#include "core/endpoint.h"
#include "core/threads.h"

#include <errno.h>
#include <poll.h>

/* ---- Signals ----
 *
 * Only a system call can tell that a handler has run. So a wait that a signal ends blocks signals,
 * and lets them in while it sleeps, and now and then if it never does. */

#define SIGNALS_EVERY MILLISECOND

struct signals {
    uint64_t due;
    sigset_t allowed;
};

static void block_signals(struct signals *signals)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    sigset_t blocked;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &signals->allowed);
    signals->due = clock_now() + SIGNALS_EVERY;
}

static bool handle_signals(struct signals *signals, uint64_t now)
{
    if (now < signals->due)
        return false;
    signals->due = now + SIGNALS_EVERY;
    return ppoll(NULL, 0, &(struct timespec){0}, &signals->allowed) < 0;
}

/* ---- Blocking ---- */

static void sleep_until(weft_worker *worker, struct waiter *waiter, const struct signals *signals,
                        uint64_t now)
{
    struct threads *threads = worker->threads;
    struct pollfd descriptors[] = {{.fd = worker->loop.epoll_fd, .events = POLLIN},
                                   {.fd = threads ? threads->leader_fd : -1, .events = POLLIN}};
    struct timespec left = timespec_of(waiter->deadline - now);
    if (threads)
        threads_before_sleep(threads);
    if (ppoll(descriptors, threads ? 2 : 1, waiter->deadline == NEVER ? NULL : &left,
              signals ? &signals->allowed : NULL) < 0 &&
        errno == EINTR)
        waiter->interrupted = waiter->interruptible;
    if (threads)
        threads_after_sleep(threads);
}

/* Returns WEFT_PENDING if the wait goes on. */
static inline weft_status verdict_of(const weft_worker *worker, const struct waiter *waiter)
{
    if (waiter->done(waiter->context) || waiter->interrupted)
        return WEFT_OK;
    return worker->closing ? api_error(WEFT_ERR_CANCELED, "the worker was closed") : WEFT_PENDING;
}

static weft_status lead(weft_worker *worker, struct waiter *waiter, struct signals *signals)
{
    weft_status status;
    uint64_t idle_since = 0;
    for (unsigned round = 1;; round++) {
        bool worked = worker_round(worker) != 0;
        if (worker->threads && !worker->closing)
            threads_give_way(worker->threads, worked);
        if ((status = verdict_of(worker, waiter)) != WEFT_PENDING)
            return status;
        if (worked)
            idle_since = 0;
        if (waiter->deadline && !(signals && worked) && !spinner_is_due(&worker->spinner, round))
            continue;

        uint64_t now = clock_now();
        if (now >= waiter->deadline)
            return WEFT_ERR_TIMEOUT;
        if (!idle_since)
            idle_since = now;
        enum spin_step step = spinner_next(&worker->spinner, idle_since, now);
        waiter->interrupted = signals && handle_signals(signals, now);
        if (step == SPIN_YIELD)
            spinner_give_way(&worker->spinner, false);
        else if (step == SPIN_SLEEP && !waiter->interrupted && worker_arm(worker))
            sleep_until(worker, waiter, signals, now);
        if ((status = verdict_of(worker, waiter)) != WEFT_PENDING)
            return status;
    }
}

static weft_status lead_with_signals(weft_worker *worker, struct waiter *waiter)
{
    if (!waiter->interruptible)
        return lead(worker, waiter, NULL);
    struct signals signals;
    block_signals(&signals);
    weft_status status = lead(worker, waiter, &signals);
    pthread_sigmask(SIG_SETMASK, &signals.allowed, NULL);
    return status;
}

static weft_status block(weft_worker *worker, struct waiter *waiter, int timeout_ms)
{
    weft_status status = verdict_of(worker, waiter);
    if (status == WEFT_OK)
        return status;
    if (worker->in_round && !worker->closing)
        return api_error(WEFT_ERR_INVALID, "a callback must not block");
    if (status != WEFT_PENDING)
        return status;
    waiter->deadline = timeout_ms < 0    ? NEVER
                       : timeout_ms == 0 ? 0
                                         : clock_now() + (uint64_t)timeout_ms * MILLISECOND;
    struct threads *threads = worker->threads;
    if (!threads)
        return lead_with_signals(worker, waiter);

    threads->blocked++;
    while (status == WEFT_PENDING && threads->led) {
        if (clock_now() >= waiter->deadline) {
            status = WEFT_ERR_TIMEOUT;
        } else {
            threads_follow(threads, waiter);
            status = verdict_of(worker, waiter);
        }
    }
    if (status == WEFT_PENDING) {
        threads->led = true;
        status = lead_with_signals(worker, waiter);
        threads->led = false;
    }
    threads->blocked--;
    return status;
}

weft_status worker_block(weft_worker *worker, bool (*done)(void *context), void *context,
                         int timeout_ms)
{
    struct waiter waiter;
    waiter.done = done;
    waiter.context = context;
    waiter.interruptible = waiter.interrupted = false;
    return block(worker, &waiter, timeout_ms);
}

void worker_unblock(weft_worker *worker)
{
    /* `in_round` is also set while someone else destroys it. */
    if (worker->closing && !worker->in_round)
        worker_destroy(worker);
    else
        worker_leave(worker);
}

/* ---- Waiting for an operation ---- */

static bool op_has_ended(void *context)
{
    const weft_op *op = context;
    return op->status != WEFT_PENDING;
}

/* True of a failure that came during some other call, and that no wait has explained yet. One that
 * the starting call returned has its text already, which says more than a status can. */
static bool is_unexplained(weft_op *op)
{
    return op->status != WEFT_OK && op_of(op)->reported && op_of(op)->result == op->status;
}

static void explain(weft_op *op, const struct endpoint *endpoint)
{
    op_of(op)->result = WEFT_OK;
    endpoint_explain(endpoint, op->status);
}

/* Returns false, with the result of the wait, if there is nothing to wait for. */
static bool begin_wait(weft_worker *worker, weft_op *op, weft_status *status)
{
    if (!worker || !op) {
        *status = api_null(worker ? "the operation" : "the worker");
        return false;
    }
    worker_enter(worker);
    *status = op->status;
    if (*status == WEFT_PENDING && op_of(op)->worker == worker)
        return true;
    if (*status == WEFT_PENDING)
        *status = api_error(WEFT_ERR_INVALID, "the operation is another worker's");
    else if (is_unexplained(op))
        explain(op, NULL); /* its endpoint may have been retired since */
    worker_leave(worker);
    return false;
}

static weft_status end_wait(weft_worker *worker, weft_op *op, weft_status status)
{
    /* After a callback, or with threads, the endpoint may have been retired since it ended. */
    if (op_has_ended(op) && (status = op->status) != WEFT_OK)
        explain(op, worker->threads || op->callback ? NULL : op_of(op)->endpoint);
    bool ends_now = worker->closing && !worker->in_round;
    worker_unblock(worker);
    return ends_now ? op->status : status;
}

weft_status weft_wait(weft_worker *worker, weft_op *op, int timeout_ms)
{
    weft_status status;
    if (!begin_wait(worker, op, &status))
        return status;
    status = worker_block(worker, op_has_ended, op, timeout_ms);
    if (status == WEFT_ERR_TIMEOUT) {
        op_expire(op_of(op));
        status = worker_block(worker, op_has_ended, op, WEFT_FOREVER);
    }
    return end_wait(worker, op, status);
}

/* ---- Waiting for news ---- */

struct watch_for {
    weft_worker *worker;
    struct viewer *viewer;
    const weft_op *op; /* or NULL for any news */
};

static uint64_t count_wakes(weft_worker *worker)
{
    worker->wakes += worker->loop.woken;
    worker->loop.woken = false;
    return worker->wakes;
}

static bool has_happened(void *context)
{
    const struct watch_for *watch = context;
    return count_wakes(watch->worker) != watch->viewer->wakes ||
           (watch->op ? watch->op->status != WEFT_PENDING
                      : watch->worker->news != watch->viewer->news);
}

/* A thread that has the worker to itself has seen all that happened before its call. */
static struct viewer *viewer_of(weft_worker *worker, struct viewer *blank)
{
    if (worker->threads)
        return threads_viewer(worker->threads, blank);
    worker->viewer.news = worker->news;
    return &worker->viewer;
}

static void catch_up(weft_worker *worker, struct viewer *viewer)
{
    viewer->news = worker->news;
    viewer->wakes = count_wakes(worker);
}

weft_status weft_await(weft_worker *worker, weft_op *op, int timeout_ms)
{
    weft_status status;
    if (!begin_wait(worker, op, &status))
        return status;
    struct viewer blank;
    struct watch_for watch = {worker, viewer_of(worker, &blank), op};
    struct waiter waiter = {.done = has_happened, .context = &watch, .interruptible = true};
    status = block(worker, &waiter, timeout_ms);
    /* A wake that comes with the end of the operation is left for the next sleep. */
    if (!op_has_ended(op) && (status == WEFT_OK || status == WEFT_ERR_TIMEOUT)) {
        watch.viewer->wakes = count_wakes(worker);
        status = WEFT_PENDING;
    }
    return end_wait(worker, op, status);
}

weft_status weft_worker_wait(weft_worker *worker, int timeout_ms)
{
    if (!worker)
        return api_null("the worker");
    worker_enter(worker);
    struct viewer blank;
    struct watch_for watch = {worker, viewer_of(worker, &blank), NULL};
    weft_status status = worker_block(worker, has_happened, &watch, timeout_ms);
    if (worker->closing && worker->threads)
        status = api_error(WEFT_ERR_CANCELED, "the worker was closed");
    catch_up(worker, watch.viewer);
    if (status == WEFT_ERR_TIMEOUT)
        endpoint_explain(NULL, status);
    worker_unblock(worker);
    return status;
}

int weft_worker_fd(weft_worker *worker)
{
    if (!worker)
        return -1;
    return worker->threads ? worker->threads->program_fd : worker->loop.epoll_fd;
}

weft_status weft_worker_arm(weft_worker *worker)
{
    if (!worker)
        return api_null("the worker");
    worker_enter(worker);
    struct threads *threads = worker->threads;
    struct viewer blank;
    struct watch_for watch = {worker, viewer_of(worker, &blank), NULL};
    bool idle = !worker->in_round && (!threads || threads_disarm(threads, watch.viewer)) &&
                !has_happened(&watch) && watch.viewer != &blank &&
                ((threads && threads->has_thread) || worker_arm(worker));
    catch_up(worker, watch.viewer);
    if (threads && idle)
        threads_arm(threads, watch.viewer);
    else
        worker_leave(worker);
    return idle ? WEFT_OK : WEFT_ERR_AGAIN;
}

void weft_worker_wake(weft_worker *worker)
{
    if (worker)
        loop_wake(&worker->loop);
}
