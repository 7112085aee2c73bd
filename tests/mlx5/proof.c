/* The model carries traffic that libmlx5 posts and polls, and answers errors as a device does.
 * No code of the transports takes part. */
#include "rig.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { GRH = 40, INBOX = 16384, SLOT = 4200 };

static const char *const variants[] = {
    "", "grh", "roce", "scatter", "scatter,long-entries", "no-blueflame", "disorder",
};

static void write_pattern(uint8_t *bytes, size_t length, size_t seed)
{
    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)(seed + i * 7 + i / 256);
}

static enum ibv_wc_status run(struct rig *rig, struct rig_request request)
{
    rig_post(rig, rig->initiator, request);
    return rig_wait(rig->sent).status;
}

static void check_source(struct rig *rig, struct ibv_wc *arrival)
{
    struct ibv_ah_attr back, *path = &rig->address.path;
    struct ibv_grh *header = (void *)(rig->memory + arrival->wr_id);
    assert_int_equal(arrival->src_qp, rig->address.datagrams);
    assert_int_equal(ibv_init_ah_from_wc(rig->context, 1, arrival, header, &back), 0);
    assert_int_equal(back.dlid, path->dlid);
    assert_int_equal(back.is_global, path->is_global);
    assert_memory_equal(back.grh.dgid.raw, path->grh.dgid.raw, 16);
}

static void messages_arrive_whole_in_every_variant(void **state)
{
    (void)state;
    static const uint32_t lengths[] = {0, 1, 12, 13, 24, 32, 33, 64, 65, 188, 189, 4096};
    for (size_t variant = 0; variant < sizeof variants / sizeof *variants; variant++) {
        struct rig rig;
        rig_open(&rig, variants[variant]);
        for (size_t i = 0; i < 4; i++) {
            rig_post_receive(&rig, rig.datagrams, INBOX + i * SLOT, SLOT);
            rig_post_receive(&rig, rig.target, INBOX + (4 + i) * SLOT, SLOT);
        }
        for (size_t i = 0; i < 4 * sizeof lengths / sizeof *lengths; i++) {
            uint32_t length = lengths[i / 4], skipped = i & 1 ? GRH : 0;
            struct ibv_qp *to = skipped ? rig.datagrams : rig.target;
            write_pattern(rig.memory, length, i);
            rig_post(&rig, skipped ? rig.datagrams : rig.initiator,
                     (struct rig_request){IBV_WR_SEND, .length = length,
                                          .inlined = (i & 2) && length <= 188});
            assert_int_equal(rig_wait(rig.sent).status, IBV_WC_SUCCESS);
            struct ibv_wc arrival = rig_wait(rig.received);
            assert_int_equal(arrival.status, IBV_WC_SUCCESS);
            assert_int_equal(arrival.qp_num, to->qp_num);
            assert_int_equal(arrival.byte_len, skipped + length);
            assert_memory_equal(rig.memory + arrival.wr_id + skipped, rig.memory, length);
            if (skipped)
                check_source(&rig, &arrival);
            rig_post_receive(&rig, to, arrival.wr_id, SLOT);
        }
        rig_close(&rig);
    }
}

/* The child only opens the device and waits: its adapter does the rest. */
static pid_t start_peer(struct rig_address *address)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        struct rig rig;
        rig_open(&rig, "");
        if (write(ends[1], &rig.address, sizeof rig.address) > 0)
            sleep(RIG_PATIENCE_MS / 1000);
        _exit(0);
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], address, sizeof *address), sizeof *address);
    close(ends[0]);
    return child;
}

static void accesses_reach_another_process_until_it_dies(void **state)
{
    (void)state;
    struct rig rig;
    struct rig_address peer;
    pid_t child = start_peer(&peer);
    rig_open(&rig, "");
    rig_aim(&rig, &peer);
    write_pattern(rig.memory, 11000, 1);
    struct rig_request put = {IBV_WR_RDMA_WRITE, 0, 64, 1000, .more_pieces = 10};
    struct rig_request get = {IBV_WR_RDMA_READ, INBOX, 64, 5500, .more_pieces = 1};
    assert_int_equal(run(&rig, put), IBV_WC_SUCCESS);
    assert_int_equal(run(&rig, get), IBV_WC_SUCCESS);
    assert_memory_equal(rig.memory + INBOX, rig.memory, 11000);

    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    rig_post(&rig, rig.initiator, put);
    rig_post(&rig, rig.initiator, get);
    assert_int_equal(rig_wait(rig.sent).status, IBV_WC_RETRY_EXC_ERR);
    assert_int_equal(rig_wait(rig.sent).status, IBV_WC_WR_FLUSH_ERR);
    rig_start(&rig, rig.initiator);
    rig_aim(&rig, &rig.address);
    assert_int_equal(run(&rig, put), IBV_WC_SUCCESS);
    rig_close(&rig);
}

static void atomics_answer_in_the_chosen_byte_order(void **state)
{
    (void)state;
    for (int big = 0; big < 2; big++) {
        struct rig rig;
        rig_open(&rig, big ? "big-endian-atomics" : "");
        uint64_t *words = (uint64_t *)rig.memory;
        words[1] = 0xff;
        struct rig_request add = {IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8, 8, .operand = 2};
        struct rig_request swap = {IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8, 8, .operand = 7, .compare = 5};
        assert_int_equal(run(&rig, add), IBV_WC_SUCCESS);
        assert_int_equal(words[0], big ? htobe64(0xff) : 0xff);
        assert_int_equal(run(&rig, swap), IBV_WC_SUCCESS);
        assert_int_equal(words[1], 0x101);
        swap.compare = 0x101;
        assert_int_equal(run(&rig, swap), IBV_WC_SUCCESS);
        assert_int_equal(words[1], 7);
        rig_close(&rig);
    }
}

static void bad_requests_get_a_devices_errors(void **state)
{
    (void)state;
    static const struct {
        struct rig_request request;
        enum ibv_wc_status status;
    } cases[] = {
        {{IBV_WR_RDMA_WRITE, RIG_MEMORY - 4, .length = 8}, IBV_WC_LOC_PROT_ERR},
        {{IBV_WR_RDMA_READ, 0, RIG_MEMORY - 4, .length = 8}, IBV_WC_REM_ACCESS_ERR},
        {{IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 4, .length = 8}, IBV_WC_REM_INV_REQ_ERR},
        {{IBV_WR_SEND, .length = 8}, IBV_WC_RNR_RETRY_EXC_ERR},
    };
    struct rig rig;
    rig_open(&rig, "");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_int_equal(run(&rig, cases[i].request), cases[i].status);
        rig_start(&rig, rig.initiator);
    }
    struct rig_request put = {IBV_WR_RDMA_WRITE, .length = 8};
    rig.peer.key = rig.region->lkey;
    assert_int_equal(run(&rig, put), IBV_WC_REM_ACCESS_ERR);
    rig_start(&rig, rig.initiator);
    rig.peer.target = rig.address.datagrams;
    assert_int_equal(run(&rig, put), IBV_WC_RETRY_EXC_ERR);
    rig_close(&rig);

    rig_open(&rig, "error-every=2");
    assert_int_equal(run(&rig, put), IBV_WC_SUCCESS);
    assert_int_equal(run(&rig, put), IBV_WC_LOC_QP_OP_ERR);
    rig_close(&rig);
}

/* An initiator's request follows the datagrams through the same socket, so it ends the round. */
static void datagrams_are_lost_repeated_and_reordered(void **state)
{
    (void)state;
    enum { COUNT = 200 };
    struct rig rig;
    rig_open(&rig, "loss=10,duplicate=10,reorder=10");
    for (size_t i = 0; i < RIG_DEPTH; i++)
        rig_post_receive(&rig, rig.datagrams, INBOX + i * SLOT, SLOT);
    unsigned times[COUNT] = {0}, late = 0, lost = 0, repeated = 0;
    for (unsigned i = 0; i < COUNT; i++) {
        rig.memory[0] = (uint8_t)i;
        rig_post(&rig, rig.datagrams, (struct rig_request){IBV_WR_SEND, .length = 1});
        assert_int_equal(rig_wait(rig.sent).status, IBV_WC_SUCCESS);
        assert_int_equal(run(&rig, (struct rig_request){.opcode = IBV_WR_RDMA_WRITE}), 0);
        for (struct ibv_wc arrival; ibv_poll_cq(rig.received, 1, &arrival) == 1;) {
            uint8_t number = rig.memory[arrival.wr_id + GRH];
            times[number]++;
            late += number != i;
            rig_post_receive(&rig, rig.datagrams, arrival.wr_id, SLOT);
        }
    }
    for (unsigned i = 0; i < COUNT; i++) {
        lost += times[i] == 0;
        repeated += times[i] == 2;
    }
    assert_in_range(lost, 3, 50);
    assert_in_range(repeated, 3, 50);
    assert_in_range(late, 3, 50);
    rig_close(&rig);
}

static void an_armed_queue_raises_one_event(void **state)
{
    (void)state;
    struct rig rig;
    rig_open(&rig, "");
    struct pollfd channel = {.fd = rig.channel->fd, .events = POLLIN};
    for (int round = 0; round < 6; round++) {
        assert_int_equal(ibv_req_notify_cq(rig.received, 0), 0);
        assert_int_equal(poll(&channel, 1, 5), 0);
        for (int i = 0; i < 2; i++) {
            rig_post_receive(&rig, rig.target, INBOX, SLOT);
            assert_int_equal(run(&rig, (struct rig_request){IBV_WR_SEND, .length = 1}), 0);
            assert_int_equal(rig_wait(rig.received).status, IBV_WC_SUCCESS);
        }
        assert_int_equal(poll(&channel, 1, RIG_PATIENCE_MS), 1);
        struct ibv_cq *queue;
        void *context;
        assert_int_equal(ibv_get_cq_event(rig.channel, &queue, &context), 0);
        assert_ptr_equal(queue, rig.received);
        ibv_ack_cq_events(queue, 1);
    }
    rig_close(&rig);
}

static void the_send_index_wraps_at_16_bits(void **state)
{
    (void)state;
    struct rig rig;
    rig_open(&rig, "");
    uint64_t *words = (uint64_t *)rig.memory;
    for (uint64_t round = 1; round <= 0x10000 / (4 * RIG_DEPTH) + 10; round++) {
        words[0] = round;
        for (int i = 1; i <= RIG_DEPTH; i++)
            rig_post(&rig, rig.initiator,
                     (struct rig_request){IBV_WR_RDMA_WRITE, 0, 1024, 172, .inlined = true,
                                          .unsignalled = i < RIG_DEPTH});
        assert_int_equal(rig_wait(rig.sent).status, IBV_WC_SUCCESS);
        assert_int_equal(words[128], round);
    }
    rig_close(&rig);
}

static void an_idle_adapter_sleeps(void **state)
{
    (void)state;
    struct rig rig;
    rig_open(&rig, "");
    clock_t before = clock();
    usleep(300000);
    assert_in_range(clock() - before, 0, CLOCKS_PER_SEC / 10);
    rig_close(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_arrive_whole_in_every_variant),
        cmocka_unit_test(accesses_reach_another_process_until_it_dies),
        cmocka_unit_test(atomics_answer_in_the_chosen_byte_order),
        cmocka_unit_test(bad_requests_get_a_devices_errors),
        cmocka_unit_test(datagrams_are_lost_repeated_and_reordered),
        cmocka_unit_test(an_armed_queue_raises_one_event),
        cmocka_unit_test(the_send_index_wraps_at_16_bits),
        cmocka_unit_test(an_idle_adapter_sleeps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
