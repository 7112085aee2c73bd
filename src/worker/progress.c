/* The program's calls that make progress without blocking, and that hold the worker's lock. */
#include "worker/round.h"
#include "worker/teardown.h"

static unsigned leave(weft_worker *worker, unsigned work)
{
    worker_unblock(worker);
    return work;
}

static __attribute__((noinline)) unsigned progress_in_full(weft_worker *worker)
{
    return leave(worker, round_in_full(worker));
}

static __attribute__((noinline)) unsigned progress_rings(weft_worker *worker,
                                                         struct ring_link *ring, unsigned work)
{
    return leave(worker, round_of_rings(worker, ring, work));
}

static __attribute__((noinline)) unsigned progress_any(weft_worker *worker)
{
    if (!worker)
        return 0;
    worker_enter(worker);
    return leave(worker, worker->in_round ? 0 : worker_round(worker));
}

unsigned weft_progress(weft_worker *worker)
{
    if (unlikely(!worker || worker->lock || worker->in_round))
        return progress_any(worker);
    return round_quickly(worker, progress_in_full, progress_rings);
}

size_t weft_poll(weft_worker *worker, weft_op **ops, size_t capacity)
{
    if (!worker || !ops)
        return 0;
    worker_enter(worker);
    if ((list_empty(&worker->polled) || polled_marker(worker)) && !worker->in_round)
        worker_round(worker);
    size_t count = 0;
    while (count < capacity && !list_empty(&worker->polled) && !polled_marker(worker))
        ops[count++] = op_collect(op_at(worker->polled.next));
    worker_unblock(worker);
    return count;
}

void weft_worker_lock(weft_worker *worker)
{
    if (worker)
        worker_enter(worker);
}

void weft_worker_unlock(weft_worker *worker)
{
    if (worker)
        worker_leave(worker);
}
