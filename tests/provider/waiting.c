/* Blocking reads, wait descriptors and threads. Only the main thread may use cmocka's checks. */
#include "fixture.h"

#include <poll.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

static int64_t cpu_ms(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (int64_t)used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

static pthread_t start(void *(*run)(void *), intptr_t argument)
{
    pthread_t thread;
    OK(pthread_create(&thread, NULL, run, (void *)argument));
    return thread;
}

static intptr_t join(pthread_t thread)
{
    void *result;
    OK(pthread_join(thread, &result));
    return (intptr_t)result;
}

/* Returns what the read did, unless it got there only by its timeout. */
static void *read_blocking(void *unused __attribute__((unused)))
{
    int64_t began = now_ms();
    ssize_t result = fi_cq_sread(b->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS);
    return (void *)(now_ms() - began < PATIENCE_MS ? result : -FI_ETIMEDOUT);
}

static void *wait_for_count(void *threshold)
{
    int64_t began = now_ms();
    intptr_t result = fi_cntr_wait(b->received, (uintptr_t)threshold, PATIENCE_MS);
    return (void *)(now_ms() - began < PATIENCE_MS ? result : -FI_ETIMEDOUT);
}

/* With progress on the sender alone. */
static void send_one(void)
{
    OK(fi_tsend(a->ep, NULL, 0, NULL, 0, 1, NULL));
    assert_int_equal(fi_cq_sread(a->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, PATIENCE_MS), 1);
}

TEST(a_blocking_read_sleeps_out_its_timeout)
{
    pair((struct setup){0});
    int64_t began = now_ms(), used = cpu_ms();
    assert_int_equal(fi_cq_sread(b->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 200), -FI_EAGAIN);
    assert_true(now_ms() - began >= 200);
    assert_true(cpu_ms() - used < 100);
}

TEST(a_message_or_a_signal_ends_a_blocking_read)
{
    pair((struct setup){0});
    OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 1, 0, NULL));
    pthread_t reader = start(read_blocking, 0);
    usleep(20000);
    send_one();
    assert_int_equal(join(reader), 1);

    reader = start(read_blocking, 0);
    usleep(20000);
    OK(fi_cq_signal(b->cq));
    assert_int_equal(join(reader), -FI_EAGAIN);
}

TEST(the_wait_descriptor_is_readable_only_when_there_is_work)
{
    pair((struct setup){0});
    struct fid *queue = &b->cq->fid;
    struct pollfd readable = {.events = POLLIN};
    OK(fi_control(queue, FI_GETWAIT, &readable.fd));
    for (int round = 0; round < 3; round++) {
        OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 1, 0, NULL));
        int64_t deadline = now_ms() + PATIENCE_MS;
        while (fi_trywait(b->fabric, &queue, 1) != 0 || poll(&readable, 1, 10) != 0)
            assert_true(now_ms() < deadline);
        send_one();
        assert_int_equal(poll(&readable, 1, PATIENCE_MS), 1);
        expect_count(b->received, (uint64_t)round + 1);
        assert_int_equal(fi_trywait(b->fabric, &queue, 1), -FI_EAGAIN);
        expect_success(b, NULL);
    }
}

/* Posting the receive disarms the worker under the sleeper. */
TEST(a_sleeper_is_woken_for_a_receive_that_another_thread_posted)
{
    pair((struct setup){.threading = FI_THREAD_SAFE});
    for (int message_first = 0; message_first < 2; message_first++) {
        pthread_t reader = start(read_blocking, 0);
        if (message_first)
            send_one();
        usleep(20000);
        OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 1, 0, NULL));
        if (!message_first)
            send_one();
        assert_int_equal(join(reader), 1);
    }
}

TEST(each_waiter_on_a_counter_wakes_at_its_own_threshold)
{
    pair((struct setup){.threading = FI_THREAD_SAFE});
    pthread_t waiters[4];
    for (int i = 0; i < 4; i++) {
        waiters[i] = start(wait_for_count, i + 1);
        OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 1, 0, NULL));
    }
    for (int i = 0; i < 4; i++) {
        usleep(10000);
        if (i % 2)
            OK(fi_cntr_add(b->received, 1));
        else
            send_one();
        OK(join(waiters[i]));
    }
}

enum { THREADS = 4, ROUNDS = 500 };

/* Sends from a to b under its own tag. Any thread may read any completion, so it checks by count.
 */
static void *exchange(void *argument)
{
    uint64_t tag = (uintptr_t)argument;
    char *inbox = scratch() + tag * ROUNDS;
    for (int i = 0; i < ROUNDS; i++) {
        struct fi_cq_tagged_entry entry;
        if (fi_trecv(b->ep, inbox + i, 1, NULL, 0, tag, 0, NULL) ||
            fi_tsend(a->ep, pattern() + tag * ROUNDS + i, 1, NULL, 0, tag, NULL) ||
            fi_cq_sread(a->cq, &entry, 1, NULL, PATIENCE_MS) != 1 ||
            read_blocking(NULL) != (void *)1)
            return (void *)1;
    }
    return NULL;
}

TEST(threads_share_endpoints_and_queues)
{
    pair((struct setup){.threading = FI_THREAD_SAFE});
    pthread_t threads[THREADS];
    intptr_t failures = 0;
    for (int i = 0; i < THREADS; i++)
        threads[i] = start(exchange, i);
    for (int i = 0; i < THREADS; i++)
        failures += join(threads[i]);
    OK(failures);
    assert_memory_equal(scratch(), pattern(), THREADS * ROUNDS);
}
