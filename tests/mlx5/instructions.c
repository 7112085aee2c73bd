/* Counts the instructions of an 8-byte send, ours and libmlx5's, by single-stepping a child.
 *
 * libmlx5 gets its best case: no locks, a request that is already filled in, inline data. */
#include "host.h"

#include "link/mlx5/dc.h"
#include "link/mlx5/dc_link.h"
#include "link/mlx5/ud.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static uint64_t payload = 1;
static struct rig rig;
static struct host host, other;
static struct ud_mlx5_path path;
static struct ibv_sge piece;
static struct ibv_send_wr request;
static struct iovec packet = {&payload, sizeof payload};
static struct ibv_qp_ex *poster;
static struct mlx5dv_qp_ex *dc_poster;

static void prepare_libmlx5(void)
{
    rig_open(&rig, "");
    piece = (struct ibv_sge){.addr = (uintptr_t)&payload, .length = sizeof payload};
    request = (struct ibv_send_wr){.sg_list = &piece,
                                   .num_sge = 1,
                                   .opcode = IBV_WR_SEND,
                                   .send_flags = IBV_SEND_INLINE,
                                   .wr.ud = {rig.handle, rig.peer.datagrams, RIG_QKEY}};
    poster = ibv_qp_to_qp_ex(rig.initiator);
    poster->wr_flags = IBV_SEND_SIGNALED;
    dc_poster = mlx5dv_qp_ex_from_ibv_qp_ex(poster);
}

static void prepare_ud(void)
{
    rig_open(&rig, "");
    host_open(&host, &weft_ud_mlx5_driver, "");
    vector_for_datagrams(&path.vector, rig.handle, rig.peer.datagrams, RIG_QKEY);
}

static void prepare_dc(void)
{
    host_open(&host, &weft_dc_driver, "");
    host_open(&other, &weft_dc_driver, "");
    hosts_join(&host, &other);
}

static bool send_nothing(void)
{
    return true;
}

static bool send_by_post_send(void)
{
    struct ibv_send_wr *bad;
    return ibv_post_send(rig.datagrams, &request, &bad) == 0;
}

static bool send_by_ud_mlx5(void)
{
    return ud_mlx5_send((struct datagram_transport *)host.transport, &path.path, &packet, 1) == 1;
}

static bool send_by_wr_calls(void)
{
    ibv_wr_start(poster);
    ibv_wr_send(poster);
    mlx5dv_wr_set_dc_addr(dc_poster, rig.handle, rig.peer.target, RIG_DC_KEY);
    ibv_wr_set_inline_data(poster, &payload, sizeof payload);
    return ibv_wr_complete(poster) == 0;
}

static bool send_by_dc(void)
{
    void *room = dc_reserve(host.link, sizeof payload, LINK_NOW);
    if (room)
        memcpy(room, &payload, sizeof payload);
    return room && dc_commit(host.link, sizeof payload, LINK_NOW) == LINK_SENT;
}

/* The first send binds symbols, and the second lies between two stops. */
static long steps_of(void (*prepare)(void), bool (*volatile send)(void))
{
    pid_t child = fork();
    if (child == 0) {
        setenv("MLX5_SINGLE_THREADED", "1", 1);
        prepare();
        bool sent = send() && ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0;
        raise(SIGUSR1);
        sent &= send();
        raise(SIGUSR1);
        _exit(!sent);
    }
    int status;
    long steps = 0;
    waitpid(child, &status, 0);
    do {
        assert_true(WIFSTOPPED(status));
        assert_int_equal(ptrace(PTRACE_SINGLESTEP, child, NULL, NULL), 0);
        waitpid(child, &status, 0);
        steps++;
    } while (WSTOPSIG(status) == SIGTRAP);
    ptrace(PTRACE_CONT, child, NULL, NULL);
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    return steps;
}

static long count(const char *name, void (*prepare)(void), bool (*send)(void))
{
    long instructions = steps_of(prepare, send) - steps_of(prepare, send_nothing);
    printf("%4ld instructions: %s\n", instructions, name);
    return instructions;
}

static void a_send_takes_fewer_instructions_than_through_libmlx5(void **state)
{
    (void)state;
    long theirs = count("UD, ibv_post_send", prepare_libmlx5, send_by_post_send);
    assert_in_range(count("UD, ud-mlx5", prepare_ud, send_by_ud_mlx5), 1, theirs - 1);
    theirs = count("DC, ibv_wr_start to ibv_wr_complete", prepare_libmlx5, send_by_wr_calls);
    assert_in_range(count("DC, dc", prepare_dc, send_by_dc), 1, theirs - 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_send_takes_fewer_instructions_than_through_libmlx5),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
