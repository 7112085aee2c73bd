/* The program's calls that wait for an operation, or for any news. */
#include "worker/block.h"
#include "worker/round.h"
#include "worker/teardown.h"

/* ---- Waiting for an operation ---- */

static bool op_has_ended(void *context)
{
    weft_op *op = context;
    return op->status != WEFT_PENDING || op_is_polled(op);
}

/* Returns the status of an operation that has ended, and sets the last error. The operation has
 * room only for the start of a long text, so the whole is used if it is still at hand. */
static weft_status conclude(weft_op *op, bool just_ended)
{
    if (op_is_polled(op))
        op_collect(op_of(op));
    if (likely(op->status >= 0))
        return op->status;
    const struct endpoint *endpoint = just_ended ? op_of(op)->endpoint : NULL;
    const char *text = weft_op_error(op);
    const char *whole = endpoint && endpoint->details ? endpoint->details->error : NULL;
    if (!whole)
        whole = last_error()->text;
    bool cut =
        strlen(text) == OP_TEXT_SIZE - 1 && !strncmp(whole, text, OP_TEXT_SIZE - sizeof "...");
    return api_error(op->status, "%s", cut ? whole : text);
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
    if (*status == WEFT_PENDING && op_of(op)->worker == worker) {
        op_of(op)->reported += op_of(op)->reported < UINT8_MAX; /* keeps it from weft_poll() */
        return true;
    }
    if (*status == WEFT_PENDING)
        *status = api_error(WEFT_ERR_INVALID, "the operation is another worker's");
    else
        conclude(op, false);
    worker_leave(worker);
    return false;
}

static weft_status end_wait(weft_worker *worker, weft_op *op, weft_status status)
{
    if (op_has_ended(op))
        status = conclude(op, true);
    else
        op_of(op)->reported -= op_of(op)->reported > 1;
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
    weft_op *op; /* or NULL for any news */
};

static uint64_t count_wakes(weft_worker *worker)
{
    worker->waits->wakes += worker->loop.woken;
    worker->loop.woken = false;
    return worker->waits->wakes;
}

static bool has_happened(void *context)
{
    const struct watch_for *watch = context;
    return count_wakes(watch->worker) != watch->viewer->wakes ||
           (watch->op ? op_has_ended(watch->op)
                      : watch->worker->news != watch->viewer->news ||
                            !list_empty(&watch->worker->polled));
}

/* A thread that has the worker to itself has seen all that happened before its call. */
static struct viewer *viewer_of(weft_worker *worker, struct viewer *blank)
{
    if (worker->lock)
        return threads_viewer(threads_of(worker), blank);
    worker->waits->viewer.news = worker->news;
    return &worker->waits->viewer;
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
    status = waiter_block(worker, &waiter, timeout_ms);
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
    if (worker->closing && worker->lock)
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
    return worker->lock ? threads_of(worker)->program_fd : worker->loop.epoll_fd;
}

weft_status weft_worker_arm(weft_worker *worker)
{
    if (!worker)
        return api_null("the worker");
    worker_enter(worker);
    struct threads *threads = threads_of(worker);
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
