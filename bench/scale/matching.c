/* Matching in long queues. The time is that of a whole message from a worker to itself: posted,
 * sent and matched, with its partner picked at random from the queue. */
#include "scale.h"

#include <stdio.h>
#include <stdlib.h>

enum { MATCHES = 200000, IGNORED_BITS = 8 };

struct queue {
    weft_worker *worker;
    weft_endpoint *self;
    uint64_t mask;
    unsigned count;
    weft_op *receives;
};

static struct queue open_queue(unsigned count, bool masked)
{
    require(count > 0, "the count must be 1 or more");
    struct queue queue = {.worker = open_worker(NULL),
                          .count = count,
                          .mask = masked ? WEFT_TAG_EXACT << IGNORED_BITS : WEFT_TAG_EXACT,
                          .receives = allocate(count, sizeof(weft_op))};
    weft_address address;
    check(weft_worker_address(queue.worker, &address));
    check(weft_connect(queue.worker, &address, &queue.self));
    return queue;
}

static void post(const struct queue *queue, uint64_t entry, weft_op *op)
{
    check(weft_recv(queue->worker, NULL, entry << IGNORED_BITS, queue->mask, NULL, 0, op));
}

static void deliver(const struct queue *queue, uint64_t entry)
{
    weft_status status;
    do {
        status = weft_send(queue->self, entry << IGNORED_BITS, NULL, 0, NULL);
        weft_progress(queue->worker);
    } while (status == WEFT_ERR_AGAIN);
    check(status);
}

static void match_posted(const struct queue *queue, unsigned entry)
{
    deliver(queue, entry);
    check(weft_wait(queue->worker, &queue->receives[entry], PATIENCE_MS));
    post(queue, entry, &queue->receives[entry]);
}

static void match_unexpected(const struct queue *queue, unsigned entry)
{
    post(queue, entry, queue->receives);
    check(weft_wait(queue->worker, queue->receives, PATIENCE_MS));
    deliver(queue, entry);
}

static void time_matches(const struct queue *queue, void (*match)(const struct queue *, unsigned))
{
    uint64_t random = 1;
    double start = 0;
    for (unsigned i = 0; i < 2 * MATCHES; i++) {
        if (i == MATCHES)
            start = now_ns();
        random = random * 6364136223846793005U + 1442695040888963407U;
        match(queue, (unsigned)((random >> 32) * queue->count >> 32));
    }
    printf("%.1f\n", (now_ns() - start) / MATCHES);
    weft_worker_close(queue->worker);
    free(queue->receives);
}

static void measure_posted(unsigned count, bool masked)
{
    struct queue queue = open_queue(count, masked);
    for (unsigned entry = 0; entry < count; entry++)
        post(&queue, entry, &queue.receives[entry]);
    time_matches(&queue, match_posted);
}

void measure_posted_exact(unsigned count)
{
    measure_posted(count, false);
}

void measure_posted_masked(unsigned count)
{
    measure_posted(count, true);
}

void measure_unexpected(unsigned count)
{
    struct queue queue = open_queue(count, true);
    for (unsigned entry = 0; entry < count; entry++)
        deliver(&queue, entry);
    time_matches(&queue, match_unexpected);
}
