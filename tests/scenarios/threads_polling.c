/* Several threads that take operations from one worker with weft_poll(). */
#include "support/traffic.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { THREADS = 3, BATCH = 4 };

struct harvest {
    weft_worker *worker;
    size_t count;
    atomic_size_t collected;
};

static void *collect_all(void *context)
{
    struct harvest *harvest = context;
    while (harvest->collected < harvest->count) {
        weft_op *ops[BATCH];
        size_t count = weft_poll(harvest->worker, ops, BATCH);
        for (size_t i = 0; i < count; i++) {
            CHECK_OK(ops[i]->status);
            CHECK(!ops[i]->context);
            ops[i]->context = harvest;
        }
        atomic_fetch_add(&harvest->collected, count);
        if (!count)
            CHECK_OK(weft_worker_wait(harvest->worker, WEFT_FOREVER));
    }
    weft_worker_wake(harvest->worker);
    return NULL;
}

static void share_the_harvest(struct side *side)
{
    struct harvest harvest = {.worker = side->worker, .count = scaled(2000)};
    if (side->rank) {
        meet(side);
        for (size_t i = 0; i < harvest.count; i++)
            CHECK_OK(send_message(side, side->peer, i, 0));
        return;
    }
    pthread_t threads[THREADS];
    weft_op *ops = allocate(harvest.count, sizeof *ops);
    for (size_t i = 0; i < harvest.count; i++) {
        ops[i].callback = WEFT_POLLED;
        CHECK_STATUS(weft_recv(side->worker, NULL, 0, 0, NULL, 0, &ops[i]), WEFT_PENDING);
    }
    meet(side);
    for (size_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, collect_all, &harvest) == 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < harvest.count; i++)
        CHECK(ops[i].context && ops[i].received.tag == i);
    free(ops);
}

TEST(each_operation_goes_to_one_thread, .needs = PROCESSES, .options.thread_safe = true)
{
    share_the_harvest(side);
}

TEST(a_progress_thread_leaves_operations_to_those_that_poll, .needs = PROCESSES,
     .options.progress_thread = true)
{
    share_the_harvest(side);
}
