/* Blocking reads, wait descriptors and threads. Only the main thread may use cmocka's checks. */
#include "fixture.h"

#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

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
    int64_t began = now_ms(), used = cpu_ms(CLOCK_THREAD_CPUTIME_ID);
    assert_int_equal(fi_cq_sread(b->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 200), -FI_EAGAIN);
    assert_true(now_ms() - began >= 200);
    assert_true(cpu_ms(CLOCK_THREAD_CPUTIME_ID) - used < 100);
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

static atomic_int reader_ids[3];

static void *sign_and_read(void *index)
{
    reader_ids[(intptr_t)index] = gettid();
    return read_blocking(NULL);
}

static bool sleeps(int thread)
{
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "r");
    bool found = file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1;
    if (file)
        fclose(file);
    return found && state == 'S';
}

TEST(signaling_a_queue_ends_the_read_of_every_thread)
{
    pair((struct setup){.threading = FI_THREAD_SAFE});
    pthread_t readers[3];
    for (int i = 0; i < 3; i++) {
        readers[i] = start(sign_and_read, i);
        for (int looks = 0; looks < 10; usleep(2000))
            looks = sleeps(reader_ids[i]) ? looks + 1 : 0;
    }
    OK(fi_cq_signal(b->cq));
    for (int i = 0; i < 3; i++)
        assert_int_equal(join(readers[i]), -FI_EAGAIN);
    int64_t began = now_ms();
    assert_int_equal(fi_cq_sread(b->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, 50), -FI_EAGAIN);
    assert_true(now_ms() - began >= 50);
}

static void do_nothing(int number __attribute__((unused)))
{
}

static void *read_event(void *queue)
{
    int64_t began = now_ms();
    ssize_t result = fi_eq_sread(queue, &(uint32_t){0}, scratch(), 64, PATIENCE_MS, 0);
    return (void *)(now_ms() - began < PATIENCE_MS ? result : -FI_ETIMEDOUT);
}

TEST(a_signal_handler_ends_a_blocking_read)
{
    pair((struct setup){0});
    struct fid_eq *events;
    OK(fi_eq_open(b->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_FD}, &events, NULL));
    OK(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_RESTART},
                 NULL));
    for (int i = 0; i < 2; i++) {
        pthread_t reader = start(i ? read_event : read_blocking, (intptr_t)events);
        void *result;
        for (; pthread_tryjoin_np(reader, &result) != 0; usleep(10000))
            pthread_kill(reader, SIGUSR1);
        assert_int_equal((intptr_t)result, -FI_EAGAIN);
    }
    OK(fi_close(&events->fid));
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

static void share_among_threads(struct setup setup)
{
    pair(setup);
    pthread_t threads[THREADS];
    intptr_t failures = 0;
    for (int i = 0; i < THREADS; i++)
        threads[i] = start(exchange, i);
    for (int i = 0; i < THREADS; i++)
        failures += join(threads[i]);
    OK(failures);
    assert_memory_equal(scratch(), pattern(), THREADS * ROUNDS);
}

TEST(threads_share_endpoints_and_queues)
{
    share_among_threads((struct setup){.threading = FI_THREAD_SAFE});
}

TEST(automatic_progress_takes_no_wake_up_from_a_blocking_read)
{
    share_among_threads((struct setup){.threading = FI_THREAD_SAFE, .automatic = true});
}
