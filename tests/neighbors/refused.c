/* Where the single copy is refused, the bytes go another way, and the endpoint says why. Each case
 * is played by a child of each side, since most cannot be undone. */
#include "neighbors.h"

#include <errno.h>
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct shape shape = {200, 32 * KIB};

static struct refusal {
    int rank; /* that makes the change */
    void (*change)(void);
    const char *texts[2]; /* of each rank */
    bool is_late;         /* it comes when some of the bytes have been copied */
    enum errand first;
} refusal;

static unsigned action; /* of seccomp */

static void change_at(struct side *side, bool late)
{
    if (side->rank == refusal.rank && late == refusal.is_late && refusal.change)
        refusal.change();
}

static void own(struct side *side)
{
    struct window source =
        window_open(side, REGISTERED, shape_bytes(shape), WEFT_ACCESS_READ, NULL);
    struct window sink =
        window_open(side, REGISTERED, shape_extent(shape), WEFT_ACCESS_WRITE, NULL);
    struct transfer send;
    fill(source.bytes, source.length, 1);
    start_send(&send, side->peer, 2, source.length);
    tell(side, 1, source.key);
    tell(side, 1, sink.key);
    hear_idle(side, 1);
    change_at(side, true);
    tell(side, 1, 0);
    hear_idle(side, 1);
    CHECK_OK(settle(side, &send));
    hear(side, 1);
    check_scattered(sink.bytes, shape, 3);
    window_close(&source);
    window_close(&sink);
}

static void copy(struct side *side)
{
    weft_key source = hear_idle(side, 0), sink = hear_idle(side, 0);
    struct list_transfer put;
    struct transfer get, receive;
    list_prepare(&put, PUTS, shape, 3);
    weft_op *ops[] = {[LONG_PUT] = &put.transfer.op, [LONG_GET] = &get.op, [RECEIVE] = &receive.op};
    for (unsigned i = 0; i < 3; i++) {
        enum errand errand = LONG_PUT + (refusal.first - LONG_PUT + i) % 3;
        if (errand == LONG_PUT)
            list_start(&put, side->peer, sink, 0);
        else if (errand == LONG_GET)
            start_get(&get, side->peer, source, 0, shape_bytes(shape), 1);
        else
            start_recv(&receive, side, side->peer, 2, shape_bytes(shape));
        if (i)
            continue;
        while (refusal.is_late && copies.count < (errand == RECEIVE ? 3U : 8U))
            weft_progress(side->worker);
        CHECK_STATUS(ops[errand]->status, WEFT_PENDING);
        tell(side, 0, 0);
        hear_idle(side, 0);
        change_at(side, true);
        run_for(side, 2);
    }
    run_for(side, 2);
    tell(side, 0, 0);
    CHECK_OK(list_settle(side, &put));
    CHECK_OK(settle(side, &get));
    CHECK_OK(settle(side, &receive));
    tell(side, 0, 0);
}

static void transfer(struct side *side)
{
    note("late %d, first errand %d, action %#x", refusal.is_late, refusal.first, action);
    pair_open(side, NULL);
    copies.count = 0;
    (side->rank ? copy : own)(side);
    CHECK_CONTAINS(single_copy_of(side->peer), refusal.texts[side->rank]);
    exchange(side, side->peer);
    pair_close(side);
}

/* The first change may be a PID namespace, which only a child enters. */
static void change_and_transfer(struct side *side)
{
    change_at(side, false);
    await_success(spawn(side, transfer));
}

static void play(struct side *side, int rank, void (*change)(void), const char *owner_text,
                 const char *copier_text)
{
    refusal = (struct refusal){rank, change, {owner_text, copier_text}, false, LONG_PUT};
    await_success(spawn(side, change_and_transfer));
}

static void play_early_and_late(struct side *side, int rank, void (*change)(void), const char *text)
{
    play(side, rank, change, "yes", text);
    refusal.is_late = true;
    for (; refusal.first < ERRANDS; refusal.first++)
        await_success(spawn(side, transfer));
}

static void switch_off(void)
{
    setenv("WEFT_SINGLE_COPY", "off", 1);
}

TEST(the_setting_on_either_side_turns_it_off_for_both, .manual = true)
{
    const char *ours = "no: WEFT_SINGLE_COPY is off",
               *theirs = "no: the peer has WEFT_SINGLE_COPY off";
    play(side, 0, NULL, "yes", "yes");
    play(side, 0, switch_off, ours, theirs);
    play(side, 1, switch_off, theirs, ours);
}

enum { NOBODY = 65534 };

static void become_nobody(void)
{
    CHECK(setuid(NOBODY) == 0);
}

/* Without root only one user is mapped, and an unmapped one is the nearest thing. */
static void become_unmapped(void)
{
    CHECK(unshare(CLONE_NEWUSER) == 0);
}

TEST(another_user_falls_back, .manual = true, .needs = OWN_NAMESPACE)
{
    const char *text = "no: the peer runs as another user";
    bool is_mapped = seteuid(NOBODY) == 0;
    CHECK(seteuid(0) == 0 && prctl(PR_SET_DUMPABLE, 1) == 0);
    for (int rank = 0; is_mapped && rank < 2; rank++)
        play(side, rank, become_nobody, text, text);
    play(side, 1, become_unmapped, "yes", "no: the kernel refuses");
}

static void leave_pid_namespace(void)
{
    CHECK(unshare(CLONE_NEWPID) == 0);
}

TEST(another_pid_namespace_falls_back, .manual = true, .needs = OWN_NAMESPACE)
{
    const char *text = "no: the peer is in another PID namespace";
    play(side, 0, leave_pid_namespace, text, text);
    play(side, 1, leave_pid_namespace, text, text);
}

static void forbid_writes(void)
{
    forbid(SYS_process_vm_writev, action);
}

static void forbid_copies(void)
{
    forbid(SYS_process_vm_readv, action);
    forbid_writes();
}

TEST(seccomp_with_an_errno_a_trap_or_a_kill_falls_back, .manual = true)
{
    const unsigned actions[] = {SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ERRNO | ENOSYS,
                                SECCOMP_RET_TRAP, SECCOMP_RET_KILL_THREAD,
                                SECCOMP_RET_KILL_PROCESS};
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        action = actions[i];
        play_early_and_late(side, 1, forbid_copies, "seccomp");
        play(side, 1, forbid_writes, "yes", "seccomp");
    }
}

static void hide(void)
{
    CHECK(prctl(PR_SET_DUMPABLE, 0) == 0);
}

/* Root may read any process. Without its rights, Yama may refuse too, which is no matter here. */
TEST(an_owner_that_is_not_dumpable_falls_back, .manual = true, .needs = OWN_NAMESPACE)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3];
    CHECK(syscall(SYS_capget, &header, rights) == 0);
    if (side->rank)
        rights[0].effective &= ~(1U << CAP_SYS_PTRACE);
    CHECK(syscall(SYS_capset, &header, rights) == 0);
    if (access("/proc/sys/kernel/yama", F_OK) == 0)
        play(side, 0, hide, "yes", "not dumpable");
    else
        play_early_and_late(side, 0, hide, "not dumpable");
}

/* Once the sender is known to be away, receives do not ask it for their bytes. */
TEST(every_receive_that_was_to_read_asks_after_a_refusal, .manual = true)
{
    struct transfer transfers[3];
    pair_open(side, NULL);
    if (side->rank == 0) {
        for (uint64_t tag = 0; tag < COUNT_OF(transfers); tag++)
            start_send_with(&transfers[tag], side->peer, tag, MIB,
                            (weft_send_options){.flags = WEFT_SYNCHRONOUS});
        tell(side, 1, 0);
        hear_idle(side, 1);
        CHECK_OK(settle(side, transfers));
    } else {
        hear_idle(side, 0);
        await_message(side, 2);
        CHECK_OK(recv_message(side, side->peer, 0, MIB));
        for (uint64_t tag = 1; tag < COUNT_OF(transfers); tag++)
            start_recv(&transfers[tag], side, side->peer, tag, MIB);
        forbid(SYS_process_vm_readv, SECCOMP_RET_ERRNO | EPERM);
        run_until_quiet(side);
        tell(side, 0, 0);
    }
    for (size_t i = 1; i < COUNT_OF(transfers); i++)
        CHECK_OK(settle(side, &transfers[i]));
    pair_close(side);
}
