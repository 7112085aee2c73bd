/* The program's calls that make progress without blocking. */
#include "op/op.h"
#include "worker/round.h"
#include "worker/teardown.h"

unsigned weft_progress(weft_worker *worker)
{
    if (unlikely(!worker))
        return 0;
    worker_enter(worker);
    if (unlikely(worker->in_round)) {
        worker_leave(worker);
        return 0;
    }
    unsigned work = worker_round(worker);
    if (unlikely(worker->closing))
        worker_destroy(worker);
    else
        worker_leave(worker);
    return work;
}

size_t weft_poll(weft_worker *worker, weft_op **ops, size_t capacity)
{
    if (!worker || !ops)
        return 0;
    worker_enter(worker);
    if (list_empty(&worker->polled) && !worker->in_round)
        worker_round(worker);
    size_t count = 0;
    while (count < capacity && !list_empty(&worker->polled))
        ops[count++] = op_collect(op_at(worker->polled.next));
    worker_unblock(worker);
    return count;
}
