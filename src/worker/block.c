#include "worker/block.h"

#include "worker/round.h"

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
    struct threads *threads = threads_of(worker);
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
        if (worker->lock && !worker->closing)
            threads_give_way(threads_of(worker), worked);
        if ((status = verdict_of(worker, waiter)) != WEFT_PENDING)
            return status;
        if (worked)
            idle_since = 0;
        if (waiter->deadline && !(signals && worked) &&
            !spinner_is_due(&worker->waits->spinner, round))
            continue;

        uint64_t now = clock_now();
        if (now >= waiter->deadline)
            return WEFT_ERR_TIMEOUT;
        if (!idle_since)
            idle_since = now;
        enum spin_step step = spinner_next(&worker->waits->spinner, idle_since, now);
        waiter->interrupted = signals && handle_signals(signals, now);
        if (step == SPIN_YIELD)
            spinner_give_way(&worker->waits->spinner, false);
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

weft_status waiter_block(weft_worker *worker, struct waiter *waiter, int timeout_ms)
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
    struct threads *threads = threads_of(worker);
    if (!threads)
        return lead_with_signals(worker, waiter);

    threads->lock.blocked++;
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
    threads->lock.blocked--;
    return status;
}

weft_status worker_block(weft_worker *worker, bool (*done)(void *context), void *context,
                         int timeout_ms)
{
    struct waiter waiter;
    waiter.done = done;
    waiter.context = context;
    waiter.interruptible = waiter.interrupted = false;
    return waiter_block(worker, &waiter, timeout_ms);
}
