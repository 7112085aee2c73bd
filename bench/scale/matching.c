/* Work among many open operations, on one that is picked at random. The time of a match is that of
 * a whole message from a worker to itself: posted, sent and matched. An operation that is canceled
 * or withdrawn is started again within the time. */
#include "scale.h"

#include <stdio.h>
#include <stdlib.h>

enum { MATCHES = 200000, CLOSES = 500, IGNORED_BITS = 8 };

struct queue {
    weft_worker *worker, *other;
    weft_endpoint *self;
    uint64_t mask;
    unsigned count;
    weft_op *ops;
};

static struct queue open_queue(unsigned count, bool masked)
{
    require(count > 0, "the count must be 1 or more");
    struct queue queue = {.worker = open_worker(NULL),
                          .count = count,
                          .mask = masked ? WEFT_TAG_EXACT << IGNORED_BITS : WEFT_TAG_EXACT,
                          .ops = allocate(count, sizeof(weft_op))};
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
    check(weft_wait(queue->worker, &queue->ops[entry], PATIENCE_MS));
    post(queue, entry, &queue->ops[entry]);
}

static void match_unexpected(const struct queue *queue, unsigned entry)
{
    post(queue, entry, queue->ops);
    check(weft_wait(queue->worker, queue->ops, PATIENCE_MS));
    deliver(queue, entry);
}

static void time_steps(const struct queue *queue, unsigned steps,
                       void (*step)(const struct queue *, unsigned))
{
    uint64_t random = 1;
    double start = 0;
    for (unsigned i = 0; i < 2 * steps; i++) {
        if (i == steps)
            start = now_ns();
        random = random * 6364136223846793005U + 1442695040888963407U;
        step(queue, (unsigned)((random >> 32) * queue->count >> 32));
    }
    printf("%.1f\n", (now_ns() - start) / steps);
    weft_worker_close(queue->worker);
    free(queue->ops);
}

static struct queue open_posted(unsigned count, bool masked)
{
    struct queue queue = open_queue(count, masked);
    for (unsigned entry = 0; entry < count; entry++)
        post(&queue, entry, &queue.ops[entry]);
    return queue;
}

static void measure_posted(unsigned count, bool masked)
{
    struct queue queue = open_posted(count, masked);
    time_steps(&queue, MATCHES, match_posted);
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
    time_steps(&queue, MATCHES, match_unexpected);
}

static void cancel(const struct queue *queue, unsigned entry)
{
    weft_cancel(queue->worker, &queue->ops[entry]);
    require(weft_wait(queue->worker, &queue->ops[entry], PATIENCE_MS) == WEFT_ERR_CANCELED,
            "an operation was not canceled");
}

static void cancel_receive(const struct queue *queue, unsigned entry)
{
    cancel(queue, entry);
    post(queue, entry, &queue->ops[entry]);
}

void measure_cancel(unsigned count)
{
    struct queue queue = open_posted(count, false);
    time_steps(&queue, MATCHES, cancel_receive);
}

static void offer(const struct queue *queue, unsigned entry)
{
    static char payload[1 << 20];
    check(weft_send(queue->self, entry, payload, sizeof payload, &queue->ops[entry]));
    weft_progress(queue->worker);
}

static void withdraw_send(const struct queue *queue, unsigned entry)
{
    cancel(queue, entry);
    offer(queue, entry);
}

void measure_withdraw(unsigned count)
{
    struct queue queue = open_queue(count, false);
    for (unsigned entry = 0; entry < count; entry++)
        offer(&queue, entry);
    time_steps(&queue, MATCHES, withdraw_send);
}

static void finish_with(weft_worker *worker, weft_worker *other, weft_op *op)
{
    while (op->status == WEFT_PENDING)
        weft_progress(worker), weft_progress(other);
    check(op->status);
}

static void connect_and_close(const struct queue *queue, unsigned entry)
{
    weft_address address;
    weft_endpoint *peer;
    weft_op op = {0}, receive = {0};
    check(weft_worker_address(queue->other, &address));
    check(weft_connect(queue->worker, &address, &peer));
    check(weft_recv(queue->worker, peer, entry, WEFT_TAG_EXACT, NULL, 0, &receive));
    weft_flush(peer, &op);
    finish_with(queue->worker, queue->other, &op);
    weft_endpoint_close(peer, &op);
    finish_with(queue->worker, queue->other, &op);
    require(receive.status != WEFT_PENDING, "a receive outlasted its endpoint");
}

void measure_close(unsigned count)
{
    struct queue queue = open_posted(count, false);
    queue.other = open_worker(NULL);
    time_steps(&queue, CLOSES, connect_and_close);
    weft_worker_close(queue.other);
}
