/* The ways to wait that name no operation, and what ends a wait from outside. */
#include "random/actor.h"

#include <poll.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

enum way { BY_WORKER_WAIT, BY_DESCRIPTOR, BY_POLLING, BY_NO_CALL };

void nap(unsigned microseconds)
{
    nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000L}, NULL);
}

static enum way pick_way(struct actor *actor)
{
    if (one_in(actor, 5))
        return actor->home->kind == PROGRESS_THREAD && one_in(actor, 2) ? BY_NO_CALL : BY_POLLING;
    return one_in(actor, 2) && !left_out("descriptor") ? BY_DESCRIPTOR : BY_WORKER_WAIT;
}

/* Gives other threads time to act between a look and the sleep that relies on it. */
static void dawdle(struct actor *actor)
{
    if (actor->home->kind != PLAIN && one_in(actor, 8))
        nap(pick(actor, 200));
}

static void sleep_on_descriptor(struct actor *actor)
{
    weft_worker *worker = actor->home->worker;
    weft_status status = weft_worker_arm(worker);
    if (status != WEFT_ERR_AGAIN) {
        expect_status("weft_worker_arm()", status, WEFT_OK);
        dawdle(actor);
        poll(&(struct pollfd){.fd = weft_worker_fd(worker), .events = POLLIN}, 1, -1);
    }
    weft_progress(worker);
}

static void wait_once(struct actor *actor, enum way way)
{
    dawdle(actor);
    if (way == BY_WORKER_WAIT)
        EXPECT_OK(weft_worker_wait(actor->home->worker, WEFT_FOREVER));
    else if (way == BY_DESCRIPTOR)
        sleep_on_descriptor(actor);
    else if (way == BY_NO_CALL || !weft_progress(actor->home->worker))
        nap(300);
}

/* Only work on the actor's worker, or a wake, may make `done` true. */
void wait_until(struct actor *actor, const char *what, bool (*done)(void *context), void *context)
{
    static const char *const names[] = {"is in weft_worker_wait()", "sleeps on the descriptor",
                                        "polls", "relies on the progress thread"};
    enum way way = pick_way(actor);
    doing("%s for %s", names[way], what);
    while (!done(context)) {
        wait_once(actor, way);
        jobs_collect(actor);
    }
}

void call_progress(struct actor *actor)
{
    if (!actor->nested && one_in(actor, 4))
        weft_worker_wait(actor->home->worker, (int)pick(actor, 2));
    for (unsigned rounds = pick(actor, 4); rounds; rounds--)
        weft_progress(actor->home->worker);
}

/* The long pause outlasts the patience of a receive whose bytes have stopped. */
void call_pause(struct actor *actor)
{
    nap(one_in(actor, 20) ? 30000 : pick(actor, 1500));
}

/* No thread makes progress on the worker for a while, so its neighbors take their work over. */
void call_freeze(struct actor *actor)
{
    weft_worker_lock(actor->home->worker);
    nap(pick(actor, 3000));
    weft_worker_unlock(actor->home->worker);
}

/* Sleeps in weft_await() for a timer that is never due. */
static void await_in_vain(struct actor *actor)
{
    weft_worker *worker = actor->home->worker;
    weft_op timer = {0};
    expect_status("a timer", weft_timer(worker, 3600000, &timer), WEFT_PENDING);
    expect_status("weft_await()", weft_await(worker, &timer, WEFT_FOREVER), WEFT_PENDING);
    EXPECT(weft_cancel(worker, &timer), "weft_await() has ended its operation");
    expect_status("a canceled timer", weft_wait(worker, &timer, WEFT_FOREVER), WEFT_ERR_CANCELED);
}

void call_wake(struct actor *actor)
{
    weft_worker_wake(actor->home->worker);
    if (one_in(actor, 3) && !left_out("await"))
        await_in_vain(actor);
    else
        wait_once(actor, pick_way(actor));
}

static void ignore_signal(int number)
{
    (void)number;
}

/* The signal repeats, since the first may come before the call. */
void call_interrupt(struct actor *actor)
{
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1};
    event._sigev_un._tid = gettid();
    struct timespec period = {.tv_nsec = 1000000};
    timer_t timer;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    EXPECT(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0, "cannot create a timer");
    timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL);
    await_in_vain(actor);
    timer_delete(timer);
}
