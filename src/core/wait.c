#include "core/wait.h"

#include "core/endpoint.h"
#include "core/threads.h"

#include <poll.h>

static void sleep_until(weft_worker *worker, uint64_t now, uint64_t deadline)
{
    struct pollfd descriptor = {.fd = worker->loop.epoll_fd, .events = POLLIN};
    struct timespec left = timespec_of(deadline - now);
    struct threads *threads = worker->threads;
    if (threads)
        threads_leave_armed(threads);
    ppoll(&descriptor, 1, deadline == NEVER ? NULL : &left, NULL);
    if (threads) {
        threads_enter(threads);
        threads->armed = false;
    }
}

static weft_status lead(weft_worker *worker, bool (*done)(void *context), void *context,
                        uint64_t deadline)
{
    uint64_t idle_since = 0;
    for (unsigned round = 1;; round++) {
        bool worked = worker_round(worker) != 0;
        if (worker->threads && !worker->closing)
            threads_give_way(worker->threads, worked);
        if (done(context))
            return WEFT_OK;
        if (worker->closing)
            return WEFT_ERR_CANCELED;
        if (worked)
            idle_since = 0;
        if (deadline && !spinner_is_due(&worker->spinner, round))
            continue;

        uint64_t now = clock_now();
        if (now >= deadline)
            return WEFT_ERR_TIMEOUT;
        if (!idle_since)
            idle_since = now;
        enum spin_step step = spinner_next(&worker->spinner, idle_since, now);
        if (step == SPIN_ON)
            continue;
        if (step == SPIN_YIELD)
            spinner_give_way(&worker->spinner, false);
        else if (worker_arm(worker))
            sleep_until(worker, now, deadline);
        if (done(context))
            return WEFT_OK;
        if (worker->closing)
            return WEFT_ERR_CANCELED;
    }
}

weft_status worker_block(weft_worker *worker, bool (*done)(void *context), void *context,
                         int timeout_ms)
{
    if (done(context))
        return WEFT_OK;
    if (worker->in_round)
        return api_error(WEFT_ERR_INVALID, "a callback must not block");
    uint64_t deadline = timeout_ms < 0    ? NEVER
                        : timeout_ms == 0 ? 0
                                          : clock_now() + (uint64_t)timeout_ms * MILLISECOND;
    struct threads *threads = worker->threads;
    if (!threads)
        return lead(worker, done, context, deadline);

    while (threads->led) {
        if (clock_now() >= deadline)
            return WEFT_ERR_TIMEOUT;
        threads_follow(threads, deadline);
        if (done(context))
            return WEFT_OK;
        if (worker->closing)
            return WEFT_ERR_CANCELED;
    }
    threads->led = true;
    weft_status status = lead(worker, done, context, deadline);
    threads->led = false;
    return status;
}

void worker_unblock(weft_worker *worker)
{
    /* `in_round` is also set while someone else destroys it. */
    if (worker->closing && !worker->in_round)
        worker_destroy(worker);
    else
        worker_leave(worker);
}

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

static void explain(weft_op *op, const weft_endpoint *endpoint)
{
    op_of(op)->result = WEFT_OK;
    endpoint_explain(endpoint, op->status);
}

weft_status weft_wait(weft_worker *worker, weft_op *op, int timeout_ms)
{
    if (!worker || !op)
        return api_null(worker ? "the operation" : "the worker");
    worker_enter(worker);
    if (op_has_ended(op)) {
        if (is_unexplained(op))
            explain(op, NULL); /* its endpoint may have been freed since */
        worker_leave(worker);
        return op->status;
    }
    weft_status status = op_of(op)->worker == worker
                             ? worker_block(worker, op_has_ended, op, timeout_ms)
                             : api_error(WEFT_ERR_INVALID, "the operation is another worker's");
    if (status == WEFT_ERR_TIMEOUT) {
        op_abort(op_of(op), WEFT_ERR_TIMEOUT);
        status = worker_block(worker, op_has_ended, op, WEFT_FOREVER);
    }
    if (status == WEFT_OK) {
        status = op->status;
        /* After a callback, or with threads, the endpoint may have been freed since it ended. */
        if (status != WEFT_OK)
            explain(op, worker->threads || op->callback ? NULL : op_of(op)->endpoint);
    }
    worker_unblock(worker);
    return status;
}

struct news {
    const weft_worker *worker;
    uint64_t busy_rounds;
};

static bool has_news(void *context)
{
    const struct news *news = context;
    return news->worker->busy_rounds != news->busy_rounds || news->worker->loop.woken;
}

weft_status weft_worker_wait(weft_worker *worker, int timeout_ms)
{
    if (!worker)
        return api_null("the worker");
    worker_enter(worker);
    /* What another thread did since the last call is news too, or the caller could miss it. */
    struct threads *threads = worker->threads;
    struct news news = {worker, threads ? threads->seen_rounds : worker->busy_rounds};
    weft_status status = worker_block(worker, has_news, &news, timeout_ms);
    worker->loop.woken = false;
    if (threads)
        threads->seen_rounds = worker->busy_rounds;
    if (status == WEFT_ERR_TIMEOUT)
        endpoint_explain(NULL, status);
    worker_unblock(worker);
    return status;
}

int weft_worker_fd(weft_worker *worker)
{
    return worker ? worker->loop.epoll_fd : -1;
}

weft_status weft_worker_arm(weft_worker *worker)
{
    if (!worker)
        return api_null("the worker");
    worker_enter(worker);
    /* A wake-up that an earlier round swallowed must still end this sleep. */
    bool armed = !worker->in_round && !worker->loop.woken && worker_arm(worker);
    worker->loop.woken = false;
    if (armed && worker->threads)
        threads_leave_armed(worker->threads);
    else
        worker_leave(worker);
    return armed ? WEFT_OK : WEFT_ERR_AGAIN;
}

void weft_worker_wake(weft_worker *worker)
{
    if (worker)
        loop_wake(&worker->loop);
}
