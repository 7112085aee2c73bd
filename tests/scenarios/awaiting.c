/* The wait that leaves its operation open, and the cancel that spares one that has begun. */
#include "support/company.h"
#include "support/traffic.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

TEST(an_await_that_times_out_leaves_the_operation_open, .sides = 1)
{
    struct side *sender = companion_connected(side, NULL);
    struct transfer send, receive;
    size_t size = large_size(side);
    start_recv(&receive, side, NULL, 1, size);
    CHECK_STATUS(weft_await(side->worker, &receive.op, 0), WEFT_PENDING);
    double start = now_ms();
    CHECK_STATUS(weft_await(side->worker, &receive.op, 20), WEFT_PENDING);
    CHECK(now_ms() - start >= 20);
    start_send(&send, sender->peer, 1, size);
    while (weft_await(side->worker, &receive.op, 0) == WEFT_PENDING)
        weft_await(sender->worker, &send.op, 1);
    CHECK_OK(weft_await(side->worker, &receive.op, WEFT_FOREVER));
    CHECK_OK(settle(side, &receive));
    CHECK_OK(settle(side, &send));

    weft_op timed = {.timeout_ms = 5};
    weft_recv(side->worker, NULL, 1, WEFT_TAG_EXACT, NULL, 0, &timed);
    CHECK_STATUS(weft_await(side->worker, &timed, WEFT_FOREVER), WEFT_ERR_TIMEOUT);
}

/* A thread that disturbs the one that started it, until it is told to stop. */
struct pest {
    pthread_t thread, victim;
    weft_worker *worker; /* to wake; without it, it signals */
    atomic_bool stop;
};

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    (void)number;
    signals++;
}

static void catch_signals(int flags)
{
    struct sigaction action = {.sa_handler = count_signal, .sa_flags = flags};
    CHECK(sigaction(SIGUSR2, &action, NULL) == 0);
    signals = 0;
}

static void *pester(void *argument)
{
    struct pest *pest = argument;
    for (sleep_for(10); !pest->stop; sleep_for(10)) {
        if (pest->worker)
            weft_worker_wake(pest->worker);
        else
            pthread_kill(pest->victim, SIGUSR2);
    }
    return NULL;
}

static void await_beside_a_pest(struct side *side, bool wakes)
{
    struct pest pest = {.victim = pthread_self(), .worker = wakes ? side->worker : NULL};
    weft_op op = {0};
    weft_recv(side->worker, NULL, 1, WEFT_TAG_EXACT, NULL, 0, &op);
    CHECK(pthread_create(&pest.thread, NULL, pester, &pest) == 0);
    CHECK_STATUS(weft_await(side->worker, &op, WEFT_FOREVER), WEFT_PENDING);
    CHECK(wakes || signals);

    double start = now_ms();
    CHECK_STATUS(weft_wait(side->worker, &op, 40), WEFT_ERR_TIMEOUT);
    CHECK(now_ms() - start >= 40);
    pest.stop = true;
    pthread_join(pest.thread, NULL);
}

static void await_beside_every_pest(struct side *side)
{
    catch_signals(0);
    await_beside_a_pest(side, false);
    catch_signals(SA_RESTART);
    await_beside_a_pest(side, false);
    await_beside_a_pest(side, true);
}

TEST(a_signal_or_a_wake_ends_an_await_but_not_a_wait, .sides = 1, .unconnected = true,
     .seconds = 10)
{
    await_beside_every_pest(side);
}

TEST(a_signal_or_a_wake_ends_an_await_beside_a_progress_thread, .sides = 1, .unconnected = true,
     .seconds = 10, .options.progress_thread = true)
{
    await_beside_every_pest(side);
}

struct first_waiter {
    weft_worker *worker;
    weft_op op;
};

static void *wait_first(void *argument)
{
    struct first_waiter *waiter = argument;
    CHECK_STATUS(weft_wait(waiter->worker, &waiter->op, WEFT_FOREVER), WEFT_ERR_CANCELED);
    return NULL;
}

TEST(a_signal_or_a_wake_ends_the_await_of_a_second_waiter, .sides = 1, .unconnected = true,
     .seconds = 10, .options.thread_safe = true)
{
    struct first_waiter first = {.worker = side->worker};
    pthread_t thread;
    weft_timer(side->worker, 3600000, &first.op);
    CHECK(pthread_create(&thread, NULL, wait_first, &first) == 0);
    sleep_for(20);
    await_beside_every_pest(side);
    CHECK(weft_cancel(side->worker, &first.op));
    pthread_join(thread, NULL);
}

TEST(one_wake_ends_the_next_await_and_no_other, .sides = 1, .unconnected = true, .seconds = 10)
{
    weft_op op = {0};
    weft_timer(side->worker, 3600000, &op);
    weft_worker_wake(side->worker);
    CHECK_STATUS(weft_await(side->worker, &op, WEFT_FOREVER), WEFT_PENDING);
    double start = now_ms();
    CHECK_STATUS(weft_await(side->worker, &op, 20), WEFT_PENDING);
    CHECK(now_ms() - start >= 20);
    CHECK_STATUS(weft_wait(side->worker, &op, 0), WEFT_ERR_TIMEOUT);
}

/* A timer that starts itself again, so that the worker never sleeps. */
struct treadmill {
    weft_op op;
    weft_worker *worker;
    unsigned turns;
    double due; /* when to disturb the wait, or 0 once that is done */
    bool wakes;
};

static void tread(weft_op *op)
{
    struct treadmill *mill = op->context;
    if (op->status != WEFT_OK)
        return;
    if (++mill->turns == 100)
        mill->due = now_ms() + 2;
    if (mill->turns > 200 && mill->due && now_ms() > mill->due) {
        mill->due = 0;
        if (mill->wakes)
            weft_worker_wake(mill->worker);
        else
            raise(SIGUSR2);
    }
    CHECK_STATUS(weft_timer(mill->worker, 0, op), WEFT_PENDING);
}

TEST(one_signal_or_wake_ends_an_await_that_never_sleeps, .sides = 1, .unconnected = true,
     .seconds = 10)
{
    catch_signals(0);
    for (int wakes = 0; wakes < 2; wakes++) {
        struct treadmill mill = {{tread, .context = &mill}, side->worker, .wakes = wakes};
        weft_op op = {0};
        weft_timer(side->worker, 3600000, &op);
        weft_timer(side->worker, 0, &mill.op);
        CHECK_STATUS(weft_await(side->worker, &op, WEFT_FOREVER), WEFT_PENDING);
        CHECK(mill.turns > 200 && !mill.due);
        CHECK_EQUAL(signals, 1);
        mill.op.callback = NULL;
        weft_wait(side->worker, &mill.op, WEFT_FOREVER);
        weft_wait(side->worker, &op, 0);
    }
}

TEST(what_has_not_started_can_be_canceled_without_a_trace, .sides = 1, .needs = PROCESSES)
{
    struct side *sender = companion_open(side, NULL);
    struct window window = window_open(side, REGISTERED, 8, WEFT_ACCESS_ALL, NULL);
    struct transfer unstarted[5];
    start_send(&unstarted[0], sender->peer, 1, 8);
    start_send(&unstarted[1], sender->peer, 1, large_size(side));
    start_put(&unstarted[2], sender->peer, window.key, 0, 8, 1);
    start_recv(&unstarted[3], sender, sender->peer, 1, 8);
    unstarted[4].started = weft_timer(sender->worker, 3600000, track(&unstarted[4]));
    for (size_t i = 0; i < COUNT_OF(unstarted); i++)
        CHECK(weft_cancel_unstarted(sender->worker, &unstarted[i].op));
    for (size_t i = 0; i < COUNT_OF(unstarted); i++) {
        CHECK_STATUS(settle(side, &unstarted[i]), WEFT_ERR_CANCELED);
        CHECK(!weft_cancel_unstarted(sender->worker, &unstarted[i].op));
    }
    CHECK_OK(send_message(side, sender->peer, 1, 9));
    CHECK_OK(flush_endpoint(side, sender->peer));
    CHECK_OK(recv_message(side, NULL, 1, 9));
    CHECK_ALL(window.bytes, window.length, BLANK);
    window_close(&window);
}

TEST(what_has_started_is_spared_by_a_cancel_of_the_unstarted, .sides = 1, .needs = PROCESSES)
{
    struct side *sender = companion_connected(side, NULL);
    size_t size = large_size(side);
    struct window window = window_open(side, REGISTERED, 8, WEFT_ACCESS_ALL, NULL);
    struct transfer send, receive, get;
    start_send(&send, sender->peer, 1, size);
    await_message(side, 1);
    CHECK(!weft_cancel_unstarted(sender->worker, &send.op));
    CHECK_OK(put_bytes(side, sender->peer, window.key, 0, 8, 1));
    start_recv(&receive, side, NULL, 1, size);
    CHECK(!weft_cancel_unstarted(side->worker, &receive.op));
    start_get(&get, sender->peer, window.key, 0, 8, 1);
    turn(sender);
    CHECK(!weft_cancel_unstarted(sender->worker, &get.op));
    CHECK_OK(settle(side, &receive));
    CHECK_OK(settle(side, &send));
    CHECK_OK(settle(side, &get));
    window_close(&window);
}
