/* The ring code beside libmlx5: the same work requests, doorbells and completions. */
#include "rig.h"

#include "link/mlx5/completion_ring.h"
#include "link/mlx5/receive_ring.h"
#include "link/mlx5/send_ring.h"

#include <poll.h>

enum { INBOX = 16384, SLOT = 4200, HALF = 256, GRH = 40 };

/* A ring in plain memory that follows one of libmlx5's, request for request. */
struct twin {
    struct send_ring real, ours;
    struct doorbells doorbells;
    struct doorbell doorbell;
    __be32 record;
    struct mlx5_wqe_av vector;
    _Alignas(BLOCK_SIZE) uint8_t halves[2 * HALF];
    _Alignas(BLOCK_SIZE) uint8_t blocks[64 * BLOCK_SIZE];
};

static void twin_init(struct twin *twin, struct rig *rig, struct ibv_qp *pair)
{
    memset(twin, 0, sizeof *twin);
    assert_int_equal(send_ring_attach(&twin->real, pair, &twin->doorbells), 0);
    assert_in_range(twin->real.end - twin->real.start, REQUEST_SIZE, sizeof twin->blocks);
    twin->ours = twin->real;
    twin->ours.start = twin->blocks;
    twin->ours.end = twin->blocks + (twin->real.end - twin->real.start);
    twin->ours.record = &twin->record;
    twin->ours.doorbell = &twin->doorbell;
    twin->doorbell = (struct doorbell){twin->halves, twin->real.doorbell->half_size, 0};
    if (pair == rig->datagrams)
        vector_for_datagrams(&twin->vector, rig->handle, rig->peer.datagrams, RIG_QKEY);
    else
        vector_for_target(&twin->vector, rig->handle, rig->peer.target, RIG_DC_KEY);
}

static struct request post_ours(struct send_ring *ring, const struct mlx5_wqe_av *vector,
                                const struct rig *rig, const struct rig_request *wanted)
{
    static const uint8_t opcodes[] = {
        [IBV_WR_SEND] = MLX5_OPCODE_SEND,
        [IBV_WR_RDMA_WRITE] = MLX5_OPCODE_RDMA_WRITE,
        [IBV_WR_RDMA_READ] = MLX5_OPCODE_RDMA_READ,
        [IBV_WR_ATOMIC_CMP_AND_SWP] = MLX5_OPCODE_ATOMIC_CS,
        [IBV_WR_ATOMIC_FETCH_AND_ADD] = MLX5_OPCODE_ATOMIC_FA,
    };
    const uint8_t *bytes = rig->memory + wanted->offset;
    struct request request = request_begin(ring, vector);
    if (wanted->opcode != IBV_WR_SEND)
        request_add_remote(ring, &request, rig->peer.memory + wanted->remote_offset, rig->peer.key);
    if (wanted->opcode >= IBV_WR_ATOMIC_CMP_AND_SWP)
        request_add_operands(ring, &request, wanted->operand, wanted->compare);
    if (wanted->inlined)
        request_add_inline(ring, &request, bytes, wanted->length);
    for (size_t i = 0; !wanted->inlined && i <= wanted->more_pieces; i++)
        request_add_piece(ring, &request, bytes + i * wanted->length, wanted->length,
                          rig->region->lkey);
    request_end(ring, &request, opcodes[wanted->opcode], !wanted->unsignalled);
    send_ring_ring(ring, &request, true);
    return request;
}

/* Both rings start out alike, so they stay alike in every byte, padding included. The exceptions
 * are two unused fields that libmlx5 leaves and we clear: immediate data, and an add's compare. */
static void compare(struct twin *twin, struct rig *rig, struct ibv_qp *pair,
                    struct rig_request wanted)
{
    size_t size = (size_t)(twin->real.end - twin->real.start);
    size_t start = (size_t)twin->ours.head * BLOCK_SIZE;
    memset(twin->real.start + (start + 12) % size, 0, 4);
    if (wanted.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        memset(twin->real.start + (start + 88) % size, 0, 8);
    if (wanted.opcode == IBV_WR_SEND)
        rig_post_receive(rig, pair == rig->datagrams ? pair : rig->target, INBOX, SLOT);

    rig_post(rig, pair, wanted);
    struct request request = post_ours(&twin->ours, &twin->vector, rig, &wanted);
    assert_in_range(request.segments, 4, REQUEST_SIZE / SEGMENT_SIZE);
    assert_memory_equal(twin->ours.start, twin->real.start, size);
    assert_int_equal(twin->record, *twin->real.record);
    assert_memory_equal(twin->halves, twin->real.doorbell->address, sizeof twin->halves);

    if (wanted.opcode == IBV_WR_SEND)
        assert_int_equal(rig_wait(rig->received).status, IBV_WC_SUCCESS);
    if (!wanted.unsignalled)
        assert_int_equal(rig_wait(rig->sent).status, IBV_WC_SUCCESS);
}

static void compare_payloads(struct twin *twin, struct rig *rig, struct ibv_qp *pair,
                             enum ibv_wr_opcode opcode)
{
    bool send = opcode == IBV_WR_SEND;
    struct rig_request base = {opcode, .offset = 3, .remote_offset = 8195};
    for (uint32_t length = 0; opcode != IBV_WR_RDMA_READ; length++) {
        struct rig_request wanted = base;
        wanted.length = length;
        wanted.inlined = true;
        wanted.unsignalled = length % 3 == 1;
        compare(twin, rig, pair, wanted);
        if (length == (send ? SEND_INLINE_MAX : PUT_INLINE_MAX))
            break;
    }
    compare(twin, rig, pair, base);
    base.length = 300;
    for (; base.more_pieces < (send ? SEND_PIECES_MAX : ACCESS_PIECES_MAX); base.more_pieces++)
        compare(twin, rig, pair, base);
}

static void requests_equal_those_of_libmlx5(void **state)
{
    struct rig rig;
    struct twin twin;
    rig_open(&rig, *state);
    for (size_t i = 0; i < 4096; i++)
        rig.memory[i] = (uint8_t)(i * 13 + 1);
    twin_init(&twin, &rig, rig.datagrams);
    compare_payloads(&twin, &rig, rig.datagrams, IBV_WR_SEND);

    twin_init(&twin, &rig, rig.initiator);
    compare_payloads(&twin, &rig, rig.initiator, IBV_WR_SEND);
    compare_payloads(&twin, &rig, rig.initiator, IBV_WR_RDMA_WRITE);
    compare_payloads(&twin, &rig, rig.initiator, IBV_WR_RDMA_READ);

    /* Five blocks a round, so that each operation starts at every block of the ring. */
    struct rig_request add = {IBV_WR_ATOMIC_FETCH_AND_ADD, 8, 16, 8, .operand = 0x0102030405060708};
    struct rig_request swap = {IBV_WR_ATOMIC_CMP_AND_SWP, 8, 16, 8, .operand = 2, .compare = 1};
    for (unsigned round = 0; round <= twin.ours.mask; round++) {
        compare(&twin, &rig, rig.initiator, add);
        compare(&twin, &rig, rig.initiator, swap);
        compare(&twin, &rig, rig.initiator, (struct rig_request){.opcode = IBV_WR_SEND});
    }
    rig_close(&rig);
}

static void queue_pairs_on_one_register_take_its_halves_in_turn(void **state)
{
    (void)state;
    struct rig rig;
    struct doorbells doorbells = {0};
    struct send_ring first, again, other;
    rig_open(&rig, "");
    assert_int_equal(send_ring_attach(&first, rig.initiator, &doorbells), 0);
    first.doorbell->offset = HALF;
    assert_int_equal(send_ring_attach(&other, rig.datagrams, &doorbells), 0);
    assert_int_equal(send_ring_attach(&again, rig.initiator, &doorbells), 0);
    assert_ptr_equal(again.doorbell, first.doorbell);
    assert_int_equal(again.doorbell->offset, HALF);
    assert_ptr_not_equal(other.doorbell, first.doorbell);
    rig_close(&rig);
}

static const struct mlx5_cqe64 *await_entry(struct rig *rig, struct completion_ring *ring,
                                            unsigned *events)
{
    completion_ring_arm(ring, *events);
    struct pollfd channel = {.fd = rig->channel->fd, .events = POLLIN};
    assert_int_equal(poll(&channel, 1, RIG_PATIENCE_MS), 1);
    struct ibv_cq *queue;
    void *context;
    assert_int_equal(ibv_get_cq_event(rig->channel, &queue, &context), 0);
    ibv_ack_cq_events(queue, 1);
    ++*events;
    return completion_ring_next(ring);
}

/* libmlx5 sends; our rings receive, complete and arm. */
static void receives_and_completions_follow_the_adapter(void **state)
{
    struct rig rig;
    struct completion_ring completions;
    struct receive_ring own;
    struct shared_ring shared;
    rig_open(&rig, *state);
    struct ibv_mr inbox = *rig.region;
    inbox.addr = rig.memory + INBOX;
    assert_int_equal(completion_ring_attach(&completions, rig.received), 0);
    assert_int_equal(receive_ring_attach(&own, rig.datagrams, &inbox, 256), 0);
    assert_int_equal(shared_ring_attach(&shared, rig.shared), 0);
    for (size_t i = 0; i < shared.capacity; i++)
        shared_ring_add(&shared, rig.memory + 2 * INBOX + i * 256, 256, rig.region->lkey);
    shared_ring_publish(&shared);

    unsigned events = 0;
    for (uint32_t i = 0; i < 200; i++) {
        uint32_t length = i / 2, skipped = i & 1 ? GRH : 0;
        memset(rig.memory, (int)i + 1, length);
        assert_null(completion_ring_next(&completions));
        rig_post(&rig, skipped ? rig.datagrams : rig.initiator,
                 (struct rig_request){IBV_WR_SEND, .length = length});
        assert_int_equal(rig_wait(rig.sent).status, IBV_WC_SUCCESS);
        const struct mlx5_cqe64 *entry = await_entry(&rig, &completions, &events);
        assert_non_null(entry);
        assert_int_equal(completion_kind(entry), MLX5_CQE_RESP_SEND);
        assert_int_equal(completion_queue_number(entry),
                         skipped ? rig.address.datagrams : rig.address.target);
        assert_int_equal(be32toh(entry->byte_cnt), skipped + length);
        uint16_t index = be16toh(entry->wqe_counter);
        uint8_t *buffer = skipped ? receive_ring_take(&own) : shared_ring_buffer(&shared, index);
        assert_memory_equal(completion_bytes(entry, buffer) + skipped, rig.memory, length);
        if (!skipped)
            shared_ring_recycle(&shared, index);
        completion_ring_release(&completions);
        receive_ring_refill(&own);
        shared_ring_publish(&shared);
    }
    rig_close(&rig);
}

#define VARIANT(test, switches)                                                                    \
    {                                                                                              \
#test " (" switches ")", test, NULL, NULL, switches                                        \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        VARIANT(requests_equal_those_of_libmlx5, ""),
        VARIANT(requests_equal_those_of_libmlx5, "grh"),
        VARIANT(requests_equal_those_of_libmlx5, "roce"),
        VARIANT(requests_equal_those_of_libmlx5, "no-blueflame"),
        cmocka_unit_test(queue_pairs_on_one_register_take_its_halves_in_turn),
        VARIANT(receives_and_completions_follow_the_adapter, ""),
        VARIANT(receives_and_completions_follow_the_adapter, "scatter,disorder"),
        VARIANT(receives_and_completions_follow_the_adapter, "scatter,long-entries"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
