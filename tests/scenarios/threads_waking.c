/* No thread sleeps through its work, however the others drive the worker. No sleep here has a time
 * limit, so a lost wake-up is a hang. */
#include "support/traffic.h"

#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <unistd.h>

/* The last one needs a progress thread. */
enum bed { IN_WAIT, IN_AWAIT, IN_WORKER_WAIT, ON_DESCRIPTOR, ON_SEMAPHORE, BEDS };

/* What the main thread does while two others sleep. */
enum meddling { LOOKS_ON, PROGRESSES_ONCE, POLLS, WAITS, ARMS, CANCELS, MEDDLINGS };

enum { SLEEPERS = 2, TAG_MAIN = SLEEPERS, TAG_REQUEST };

struct sleeper {
    struct side side; /* a copy, for random numbers of its own */
    uint64_t tag;
    pthread_t thread;
    weft_op op;
    enum bed bed;
    atomic_bool done;
    sem_t ready, ended;
};

/* Nothing, or long enough for the other threads to get ahead. */
static void dawdle(struct side *side)
{
    if (random_below(side, 3))
        usleep(random_below(side, 1200));
}

static void mark_done(weft_op *op)
{
    struct sleeper *sleeper = op->context;
    sleeper->done = true;
    sem_post(&sleeper->ended);
}

static void post_receive(struct sleeper *sleeper)
{
    sleeper->op = (weft_op){mark_done, .context = sleeper};
    CHECK_STATUS(
        weft_recv(sleeper->side.worker, NULL, sleeper->tag, WEFT_TAG_EXACT, NULL, 0, &sleeper->op),
        WEFT_PENDING);
}

static void poll_descriptor(struct side *side)
{
    struct pollfd watched = {.fd = weft_worker_fd(side->worker), .events = POLLIN};
    if (weft_worker_arm(side->worker) != WEFT_OK)
        return;
    dawdle(side);
    CHECK(poll(&watched, 1, -1) == 1);
}

static void sleep_once(struct sleeper *sleeper)
{
    weft_worker *worker = sleeper->side.worker;
    switch (sleeper->bed) {
    case IN_WAIT:
        CHECK(weft_wait(worker, &sleeper->op, WEFT_FOREVER) != WEFT_PENDING);
        break;
    case IN_AWAIT:
        weft_await(worker, &sleeper->op, WEFT_FOREVER);
        break;
    case IN_WORKER_WAIT:
        CHECK_OK(weft_worker_wait(worker, WEFT_FOREVER));
        break;
    case ON_DESCRIPTOR:
        poll_descriptor(&sleeper->side);
        weft_progress(worker);
        break;
    default:
        sem_wait(&sleeper->ended);
    }
}

static void *sleep_until_done(void *argument)
{
    struct sleeper *sleeper = argument;
    post_receive(sleeper);
    sem_post(&sleeper->ready);
    while (!sleeper->done) {
        dawdle(&sleeper->side);
        sleep_once(sleeper);
    }
    return NULL;
}

static void sleeper_init(struct sleeper *sleeper, struct side *side, enum bed bed, uint64_t tag)
{
    *sleeper = (struct sleeper){.side = *side, .bed = bed, .tag = tag};
    sleeper->side.random = random_below(side, UINT64_MAX);
    sem_init(&sleeper->ready, 0, 0);
    sem_init(&sleeper->ended, 0, 0);
}

static void sleeper_start(struct sleeper *sleeper, void *(*run)(void *))
{
    CHECK(pthread_create(&sleeper->thread, NULL, run, sleeper) == 0);
    sem_wait(&sleeper->ready);
}

/* Rank 1 answers each request with a message for every thread, in any order. */
static void answer_requests(struct side *side)
{
    for (;;) {
        weft_op op = {0};
        weft_recv(side->worker, NULL, 0, 0, NULL, 0, &op);
        CHECK_OK(finish(side, &op));
        if (op.received.tag != TAG_REQUEST)
            return;
        for (uint64_t i = 0, first = random_below(side, TAG_REQUEST); i < TAG_REQUEST; i++) {
            dawdle(side);
            CHECK_OK(send_message(side, side->peer, (first + i) % TAG_REQUEST, 0));
            weft_progress(side->worker);
        }
    }
}

static void meddle(struct side *side, enum meddling meddling, struct sleeper *own)
{
    if (meddling == PROGRESSES_ONCE)
        weft_progress(side->worker);
    while (meddling == POLLS && !own->done)
        if (!weft_progress(side->worker))
            usleep(20);
    if (meddling == WAITS)
        CHECK_OK(weft_wait(side->worker, &own->op, WEFT_FOREVER));
    if (meddling == ARMS)
        weft_worker_arm(side->worker);
}

static void play_round(struct side *side, const enum bed beds[SLEEPERS], enum meddling meddling)
{
    struct sleeper sleepers[SLEEPERS], own;
    weft_op request = {0};
    note("beds %d and %d, meddling %d", beds[0], beds[1], meddling);
    for (uint64_t i = 0; i < SLEEPERS; i++) {
        sleeper_init(&sleepers[i], side, beds[i], i);
        sleeper_start(&sleepers[i], sleep_until_done);
    }
    sleeper_init(&own, side, IN_WAIT, TAG_MAIN);
    post_receive(&own);
    dawdle(side);
    if (meddling == CANCELS) {
        CHECK(weft_cancel(side->worker, &own.op));
        for (size_t i = 0; i < SLEEPERS; i++)
            CHECK(weft_cancel(side->worker, &sleepers[i].op));
    } else {
        CHECK_STARTED(weft_send(side->peer, TAG_REQUEST, NULL, 0, &request));
    }
    meddle(side, meddling, &own);
    for (size_t i = 0; i < SLEEPERS; i++)
        pthread_join(sleepers[i].thread, NULL);

    weft_status expected = meddling == CANCELS ? WEFT_ERR_CANCELED : WEFT_OK;
    CHECK_STATUS(weft_wait(side->worker, &own.op, WEFT_FOREVER), expected);
    for (size_t i = 0; i < SLEEPERS; i++)
        CHECK_STATUS(weft_wait(side->worker, &sleepers[i].op, WEFT_FOREVER), expected);
    CHECK_OK(weft_wait(side->worker, &request, WEFT_FOREVER));
}

/* Returns true at rank 0, and false at rank 1 once that has been dismissed. */
static bool open_client(struct side *side, bool progress_thread)
{
    weft_worker_options options = {.thread_safe = true, .progress_thread = progress_thread};
    side_open(side, side->rank ? NULL : &options);
    meet_idle(side);
    side->peer = side_connect(side, !side->rank);
    if (side->rank)
        answer_requests(side);
    return side->rank == 0;
}

static void dismiss_server(struct side *side)
{
    weft_op last = {0};
    weft_send(side->peer, 0, NULL, 0, &last);
    CHECK_OK(weft_wait(side->worker, &last, WEFT_FOREVER));
}

/* One sleeper lies in `bed`, and the other in each of those up to it. */
static void sleep_beside_others(struct side *side, enum bed bed, bool progress_thread)
{
    if (!open_client(side, progress_thread))
        return;
    for (size_t round = 0; round < scaled(3); round++)
        for (enum bed other = IN_WAIT; other <= bed; other++)
            for (enum meddling meddling = LOOKS_ON; meddling < MEDDLINGS; meddling++)
                play_round(side, (enum bed[]){bed, other}, meddling);
    dismiss_server(side);
}

TEST(threads_that_wait_for_operations_are_woken, .manual = true, .seconds = 30)
{
    sleep_beside_others(side, IN_AWAIT, false);
}

/* The sleeper is deep in the kernel when the main thread starts to poll, and takes its event. */
static void poll_beside_a_sleeper(struct side *side, enum bed bed)
{
    if (!open_client(side, bed == ON_SEMAPHORE))
        return;
    for (size_t round = 0; round < scaled(60); round++) {
        struct sleeper sleeper, own;
        weft_op request = {0};
        sleeper_init(&sleeper, side, bed, 0);
        sleeper_init(&own, side, IN_WAIT, TAG_MAIN);
        post_receive(&own);
        sleeper_start(&sleeper, sleep_until_done);
        sleep_for(3);
        CHECK_STARTED(weft_send(side->peer, TAG_REQUEST, NULL, 0, &request));
        while (!(round % 2 ? own.done : sleeper.done))
            weft_progress(side->worker);
        pthread_join(sleeper.thread, NULL);
        CHECK_OK(weft_wait(side->worker, &own.op, WEFT_FOREVER));
        CHECK_OK(weft_wait(side->worker, &request, WEFT_FOREVER));
        weft_recv(side->worker, NULL, 1, WEFT_TAG_EXACT, NULL, 0, &request);
        CHECK_OK(weft_wait(side->worker, &request, WEFT_FOREVER));
    }
    dismiss_server(side);
}

TEST(a_thread_in_a_wait_is_woken_though_another_polls, .manual = true, .seconds = 30)
{
    poll_beside_a_sleeper(side, IN_WAIT);
}

TEST(a_progress_thread_goes_on_after_another_has_polled, .manual = true, .seconds = 30)
{
    poll_beside_a_sleeper(side, ON_SEMAPHORE);
}

TEST(threads_that_wait_for_any_work_are_woken, .manual = true, .seconds = 30)
{
    sleep_beside_others(side, IN_WORKER_WAIT, false);
}

TEST(threads_on_the_descriptor_are_woken, .manual = true, .seconds = 30)
{
    sleep_beside_others(side, ON_DESCRIPTOR, false);
}

TEST(threads_that_wait_beside_a_progress_thread_are_woken, .manual = true, .seconds = 30)
{
    sleep_beside_others(side, IN_WORKER_WAIT, true);
}

TEST(threads_on_the_descriptor_beside_a_progress_thread_are_woken, .manual = true, .seconds = 30)
{
    sleep_beside_others(side, ON_DESCRIPTOR, true);
}

TEST(a_progress_thread_is_woken_whoever_else_makes_progress, .manual = true, .seconds = 30)
{
    sleep_beside_others(side, ON_SEMAPHORE, true);
}

static void *sleep_until_woken(void *argument)
{
    struct sleeper *sleeper = argument;
    weft_worker *worker = sleeper->side.worker;
    while (weft_worker_wait(worker, 0) == WEFT_OK)
        continue;
    while (sleeper->bed == ON_DESCRIPTOR && weft_worker_arm(worker) != WEFT_OK)
        weft_progress(worker);
    sem_post(&sleeper->ready);
    dawdle(&sleeper->side);
    sleep_once(sleeper);
    return NULL;
}

static void wake_all_at_once(struct side *side)
{
    for (size_t round = 0; round < scaled(40); round++) {
        struct sleeper sleepers[6];
        for (size_t i = 0; i < COUNT_OF(sleepers); i++) {
            sleeper_init(&sleepers[i], side, IN_AWAIT + (round + i) % 3, i);
            post_receive(&sleepers[i]);
        }
        for (size_t i = 0; i < COUNT_OF(sleepers); i++)
            sleeper_start(&sleepers[i], sleep_until_woken);
        dawdle(side);
        weft_worker_wake(side->worker);
        for (size_t i = 0; i < COUNT_OF(sleepers); i++)
            pthread_join(sleepers[i].thread, NULL);
        for (size_t i = 0; i < COUNT_OF(sleepers); i++)
            CHECK_STATUS(weft_wait(side->worker, &sleepers[i].op, 0), WEFT_ERR_TIMEOUT);
    }
}

TEST(one_wake_ends_the_sleep_of_every_thread, .sides = 1, .unconnected = true, .seconds = 30,
     .options.thread_safe = true)
{
    wake_all_at_once(side);
}

TEST(one_wake_ends_the_sleep_of_every_thread_beside_a_progress_thread, .sides = 1,
     .unconnected = true, .seconds = 30, .options.progress_thread = true)
{
    wake_all_at_once(side);
}
