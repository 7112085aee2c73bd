#include "worker/round.h"

#include "connect/registry.h"
#include "worker/lifecycle.h"

unsigned worker_settle(weft_worker *worker)
{
    unsigned work = op_run_callbacks(worker);
    while (worker->unsettled) {
        worker->unsettled = false;
        for (struct list *node; (node = list_pop(&worker->connections->retired)); work++) {
            struct link *link = container_of(node, struct link, retired);
            link->ops->disconnect(link);
        }
        for (struct list *node; (node = list_pop(&worker->connections->failed)); work++)
            connection_reap(container_of(node, struct connection, failed_node));
        work += op_run_callbacks(worker);
    }
    return work;
}

static unsigned end_round(weft_worker *worker, unsigned work)
{
    if (unlikely(worker->unsettled || !list_empty(&worker->ended)))
        work += worker_settle(worker);
    worker->in_round = false;
    return work;
}

unsigned round_in_full(weft_worker *worker)
{
    unsigned work = 0;
    worker->in_round = true;
    if (unlikely(!list_empty(&worker->connections->unused))) {
        work = op_run_callbacks(worker); /* they may name those endpoints */
        registry_retire_unused(worker);
    }
    if (unlikely(!list_empty(&worker->polled)))
        work += report_failures_due(worker);
    work += loop_run(&worker->loop);
    if (!worker->listed_rings || polled_marker(worker) || !list_empty(&worker->connections->unused))
        loop_interrupt(&worker->loop);
    /* The poller of these rings may have rested, and many rounds in a row can be full ones. */
    for (struct ring_link *ring = worker->listed_rings; ring && !work; ring = ring->next)
        if (ring_peek(&ring->reader))
            return round_of_rings(worker, ring, 0);
    return end_round(worker, work);
}

/* So many count as one more round, for those who wait their turn. */
enum { ROUND_BYTES = 4 * RING_LINE };

/* Once the posted receives are used up, a further message is better left in the ring for now. */
static unsigned serve_ring(weft_worker *worker, struct ring_link *ring, unsigned taken)
{
    struct ring_reader *reader = &ring->reader;
    uint64_t start = reader->position;
    unsigned work = 0;
    const struct list *posted = &worker->matcher->posted;
    for (uint32_t length;
         !list_empty(posted) && work < 2 * RING_BATCH && (length = ring_peek(reader)); work++) {
        void (*callback)(weft_op *);
        weft_op *op = take_line(worker, ring, ring_frame(reader, 0), length - TAGGED_HEAD,
                                MATCHER_NEAR, &callback);
        if (!op)
            break;
        ring_link_mark(ring, reader->position += RING_LINE);
        if (!callback)
            continue;
        callback(op);
        if (unlikely(!list_empty(&worker->ended)))
            op_run_callbacks(worker);
    }
    work += ring->receive(
        ring, work >= RING_BATCH || (work + taken && list_empty(posted)) ? 0 : RING_BATCH);
    loop_spend(&worker->loop, (reader->position - start) / ROUND_BYTES);
    return work;
}

unsigned round_of_rings(weft_worker *worker, struct ring_link *ring, unsigned work)
{
    worker->in_round = worker->loop.gathering = true;
    for (work += serve_ring(worker, ring, work); (ring = ring->next);)
        if (ring_peek(&ring->reader))
            work += serve_ring(worker, ring, 0);
    worker->loop.gathering = false;
    return end_round(worker, work + loop_run_tasks(&worker->loop));
}

unsigned worker_round(weft_worker *worker)
{
    unsigned work = round_quickly(worker, round_in_full, round_of_rings);
    worker->news += work != 0;
    return work;
}

unsigned worker_work(weft_worker *worker)
{
    unsigned work = loop_run(&worker->loop);
    return work + worker_settle(worker);
}

bool worker_arm(weft_worker *worker)
{
    return !worker->unsettled && list_empty(&worker->ended) && loop_arm(&worker->loop);
}
