/* One request through Weft: a list with a notification. ucx_mover.h has the same calls. */
#ifndef WEFT_BENCH_BLOCKS_WEFT_MOVER_H
#define WEFT_BENCH_BLOCKS_WEFT_MOVER_H

#include "../company/weft_calls.h"

#include <stdatomic.h>

typedef weft_block block_t;

/* What the target tells the initiator. */
struct card {
    address_t address;
    weft_key key;
};

struct mover {
    worker_t *worker;
    endpoint_t *target;
    weft_key key;
    atomic_uint notifications;
};

static void count_notification(void *mover, const weft_envelope *put, uint64_t offset)
{
    (void)put;
    (void)offset;
    ((struct mover *)mover)->notifications++;
}

static inline void mover_open(struct mover *mover, enum transports transport, bool idle, void *pool,
                              size_t length, struct card *card)
{
    weft_worker_options options = {.transports = transport == SHM ? "shm" : "tcp",
                                   .progress_thread = idle && transport == TCP};
    weft_region_options notify = {.on_put = count_notification, .context = mover};
    weft_region *region;
    check(weft_worker_open(&options, &mover->worker));
    check(weft_worker_address(mover->worker, &card->address));
    check(weft_region_register(mover->worker, pool, length, WEFT_ACCESS_READ | WEFT_ACCESS_WRITE,
                               &notify, &region));
    card->key = weft_region_key(region);
}

static inline void mover_connect(struct mover *mover, const struct card *card)
{
    mover->target = reach(mover->worker, &card->address);
    mover->key = card->key;
}

static inline void mover_move(struct mover *mover, bool puts, const block_t *blocks, size_t count)
{
    static const weft_send_options notify = {.flags = WEFT_WITH_DATA};
    static op_t op;
    check((puts ? weft_put_list : weft_get_list)(mover->target, mover->key, blocks, count, &notify,
                                                 &op));
    while (is_open(&op))
        progress(mover->worker);
}

static inline void mover_await_notification(struct mover *mover)
{
    while (!mover->notifications)
        progress(mover->worker);
    mover->notifications--;
}

#endif
