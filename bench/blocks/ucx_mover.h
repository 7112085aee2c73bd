/* One request through UCP: a put or get for each block, a flush, and a message. */
#ifndef WEFT_BENCH_BLOCKS_UCX_MOVER_H
#define WEFT_BENCH_BLOCKS_UCX_MOVER_H

#define FEATURES (UCP_FEATURE_TAG | UCP_FEATURE_RMA)
#include "../company/ucx_calls.h"

typedef struct {
    uint64_t offset;
    void *buffer;
    size_t length;
} block_t;

/* What the target tells the initiator. */
struct card {
    address_t address;
    uint64_t base;
    char key[1024];
};

struct mover {
    worker_t *worker;
    endpoint_t *target;
    ucp_mem_h memory;
    ucp_rkey_h key;
    uint64_t base;
    op_t op;
};

static inline void mover_open(struct mover *mover, enum transports transport, bool idle, void *pool,
                              size_t length, struct card *card)
{
    if (idle)
        fail("UCX has no thread to make an idle target's calls");
    ucp_mem_map_params_t range = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                  .address = pool,
                                  .length = length};
    void *key;
    size_t key_length;
    mover->worker = open_worker(transport, false, &card->address);
    check(ucp_mem_map(context_for(transport), &range, &mover->memory));
    check(ucp_rkey_pack(context_for(transport), mover->memory, &key, &key_length));
    if (key_length > sizeof card->key)
        fail("a packed key is too long");
    memcpy(card->key, key, key_length);
    ucp_rkey_buffer_release(key);
    card->base = (uintptr_t)pool;
}

static inline void mover_connect(struct mover *mover, const struct card *card)
{
    mover->target = reach(mover->worker, &card->address);
    mover->base = card->base;
    check(ucp_ep_rkey_unpack(mover->target, card->key, &mover->key));
}

static inline void finish(struct mover *mover)
{
    while (is_open(&mover->op))
        progress(mover->worker);
}

static inline void mover_move(struct mover *mover, bool puts, const block_t *blocks, size_t count)
{
    const ucp_request_param_t in_burst = {.op_attr_mask =
                                              UCP_OP_ATTR_FIELD_MEMH | UCP_OP_ATTR_FLAG_MULTI_SEND,
                                          .memh = mover->memory};
    for (const block_t *block = blocks; block < blocks + count; block++) {
        uint64_t there = mover->base + block->offset;
        ucs_status_ptr_t request = puts ? ucp_put_nbx(mover->target, block->buffer, block->length,
                                                      there, mover->key, &in_burst)
                                        : ucp_get_nbx(mover->target, block->buffer, block->length,
                                                      there, mover->key, &in_burst);
        if (UCS_PTR_IS_PTR(request))
            ucp_request_free(request);
        else
            check(UCS_PTR_STATUS(request));
    }
    const ucp_request_param_t watched = {
        .op_attr_mask = WITH_CALLBACK, .cb.send = end_request, .user_data = &mover->op};
    mover->op.open = true;
    note_result(&mover->op, ucp_ep_flush_nbx(mover->target, &watched));
    finish(mover);
    start_send(mover->target, 0, NULL, 0, false, &mover->op);
    finish(mover);
}

static inline void mover_await_notification(struct mover *mover)
{
    start_receive(mover->worker, 0, NULL, 0, &mover->op);
    finish(mover);
}

#endif
