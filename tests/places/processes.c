/* Forks, execs and signals in the middle of traffic. Rank 0 is the sink. */
#include "places.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    ROUNDS = 10,
    BUSY_ROUNDS = 300, /* enough for a tcp link to leave the epoll set */
};

static void be_sink(struct side *side)
{
    struct sink sink;
    sink_open(&sink, side);
    meet(side);
    uint64_t bursts = hear(side, 1);
    while (sink.received < 3 * bursts)
        step(side);
    sink_check(&sink, bursts);
    meet(side);
    sink_close(&sink, side);
}

/* Forks while a burst is under way, and waits for the child before it goes on. */
static void fork_during_traffic(struct side *side, void (*child)(struct side *), unsigned bursts)
{
    if (side->rank == 0) {
        be_sink(side);
        return;
    }
    side_listen(side, NULL, NULL);
    meet(side);
    for (unsigned round = 0; round < ROUNDS; round++) {
        struct burst burst;
        burst_start(&burst, side, side->peer);
        weft_progress(side->worker);
        await_success(spawn(side, child));
        CHECK_OK(burst_settle(&burst, side));
    }
    tell(side, 0, ROUNDS * (1 + bursts));
    meet(side);
}

static void list_descriptors(struct side *side)
{
    (void)side;
    execlp("sh", "sh", "-c",
           "! ls -l /proc/$$/fd | grep -v ' [012] -> ' | grep -E 'socket|memfd|anon_inode'", NULL);
    _exit(1);
}

TEST(no_descriptor_survives_exec, .needs = PROCESSES)
{
    struct window window = window_open(side, ALLOCATED, 100, WEFT_ACCESS_ALL, NULL);
    fork_during_traffic(side, list_descriptors, 0);
    if (side->rank == 1)
        window_close(&window);
}

static void use_own_worker(struct side *side)
{
    CHECK_OK(weft_worker_open(NULL, &side->worker));
    weft_endpoint *endpoint = side_connect(side, 0);
    CHECK_OK(burst_run(side, endpoint));
    CHECK_OK(close_endpoint(side, endpoint));
    side_close(side);
}

TEST(a_child_may_open_its_own_worker, .needs = PROCESSES)
{
    fork_during_traffic(side, use_own_worker, 1);
}

static void close_inherited_worker(struct side *side)
{
    weft_worker_close(side->worker);
}

TEST(a_child_that_closes_the_inherited_worker_harms_nothing, .needs = PROCESSES)
{
    fork_during_traffic(side, close_inherited_worker, 0);
    if (side->rank == 0)
        return;
    /* The parent's listener is still there, to leave a dial unanswered. */
    weft_endpoint *endpoint;
    CHECK_STATUS(weft_dial_wait(side->worker, published_listener(),
                                &(weft_dial_options){.timeout_ms = 100}, &endpoint),
                 WEFT_ERR_TIMEOUT);
}

/* ---- A child that outlives its parent ---- */

static void linger(struct side *side)
{
    prctl(PR_SET_PDEATHSIG, 0);
    alarm(60);
    tell(side, 0, (uint64_t)getpid());
    pause();
}

static void close_and_linger(struct side *side)
{
    weft_worker_close(side->worker);
    linger(side);
}

/* Returns the orphan at rank 0, once its parent has been killed. */
static pid_t make_orphan(struct side *side, void (*child)(struct side *))
{
    for (unsigned round = 0; round < BUSY_ROUNDS; round++)
        exchange(side, side->peer);
    if (side->rank == 1) {
        spawn(side, child);
        for (;;)
            step(side);
    }
    pid_t orphan = (pid_t)hear(side, 1);
    side_kill(1);
    return orphan;
}

static void check_death_is_noticed(struct side *side, void (*child)(struct side *))
{
    pid_t orphan = make_orphan(side, child);
    double start = now_ms();
    CHECK_STATUS(await_failure(side, side->peer), WEFT_ERR_PEER_LOST);
    CHECK_AT_MOST(now_ms() - start, short_timeout_ms() + 1000);
    CHECK(kill(orphan, SIGKILL) == 0);
}

TEST(a_parents_death_is_noticed_though_its_child_lives, .needs = PROCESSES, .short_timeout = true)
{
    check_death_is_noticed(side, linger);
}

TEST(a_parents_death_is_noticed_if_its_child_closed_the_worker, .needs = PROCESSES,
     .short_timeout = true)
{
    check_death_is_noticed(side, close_and_linger);
}

/* Rank 1 forks before it has any connection, does `then`, and is killed. */
static void check_early_child_hides_nothing(struct side *side, bool listens,
                                            void (*then)(struct side *))
{
    side_open(side, NULL);
    if (side->rank == 1) {
        weft_listener *listener;
        if (listens)
            CHECK_OK(weft_listen(side->worker, "127.0.0.1:0", NULL, &listener));
        spawn(side, linger);
        if (then)
            then(side);
        meet_idle(side);
        pause();
    }
    pid_t orphan = (pid_t)hear_idle(side, 1);
    meet_idle(side);
    side_kill(1);
    weft_op flush = {0};
    weft_flush(side_connect(side, 1), &flush);
    weft_status status = weft_wait(side->worker, &flush, stretched(10000));
    CHECK(kill(orphan, SIGKILL) == 0);
    CHECK(status == WEFT_ERR_REFUSED || status == WEFT_ERR_UNREACHABLE);
}

TEST(an_early_child_holds_no_port_of_its_parent, .manual = true, .unconnected = true)
{
    check_early_child_hides_nothing(side, false, NULL);
}

static void progress_once(struct side *side)
{
    weft_progress(side->worker);
}

TEST(an_early_child_holds_no_port_of_a_server_that_went_on, .manual = true, .unconnected = true)
{
    check_early_child_hides_nothing(side, true, progress_once);
}

static void await_readable(struct side *side)
{
    struct pollfd worker = {.fd = weft_worker_fd(side->worker), .events = POLLIN};
    CHECK_EQUAL(poll(&worker, 1, stretched(10000)), 1);
    progress_once(side);
}

TEST(a_fork_rouses_a_sleeping_server_to_keep_its_ports, .manual = true, .unconnected = true)
{
    check_early_child_hides_nothing(side, true, await_readable);
}

TEST(an_early_child_does_not_hide_the_death_of_a_connected_server, .manual = true,
     .short_timeout = true)
{
    side_open(side, NULL);
    if (side->rank == 1) {
        weft_listener *listener;
        CHECK_OK(weft_listen(side->worker, "127.0.0.1:0", NULL, &listener));
        spawn(side, linger);
    }
    meet_idle(side);
    side->peer = side_connect(side, !side->rank);
    exchange(side, side->peer);
    while (side->rank == 1)
        step(side);
    pid_t orphan = (pid_t)hear(side, 1);
    side_kill(1);
    CHECK_STATUS(await_failure(side, side->peer), WEFT_ERR_PEER_LOST);
    CHECK(kill(orphan, SIGKILL) == 0);
}

/* ---- Daemons ---- */

static unsigned daemon_forks;

static void do_nothing(struct side *side)
{
    (void)side;
}

/* The process that opens the worker and listens exits, and a descendant serves. Other children come
 * and go before. */
static void daemonize(struct side *side)
{
    side_open(side, NULL);
    side_listen(side, NULL, &(weft_listen_options){.on_request = accept_anyone});
    await_success(spawn(side, do_nothing));
    progress_once(side);
    await_success(spawn(side, close_inherited_worker));
    for (unsigned i = 0; i < daemon_forks; i++) {
        pid_t parent = getpid();
        if (fork())
            return;
        alarm(60);
        while (getppid() == parent)
            sleep_for(1);
    }
    tell(side, 1, 0);
    serve(side, 2);
}

static void check_daemon_serves(struct side *side, unsigned forks)
{
    daemon_forks = forks;
    if (side->rank == 0) {
        CHECK(prctl(PR_SET_CHILD_SUBREAPER, 1) == 0);
        await_success(spawn(side, daemonize));
        for (int status; forks--;)
            CHECK(wait(&status) > 0 && status == 0);
    } else {
        side_open(side, NULL);
        hear(side, 0);
        visit(side, published_listener());
        visit(side, NULL);
    }
}

TEST(a_server_may_become_a_daemon_after_it_listens, .manual = true)
{
    check_daemon_serves(side, 1);
}

TEST(a_server_may_become_a_daemon_by_forking_twice, .manual = true)
{
    check_daemon_serves(side, 2);
}

/* ---- A process that ends without closing its worker ---- */

static struct side *doomed;

static void wait_for_death(weft_op *op)
{
    (void)op;
    tell(doomed, 0, 0);
    pause();
}

/* Rank 1 is killed inside the callback for one message. Returns what a drain then says. */
static weft_status drain_after_death(struct side *side, bool one_more)
{
    exchange(side, side->peer);
    if (side->rank == 1) {
        weft_op receive = {.callback = wait_for_death};
        CHECK_STATUS(weft_recv(side->worker, side->peer, 1, WEFT_TAG_EXACT, NULL, 0, &receive),
                     WEFT_PENDING);
        tell(side, 0, 0);
        for (doomed = side;;)
            step(side);
    }
    hear(side, 1);
    CHECK_OK(send_message(side, side->peer, 1, 0));
    hear(side, 1);
    if (one_more)
        CHECK_OK(send_message(side, side->peer, 2, 8));
    side_kill(1);
    await_failure(side, side->peer);
    return weft_worker_drain(side->worker);
}

TEST(a_peer_that_dies_having_read_everything_has_lost_nothing, .needs = PROCESSES | HOST_KERNEL)
{
    CHECK_OK(drain_after_death(side, false));
}

TEST(a_peer_that_dies_with_a_message_unread_has_lost_it, .needs = PROCESSES, .short_timeout = true)
{
    CHECK_STATUS(drain_after_death(side, true), WEFT_ERR_PEER_LOST);
}

/* ---- Signals ---- */

static volatile sig_atomic_t signals;

static void count_signal(int number)
{
    (void)number;
    signals++;
}

TEST(a_thousand_signals_a_second_cause_no_error, .needs = PROCESSES)
{
    struct itimerval often = {{0, 1000}, {0, 1000}};
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = count_signal}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &often, NULL) == 0);
    if (side->rank == 0) {
        be_sink(side);
    } else {
        meet(side);
        uint64_t bursts = 0;
        for (; signals < 300; bursts++) {
            weft_endpoint *endpoint = side_connect(side, 0);
            CHECK_OK(burst_run(side, endpoint));
            CHECK_OK(close_endpoint(side, bursts ? endpoint : side->peer));
            if (!bursts)
                CHECK_OK(close_endpoint(side, endpoint));
        }
        tell(side, 0, bursts);
        meet(side);

        /* Nor does a signal end a wait early. */
        weft_op timer = {0};
        double start = now_ms();
        CHECK_STARTED(weft_timer(side->worker, 10000, &timer));
        CHECK_STATUS(weft_wait(side->worker, &timer, 100), WEFT_ERR_TIMEOUT);
        CHECK(now_ms() - start >= 100);
    }
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
}

TEST(writing_to_a_dead_peer_raises_no_sigpipe, .needs = PROCESSES, .short_timeout = true)
{
    CHECK(signal(SIGPIPE, SIG_DFL) != SIG_ERR);
    exchange(side, side->peer);
    if (side->rank == 1)
        for (;;)
            step(side);
    run_for(side, 20); /* so that the peer sleeps, and a shm send must wake it */
    side_kill(1);
    struct transfer sends[20];
    for (size_t i = 0; i < COUNT_OF(sends); i++) {
        start_active(&sends[i], side->peer, 100 * KIB, i);
        sleep_for(1);
    }
    CHECK_STATUS(await_failure(side, side->peer), WEFT_ERR_PEER_LOST);
    for (size_t i = 0; i < COUNT_OF(sends); i++)
        settle(side, &sends[i]);
}
