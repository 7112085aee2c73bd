/* Two sides on one host, with different namespaces, users and rights. */
#include "places.h"

#include <errno.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

static const weft_listen_options welcoming = {.on_request = accept_anyone};

static void visit_by_address(struct side *side)
{
    side_open(side, NULL);
    visit(side, NULL);
    side_close(side);
}

static void differ_in(struct side *side, int namespaces)
{
    if (side->rank == 0) {
        side_open(side, NULL);
        serve(side, 1);
    } else {
        CHECK(unshare(namespaces) == 0);
        visit_by_address(side);
    }
}

TEST(another_user_namespace_connects, .manual = true, .needs = OWN_NAMESPACE)
{
    differ_in(side, CLONE_NEWUSER);
}

TEST(other_ipc_and_mount_namespaces_connect, .manual = true, .needs = OWN_NAMESPACE)
{
    differ_in(side, CLONE_NEWIPC | CLONE_NEWNS | CLONE_NEWUTS);
}

static void serve_once(struct side *side)
{
    side_open(side, NULL);
    serve(side, 1);
}

static void play_as_process_one(struct side *side)
{
    CHECK(unshare(CLONE_NEWPID) == 0);
    await_success(spawn(side, side->rank ? visit_by_address : serve_once));
}

TEST(two_pid_namespaces_connect, .manual = true, .needs = OWN_NAMESPACE)
{
    await_success(spawn(side, play_as_process_one));
}

/* Without root only one user is mapped, and an unmapped one is the nearest thing. */
static void visit_as_nobody(struct side *side)
{
    enum { NOBODY = 65534 };
    if (setuid(NOBODY) != 0)
        CHECK(errno == EINVAL && unshare(CLONE_NEWUSER) == 0);
    CHECK(getuid() != 0);
    visit_by_address(side);
}

TEST(another_user_connects, .manual = true, .needs = OWN_NAMESPACE)
{
    if (side->rank == 0)
        serve_once(side);
    else
        await_success(spawn(side, visit_as_nobody));
}

TEST(a_shared_folder_joins_two_network_namespaces, .manual = true, .needs = OWN_NAMESPACE)
{
    become_host();
    side_open(side, &(weft_worker_options){.transports = ""});
    if (side->rank == 0)
        side_listen(side, NULL, &welcoming);
    meet(side);
    if (side->rank == 0)
        serve(side, 1);
    else
        CHECK_CONTAINS(visit(side, published_listener()).transport, "shm");
}

/* ---- Sandboxes ---- */

/* Even trying one of them ends the process. */
static void forbid_reaching_into_others(void)
{
    forbid(SYS_process_vm_readv, SECCOMP_RET_KILL_PROCESS);
    forbid(SYS_process_vm_writev, SECCOMP_RET_KILL_PROCESS);
    forbid(SYS_membarrier, SECCOMP_RET_KILL_PROCESS);
}

static void meet_twice(struct side *side, void (*before)(void), void (*between)(void))
{
    if (before)
        before();
    side_open(side, NULL);
    struct sink sink;
    sink_open(&sink, side);
    meet(side);
    weft_endpoint *other = side_connect(side, !side->rank);
    CHECK_OK(burst_run(side, other));
    if (between)
        between();
    CHECK_OK(burst_run(side, other));
    while (sink.received < 6)
        step(side);
    meet(side);
    sink_check(&sink, 2);
    sink_close(&sink, side);
}

TEST(cross_memory_attach_and_membarrier_may_be_denied_from_the_start, .manual = true)
{
    meet_twice(side, forbid_reaching_into_others, NULL);
}

TEST(cross_memory_attach_and_membarrier_may_be_denied_later, .manual = true)
{
    meet_twice(side, NULL, forbid_reaching_into_others);
}

static void fill_dev_shm(void)
{
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    CHECK(mount("tiny", "/dev/shm", "tmpfs", 0, "size=4k") == 0);
    shell("head -c 4096 /dev/zero >/dev/shm/full");
}

static void remove_dev(void)
{
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    CHECK(mount("empty", "/dev", "tmpfs", MS_RDONLY, NULL) == 0);
    CHECK(access("/dev/shm", F_OK) != 0);
}

TEST(dev_shm_may_be_full_or_absent, .manual = true, .needs = OWN_NAMESPACE)
{
    meet_twice(side, side->rank ? fill_dev_shm : remove_dev, NULL);
}

TEST(without_memfd_it_falls_back_to_tcp_and_says_why, .manual = true)
{
    if (side->rank == 1)
        forbid(SYS_memfd_create, SECCOMP_RET_ERRNO | EPERM);
    open_plainly(side);
    if (side->rank == 0)
        serve(side, 1);
    else
        CHECK_CONTAINS(visit(side, NULL).path, "shared memory: Operation not permitted");
}
