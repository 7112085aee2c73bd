#include "rig.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    REMOTE_RIGHTS = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
    NAP_US = 50,
};

static void step(struct ibv_qp *pair, struct ibv_qp_attr *attributes, enum ibv_qp_state state,
                 int mask)
{
    attributes->qp_state = state;
    assert_int_equal(ibv_modify_qp(pair, attributes, IBV_QP_STATE | mask), 0);
}

void rig_start(struct rig *rig, struct ibv_qp *pair)
{
    struct ibv_qp_attr attributes = {
        .port_num = 1,
        .qkey = RIG_QKEY,
        .qp_access_flags = REMOTE_RIGHTS,
        .path_mtu = IBV_MTU_4096,
        .ah_attr = rig->address.path,
        .timeout = 14,
        .retry_cnt = 7,
        .rnr_retry = 3,
        .max_rd_atomic = 16,
    };
    int place = IBV_QP_PKEY_INDEX | IBV_QP_PORT, path = IBV_QP_PATH_MTU | IBV_QP_AV;
    if (pair == rig->target) {
        step(pair, &attributes, IBV_QPS_INIT, place | IBV_QP_ACCESS_FLAGS);
        step(pair, &attributes, IBV_QPS_RTR, path | IBV_QP_MIN_RNR_TIMER);
        return;
    }
    bool datagrams = pair == rig->datagrams;
    int reliable = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
    step(pair, &attributes, IBV_QPS_RESET, 0);
    step(pair, &attributes, IBV_QPS_INIT, place | (datagrams ? IBV_QP_QKEY : 0));
    step(pair, &attributes, IBV_QPS_RTR, datagrams ? 0 : path);
    step(pair, &attributes, IBV_QPS_RTS, IBV_QP_SQ_PSN | (datagrams ? 0 : reliable));
}

static struct ibv_ah_attr own_path(struct ibv_context *context)
{
    struct ibv_port_attr port;
    assert_int_equal(ibv_query_port(context, 1, &port), 0);
    struct ibv_ah_attr path = {.dlid = port.lid, .sl = 3, .port_num = 1};
    if (port.flags & IBV_QPF_GRH_REQUIRED) {
        struct ibv_gid_entry entry;
        assert_int_equal(ibv_query_gid_table(context, &entry, 1, 0), 1);
        path.is_global = 1;
        path.grh = (struct ibv_global_route){entry.gid, 0x12345, entry.gid_index, 64, 0x20};
    }
    return path;
}

static void create_pairs(struct rig *rig)
{
    struct ibv_qp_init_attr_ex attributes = {
        .send_cq = rig->sent,
        .recv_cq = rig->received,
        .qp_type = IBV_QPT_UD,
        .pd = rig->domain,
        .cap = {RIG_DEPTH, RIG_DEPTH, 12, 1, 188},
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .send_ops_flags = IBV_QP_EX_WITH_SEND,
    };
    rig->datagrams = ibv_create_qp_ex(rig->context, &attributes);
    assert_non_null(rig->datagrams);

    struct mlx5dv_qp_init_attr dc = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC,
                                     .dc_init_attr.dc_type = MLX5DV_DCTYPE_DCI};
    attributes.qp_type = IBV_QPT_DRIVER;
    attributes.cap = (struct ibv_qp_cap){RIG_DEPTH, 0, 12, 0, 188};
    attributes.send_ops_flags |= IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
                                 IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                 IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    rig->initiator = mlx5dv_create_qp(rig->context, &attributes, &dc);
    assert_non_null(rig->initiator);

    dc.dc_init_attr.dc_type = MLX5DV_DCTYPE_DCT;
    dc.dc_init_attr.dct_access_key = RIG_DC_KEY;
    attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
    attributes.cap = (struct ibv_qp_cap){0};
    attributes.srq = rig->shared;
    rig->target = mlx5dv_create_qp(rig->context, &attributes, &dc);
    assert_non_null(rig->target);
}

void rig_open(struct rig *rig, const char *switches)
{
    setenv("MLX5_MODEL", switches, 1);
    struct ibv_device **devices = ibv_get_device_list(NULL);
    assert_true(devices && devices[0] && mlx5dv_is_supported(devices[0]));
    *rig = (struct rig){.context = devices ? ibv_open_device(devices[0]) : NULL};
    ibv_free_device_list(devices);
    assert_non_null(rig->context);
    rig->domain = ibv_alloc_pd(rig->context);
    rig->channel = ibv_create_comp_channel(rig->context);
    rig->sent = ibv_create_cq(rig->context, 2 * RIG_DEPTH - 1, NULL, NULL, 0);
    rig->received = ibv_create_cq(rig->context, 2 * RIG_DEPTH - 1, NULL, rig->channel, 0);
    rig->shared =
        ibv_create_srq(rig->domain, &(struct ibv_srq_init_attr){.attr = {RIG_DEPTH, 1, 0}});
    rig->memory = calloc(1, RIG_MEMORY);
    rig->region =
        ibv_reg_mr(rig->domain, rig->memory, RIG_MEMORY, IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS);
    assert_true(rig->sent && rig->received && rig->shared && rig->region);

    rig->address.path = own_path(rig->context);
    create_pairs(rig);
    rig_start(rig, rig->datagrams);
    rig_start(rig, rig->initiator);
    rig_start(rig, rig->target);
    rig->address.datagrams = rig->datagrams->qp_num;
    rig->address.target = rig->target->qp_num;
    rig->address.key = rig->region->rkey;
    rig->address.memory = (uintptr_t)rig->memory;
    rig_aim(rig, &rig->address);
}

void rig_aim(struct rig *rig, const struct rig_address *peer)
{
    if (rig->handle)
        ibv_destroy_ah(rig->handle);
    rig->peer = *peer;
    rig->handle = ibv_create_ah(rig->domain, &rig->peer.path);
    assert_non_null(rig->handle);
}

void rig_close(struct rig *rig)
{
    ibv_destroy_ah(rig->handle);
    ibv_destroy_qp(rig->datagrams);
    ibv_destroy_qp(rig->initiator);
    ibv_destroy_qp(rig->target);
    ibv_destroy_srq(rig->shared);
    ibv_destroy_cq(rig->sent);
    ibv_destroy_cq(rig->received);
    ibv_destroy_comp_channel(rig->channel);
    ibv_dereg_mr(rig->region);
    ibv_dealloc_pd(rig->domain);
    ibv_close_device(rig->context);
    free(rig->memory);
}

void rig_post_receive(struct rig *rig, struct ibv_qp *pair, size_t offset, uint32_t length)
{
    struct ibv_sge piece = {(uintptr_t)rig->memory + offset, length, rig->region->lkey};
    struct ibv_recv_wr request = {.wr_id = offset, .sg_list = &piece, .num_sge = 1}, *bad;
    if (pair == rig->target)
        assert_int_equal(ibv_post_srq_recv(rig->shared, &request, &bad), 0);
    else
        assert_int_equal(ibv_post_recv(pair, &request, &bad), 0);
}

struct ibv_wc rig_wait(struct ibv_cq *queue)
{
    struct ibv_wc completion = {0};
    int count = 0;
    for (int naps = 0; naps < RIG_PATIENCE_MS * 1000 / NAP_US; naps++) {
        count = ibv_poll_cq(queue, 1, &completion);
        if (count)
            break;
        usleep(NAP_US);
    }
    assert_int_equal(count, 1);
    return completion;
}

static void post_operation(const struct rig *rig, struct ibv_qp_ex *pair,
                           const struct rig_request *request)
{
    uint64_t address = rig->peer.memory + request->remote_offset;
    if (request->opcode == IBV_WR_SEND)
        ibv_wr_send(pair);
    else if (request->opcode == IBV_WR_RDMA_WRITE)
        ibv_wr_rdma_write(pair, rig->peer.key, address);
    else if (request->opcode == IBV_WR_RDMA_READ)
        ibv_wr_rdma_read(pair, rig->peer.key, address);
    else if (request->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        ibv_wr_atomic_fetch_add(pair, rig->peer.key, address, request->operand);
    else
        ibv_wr_atomic_cmp_swp(pair, rig->peer.key, address, request->compare, request->operand);
}

void rig_post(struct rig *rig, struct ibv_qp *pair, struct rig_request request)
{
    struct ibv_qp_ex *poster = ibv_qp_to_qp_ex(pair);
    ibv_wr_start(poster);
    poster->wr_id = request.offset;
    poster->wr_flags = request.unsignalled ? 0 : IBV_SEND_SIGNALED;
    post_operation(rig, poster, &request);
    if (pair == rig->datagrams)
        ibv_wr_set_ud_addr(poster, rig->handle, rig->peer.datagrams, RIG_QKEY);
    else
        mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(poster), rig->handle, rig->peer.target,
                              RIG_DC_KEY);

    uint8_t *bytes = rig->memory + request.offset;
    struct ibv_sge pieces[16];
    for (size_t i = 0; i <= request.more_pieces; i++)
        pieces[i] = (struct ibv_sge){(uintptr_t)bytes + i * request.length, request.length,
                                     rig->region->lkey};
    if (request.inlined)
        ibv_wr_set_inline_data(poster, bytes, request.length);
    else
        ibv_wr_set_sge_list(poster, request.more_pieces + 1, pieces);
    assert_int_equal(ibv_wr_complete(poster), 0);
}

void rig_expect_violation(void (*mistake)(struct rig *rig), const char *switches, const char *words)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[1], STDERR_FILENO);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        setenv("CMOCKA_TEST_ABORT", "1", 1); /* a failed check must not go on to the next test */
        struct rig rig;
        rig_open(&rig, switches);
        mistake(&rig);
        sleep(RIG_PATIENCE_MS / 1000);
        _exit(0);
    }
    close(ends[1]);
    char report[4096] = "";
    ssize_t length = read(ends[0], report, sizeof report - 1);
    int status = 0;
    waitpid(child, &status, 0);
    close(ends[0]);
    if (length <= 0 || !strstr(report, words))
        fail_msg("expected \"%s\", but the child said \"%s\"", words, report);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}
