/* Each mistake that a device would leave undefined makes the model abort, and name it. */
#include "rig.h"

#include "link/mlx5/completion_ring.h"
#include "link/mlx5/receive_ring.h"
#include "link/mlx5/send_ring.h"

static struct doorbells doorbells;
static struct send_ring ring;
static struct mlx5_wqe_av vector;

/* Writes a correct request, short of its doorbell: a send on UD, else a put. */
static struct request prepare(struct rig *rig, struct ibv_qp *pair, uint32_t length)
{
    if (!ring.start)
        send_ring_attach(&ring, pair, &doorbells);
    bool datagram = pair == rig->datagrams;
    if (datagram)
        vector_for_datagrams(&vector, rig->handle, rig->peer.datagrams, RIG_QKEY);
    else
        vector_for_target(&vector, rig->handle, rig->peer.target, RIG_DC_KEY);
    struct request request = request_begin(&ring, &vector);
    if (!datagram)
        request_add_remote(&ring, &request, rig->peer.memory, rig->peer.key);
    request_add_piece(&ring, &request, rig->memory, length, rig->region->lkey);
    request_end(&ring, &request, datagram ? MLX5_OPCODE_SEND : MLX5_OPCODE_RDMA_WRITE, false);
    return request;
}

static const struct flaw {
    bool datagram;
    uint8_t at, flipped;
    const char *words;
} flaws[] =
    {
        {false, 2, 0x01, "has index"},
        {false, 6, 0x01, "names another queue pair"},
        {false, 7, 0x01, "segment count of 7"},
        {false, 7, 0x02, "segment count of 4"},
        {false, 7, 0x08, "reaches past the doorbell record"},
        {false, 9, 0x01, "control segment has stray bits"},
        {true, 3, 0x02, "on a queue pair that lacks it"},
        {true, 23, 0x01, "Q_Key is in the wrong word"},
        {false, 24, 0x80, "lacks the extension bit"},
        {false, 47, 0x01, "no handle produced"},
        {false, 83, 0x10, "data segment of length 0"},
        {true, 66, 0x10, "too long"},
        {true, 64, 0x80, "cuts off inline data"},
},
  *flaw;

static void post_flawed(struct rig *rig)
{
    struct request request = prepare(rig, flaw->datagram ? rig->datagrams : rig->initiator, 16);
    request.first[flaw->at] ^= flaw->flipped;
    if (flaw->at == 2) /* a wrong index would spoil its own doorbell, so ring for a later one */
        request = prepare(rig, rig->initiator, 16);
    send_ring_ring(&ring, &request, false);
}

static void a_wrong_field_in_a_request(void **state)
{
    (void)state;
    for (flaw = flaws; flaw < flaws + sizeof flaws / sizeof *flaws; flaw++)
        rig_expect_violation(post_flawed, "", flaw->words);
}

static void read_inline(struct rig *rig)
{
    struct request request = prepare(rig, rig->initiator, 8);
    request.first[3] = MLX5_OPCODE_RDMA_READ;
    request.first[80] = 0x80;
    send_ring_ring(&ring, &request, true);
}

static void ring_without_the_record(struct rig *rig)
{
    struct request request = prepare(rig, rig->initiator, 8);
    *(volatile uint64_t *)ring.doorbell->address = *(const uint64_t *)request.first;
}

static void copy_other_bytes(struct rig *rig)
{
    struct request request = prepare(rig, rig->initiator, 8);
    ring.doorbell->address[70] = 0x5a;
    send_ring_ring(&ring, &request, false);
}

static void ring_before_rts(struct rig *rig)
{
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_RESET, .port_num = 1};
    ibv_modify_qp(rig->initiator, &attributes, IBV_QP_STATE);
    attributes.qp_state = IBV_QPS_INIT;
    ibv_modify_qp(rig->initiator, &attributes, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
    struct request request = prepare(rig, rig->initiator, 8);
    send_ring_ring(&ring, &request, true);
}

static void skip_a_state(struct rig *rig)
{
    ibv_modify_qp(rig->initiator, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
    ibv_modify_qp(rig->initiator, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, IBV_QP_STATE);
}

static void leave_out_attributes(struct rig *rig)
{
    ibv_modify_qp(rig->initiator, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RESET}, IBV_QP_STATE);
    ibv_modify_qp(rig->initiator, &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT}, IBV_QP_STATE);
}

/* Posts an unsignalled send, and returns once it has arrived. */
static struct request send_and_see_it_arrive(struct rig *rig)
{
    rig_post_receive(rig, rig->datagrams, 1024, 1024);
    struct request request = prepare(rig, rig->datagrams, 8);
    send_ring_ring(&ring, &request, true);
    rig_wait(rig->received);
    return request;
}

static void ask_for_a_completion(struct rig *rig)
{
    struct request request = prepare(rig, rig->datagrams, 8);
    request.first[11] = MLX5_WQE_CTRL_CQ_UPDATE;
    send_ring_ring(&ring, &request, true);
}

static void change_a_request(struct rig *rig)
{
    send_and_see_it_arrive(rig).first[20]++;
    ask_for_a_completion(rig);
}

static void change_a_buffer(struct rig *rig)
{
    send_and_see_it_arrive(rig);
    rig->memory[7]++;
    ask_for_a_completion(rig);
}

static void overrun_the_send_ring(struct rig *rig)
{
    for (int i = 0; i <= 2 * RIG_DEPTH; i++)
        send_and_see_it_arrive(rig);
}

static void overrun_the_completions(struct rig *rig)
{
    for (int i = 0; i <= 2 * RIG_DEPTH; i++) {
        rig_post_receive(rig, rig->datagrams, 1024, 1024);
        ask_for_a_completion(rig);
        rig_wait(rig->received);
    }
}

static void overrun_the_receive_ring(struct rig *rig)
{
    struct receive_ring receives;
    receive_ring_attach(&receives, rig->datagrams, rig->region, 256);
    receive_ring_take(&receives);
    receive_ring_refill(&receives);
    ask_for_a_completion(rig);
}

static void recycle_a_posted_entry(struct rig *rig)
{
    struct shared_ring shared;
    shared_ring_attach(&shared, rig->shared);
    for (size_t i = 0; i < shared.capacity; i++)
        shared_ring_add(&shared, rig->memory, 256, rig->region->lkey);
    shared_ring_recycle(&shared, 1);
    shared_ring_recycle(&shared, 2);
    shared_ring_publish(&shared);
    rig_post(rig, rig->initiator, (struct rig_request){.opcode = IBV_WR_SEND});
}

static void arm_out_of_sequence(struct rig *rig)
{
    struct completion_ring completions;
    completion_ring_attach(&completions, rig->received);
    completion_ring_arm(&completions, 1);
}

static void free_a_domain_in_use(struct rig *rig)
{
    ibv_dealloc_pd(rig->domain);
}

static void a_wrong_use_of_a_ring(void **state)
{
    (void)state;
    rig_expect_violation(read_inline, "", "inline data on a read");
    rig_expect_violation(ring_without_the_record, "", "but the record is");
    rig_expect_violation(copy_other_bytes, "", "BlueFlame copy differs");
    rig_expect_violation(ring_before_rts, "", "before RTS");
    rig_expect_violation(skip_a_state, "", "wrong change from state");
    rig_expect_violation(leave_out_attributes, "", "has mask");
    rig_expect_violation(change_a_request, "", "work request changed");
    rig_expect_violation(change_a_buffer, "", "buffer changed");
    rig_expect_violation(overrun_the_send_ring, "", "send ring overran");
    rig_expect_violation(overrun_the_completions, "", "completion queue overran");
    rig_expect_violation(overrun_the_receive_ring, "", "receive ring overran");
    rig_expect_violation(recycle_a_posted_entry, "", "list is broken");
    rig_expect_violation(arm_out_of_sequence, "", "stale sequence number");
    rig_expect_violation(free_a_domain_in_use, "", "destroyed while in use");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_field_in_a_request),
        cmocka_unit_test(a_wrong_use_of_a_ring),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
