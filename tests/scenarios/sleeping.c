/* Blocking use: no wake-up is lost, and no CPU is used while there is nothing to do. */
#include "support/traffic.h"
#include "support/usage.h"

#include <sched.h>
#include <unistd.h>

/* Pins this process to the nth CPU that it may use, or to the last if there are fewer. */
static void pin(int nth)
{
    cpu_set_t allowed, chosen;
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    for (int cpu = 0; cpu < CPU_SETSIZE && nth >= 0; cpu++) {
        if (CPU_ISSET(cpu, &allowed)) {
            CPU_ZERO(&chosen);
            CPU_SET(cpu, &chosen);
            nth--;
        }
    }
    CHECK(sched_setaffinity(0, sizeof chosen, &chosen) == 0);
}

/* Gaps from nothing to past any spinning, so that messages meet every stage of falling asleep. */
static void pause_at_random(struct side *side)
{
    if (random_below(side, 50) == 0)
        usleep(random_below(side, 2000));
    double end = now_ms() + (double)random_below(side, 1 << random_below(side, 18)) / 1e6;
    while (now_ms() < end)
        continue;
}

static void ping_pong_with_gaps(struct side *side)
{
    for (uint64_t turn = 0; turn < 2 * scaled(4000); turn++) {
        uint64_t value = turn;
        weft_op op = {0};
        if ((int)(turn % 2) == side->rank) {
            pause_at_random(side);
            weft_send(side->peer, 1, &value, sizeof value, &op);
        } else {
            weft_recv(side->worker, NULL, 1, WEFT_TAG_EXACT, &value, sizeof value, &op);
        }
        while (turn / 500 % 2 && op.status == WEFT_PENDING)
            step_on_descriptor(side);
        CHECK_OK(weft_wait(side->worker, &op, WEFT_FOREVER));
        CHECK_EQUAL(value, turn);
    }
}

TEST(a_blocking_ping_pong_never_stalls_on_one_core, .needs = PROCESSES, .seconds = 120)
{
    pin(0);
    ping_pong_with_gaps(side);
}

TEST(a_blocking_ping_pong_never_stalls_on_two_cores, .needs = PROCESSES, .seconds = 120)
{
    pin(side->rank);
    ping_pong_with_gaps(side);
}

TEST(a_sender_that_waits_for_room_is_woken, .needs = PROCESSES, .options.receive_budget = 64 * KIB)
{
    for (size_t i = 0; i < scaled(5000); i++) {
        if (side->rank == 0)
            pause_at_random(side);
        CHECK_OK((side->rank ? send_message : recv_message)(side, side->peer, i, i * 37 % 5000));
    }
}

TEST(an_idle_worker_sleeps_also_after_its_peer_has_left, .needs = PROCESSES)
{
    exchange(side, side->peer);
    check_sleeps(side);
    if (side->rank)
        side_leave(side);
    side_await_exit(side, 1);
    check_sleeps(side);
}

TEST(a_worker_sleeps_while_it_is_still_connecting, .needs = PROCESSES)
{
    if (side->rank == 0) {
        hear_idle(side, 1);
        return;
    }
    struct transfer send;
    start_send(&send, side->peer, 1, 8);
    check_sleeps(side);
    CHECK_STATUS(send.op.status, WEFT_PENDING);
    tell(side, 0, 0);
    CHECK_OK(settle(side, &send));
}

static void sleep_while_held_back(struct side *side, bool receiver_progresses)
{
    exchange(side, side->peer);
    if (side->rank == 0) {
        tell(side, 1, 0);
        uint64_t count = (receiver_progresses ? hear : hear_idle)(side, 1);
        for (uint64_t i = 0; i < count; i++)
            CHECK_OK(recv_message(side, NULL, i, 2000));
        return;
    }
    struct transfer send;
    uint64_t count = 0;
    hear(side, 0);
    for (;; CHECK_OK(settle(side, &send))) {
        start_send(&send, side->peer, count++, 2000);
        while (send.op.status == WEFT_PENDING && weft_worker_wait(side->worker, 50) == WEFT_OK)
            continue;
        if (send.op.status == WEFT_PENDING)
            break;
    }
    check_sleeps(side);
    tell(side, 0, count);
    CHECK_OK(settle(side, &send));
}

TEST(a_worker_sleeps_while_it_is_out_of_credit, .needs = PROCESSES,
     .options.receive_budget = 64 * KIB)
{
    sleep_while_held_back(side, true);
}

TEST(a_worker_sleeps_while_its_peer_reads_nothing, .needs = PROCESSES)
{
    sleep_while_held_back(side, false);
}
