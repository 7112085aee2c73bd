/* How soon a worker that never sleeps hears each peer, counted in rounds and system calls.
 *
 * All workers are in this thread, so a message is there before the count starts. A slow machine
 * only makes the rounds fewer, since the loop also looks at everything by the clock. */
#include "unit.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <weft.h>

enum { CROWD = 100, BUSY_TAG = 1, NEWS_TAG = 2, IDLE_TAG = 3 };
enum { WARM_SOCKET_ROUNDS = 256, ANY_PEER_ROUNDS = 8192, ROUNDS_PER_CALL = 8 };

/* ---- The system calls with which a round looks for work ---- */

#define INTERPOSED __attribute__((visibility("default")))

static unsigned system_calls;
static int last_read; /* the descriptor */

INTERPOSED int counted_epoll_wait(int fd, struct epoll_event *events, int count,
                                  int timeout) __asm__("epoll_wait");
INTERPOSED ssize_t counted_recv(int fd, void *bytes, size_t length, int flags) __asm__("recv");

int counted_epoll_wait(int fd, struct epoll_event *events, int count, int timeout)
{
    system_calls++;
    return epoll_pwait(fd, events, count, timeout, NULL);
}

ssize_t counted_recv(int fd, void *bytes, size_t length, int flags)
{
    system_calls++;
    ssize_t got = recvfrom(fd, bytes, length, flags, NULL, NULL);
    if (got > 0)
        last_read = fd;
    return got;
}

/* ---- A hub and its peers ---- */

struct peer {
    weft_worker *worker;
    weft_endpoint *hub;
    int hubs_socket; /* on tcp, else -1 */
};

static weft_worker *hub;
static weft_address hub_address;
static struct peer peers[CROWD + 2];
static size_t peer_count;

static int open_hub(void **state)
{
    (void)state;
    return weft_worker_open(&(weft_worker_options){.transports = "shm,tcp"}, &hub) ||
           weft_worker_address(hub, &hub_address);
}

static int close_all(void **state)
{
    (void)state;
    while (peer_count)
        weft_worker_abort(peers[--peer_count].worker);
    weft_worker_abort(hub);
    return 0;
}

static void serve(struct peer *peer)
{
    weft_op flush = {0};
    for (weft_flush(peer->hub, &flush); flush.status == WEFT_PENDING;) {
        last_read = peer->hubs_socket;
        weft_progress(hub);
        peer->hubs_socket = last_read;
        weft_progress(peer->worker);
    }
    assert_int_equal(flush.status, WEFT_OK);
}

static struct peer *add_peer(const char *transport)
{
    struct peer *peer = &peers[peer_count++];
    weft_endpoint_info info;
    assert_int_equal(
        weft_worker_open(&(weft_worker_options){.transports = transport}, &peer->worker), WEFT_OK);
    assert_int_equal(weft_connect(peer->worker, &hub_address, &peer->hub), WEFT_OK);
    serve(peer);
    if (strcmp(transport, "tcp") != 0)
        peer->hubs_socket = -1;
    weft_endpoint_query(peer->hub, &info);
    assert_string_equal(info.transport, transport);
    return peer;
}

static void expect(weft_op *receive, uint64_t tag)
{
    *receive = (weft_op){0};
    assert_int_equal(weft_recv(hub, NULL, tag, WEFT_TAG_EXACT, NULL, 0, receive), WEFT_PENDING);
}

/* The message has left on return. A peer that lacks credit needs rounds of the hub's. */
static void say(struct peer *peer, uint64_t tag)
{
    weft_status status;
    while ((status = weft_send(peer->hub, tag, NULL, 0, NULL)) == WEFT_ERR_AGAIN)
        weft_progress(hub), weft_progress(peer->worker);
    assert_int_equal(status, WEFT_OK);
    weft_progress(peer->worker);
}

/* One round of the hub, which finds a message from `busy` unless that is NULL. Returns how many
 * rounds it took to get that message. */
static unsigned run_round(struct peer *busy)
{
    static weft_op receive;
    unsigned rounds = 0;
    if (busy) {
        expect(&receive, BUSY_TAG);
        say(busy, BUSY_TAG);
    }
    do
        weft_progress(hub);
    while (++rounds <= ANY_PEER_ROUNDS && busy && receive.status == WEFT_PENDING);
    assert_in_range(rounds, 1, ANY_PEER_ROUNDS);
    return rounds;
}

static void run_rounds(struct peer *busy, unsigned count)
{
    while (count--)
        run_round(busy);
}

/* The kernel may hand a packet over later than the call that sent it. */
static void await_kernel(const struct peer *peer)
{
    if (peer->hubs_socket >= 0)
        assert_int_equal(poll(&(struct pollfd){peer->hubs_socket, POLLIN, 0}, 1, 20000), 1);
}

static void check_heard(struct peer *peer, struct peer *busy, unsigned most_rounds)
{
    static weft_op receive;
    unsigned rounds = 0;
    expect(&receive, NEWS_TAG);
    say(peer, NEWS_TAG);
    if (receive.status == WEFT_PENDING)
        await_kernel(peer);
    while (receive.status == WEFT_PENDING && rounds <= most_rounds)
        rounds += run_round(busy);
    assert_in_range(rounds, 0, most_rounds);
    assert_int_equal(receive.status, WEFT_OK);
}

/* Some milliseconds, in which the kernel's coarse clock ticks. */
static void compute(void)
{
    struct timespec before, after;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &before);
    do {
        usleep(5000);
        clock_gettime(CLOCK_MONOTONIC_COARSE, &after);
    } while (after.tv_nsec == before.tv_nsec);
}

static void let_links_cool(struct peer *busy)
{
    for (int tick = 0; tick < 6; tick++) {
        compute();
        run_rounds(busy, 600);
    }
}

/* ---- Shared memory beside sockets ---- */

static void busy_memory_does_not_starve_a_quiet_socket(void **state)
{
    (void)state;
    struct peer *busy = add_peer("shm"), *remote[] = {add_peer("tcp"), add_peer("tcp")};
    for (unsigned i = 0; i < 12; i++) {
        run_rounds(busy, 10000 + 397 * i);
        check_heard(remote[i % 2], busy, ANY_PEER_ROUNDS);
    }
}

static void busy_memory_hardly_delays_a_warm_socket(void **state)
{
    (void)state;
    struct peer *busy = add_peer("shm"), *remote = add_peer("tcp");
    run_rounds(busy, 2000);
    for (unsigned i = 0; i < 200; i++) {
        check_heard(remote, busy, i < 20 ? ANY_PEER_ROUNDS : WARM_SOCKET_ROUNDS);
        run_rounds(busy, i % 37);
    }
}

static uint64_t cpu_nanoseconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;
}

/* The looks that the clock calls for come on top, and are most of them under a sanitizer. */
static void a_warm_socket_costs_busy_memory_few_system_calls(void **state)
{
    (void)state;
    enum { BURSTS = 100, ROUNDS = 200, NANOSECONDS_PER_CALL = 3000 };
    struct peer *busy = add_peer("shm"), *remote = add_peer("tcp");
    uint64_t calls = 0, spent = 0;
    run_rounds(busy, 2000);
    for (unsigned burst = 0; burst < BURSTS; burst++) {
        check_heard(remote, busy, ANY_PEER_ROUNDS);
        uint64_t start = cpu_nanoseconds();
        system_calls = 0;
        run_rounds(busy, ROUNDS);
        calls += system_calls;
        spent += cpu_nanoseconds() - start;
    }
    assert_in_range(calls, 1, BURSTS * ROUNDS / ROUNDS_PER_CALL + spent / NANOSECONDS_PER_CALL);
}

/* ---- Many peers ---- */

static void add_crowd(void)
{
    for (size_t i = 0; i < CROWD; i++)
        add_peer("shm");
}

/* The stride keeps the order of speakers apart from the order in which the hub looks. */
static void hear_each(struct peer *busy)
{
    for (size_t i = 0; i < CROWD; i++)
        check_heard(&peers[i * 37 % CROWD], busy, ANY_PEER_ROUNDS);
}

static void any_of_a_hundred_peers_is_heard_soon_warm_or_cold(void **state)
{
    (void)state;
    add_crowd();
    struct peer *company[2] = {NULL, add_peer("shm")};
    for (size_t i = 0; i < 2; i++) {
        let_links_cool(company[i]);
        for (int pass = 0; pass < 3; pass++)
            hear_each(company[i]);
    }
}

/* ---- A program that seldom calls ---- */

static void check_ends_in_two_calls(const weft_op *op, weft_status expected)
{
    for (int call = 0; call < 2 && op->status == WEFT_PENDING; call++) {
        compute();
        weft_progress(hub);
    }
    assert_int_equal(op->status, expected);
}

static void a_rare_caller_sees_a_timer(void **state)
{
    (void)state;
    static weft_op timer;
    struct peer *busy = add_peer("shm");
    for (unsigned i = 0; i < 4; i++) {
        run_rounds(i % 2 ? busy : NULL, 5000);
        assert_int_equal(weft_timer(hub, 1, &timer), WEFT_PENDING);
        check_ends_in_two_calls(&timer, WEFT_OK);
    }
}

static void a_rare_caller_sees_any_peers_message(void **state)
{
    (void)state;
    static weft_op receive;
    add_crowd();
    add_peer("tcp");
    struct peer *busy = add_peer("shm");
    for (int warm = 0; warm < 2; warm++) {
        for (size_t i = 0; i <= CROWD; i += CROWD / 4) {
            if (warm)
                hear_each(busy);
            else
                let_links_cool(busy);
            expect(&receive, NEWS_TAG);
            say(&peers[i], NEWS_TAG);
            if (receive.status == WEFT_PENDING)
                await_kernel(&peers[i]);
            check_ends_in_two_calls(&receive, WEFT_OK);
        }
    }
}

static _Noreturn void greet_and_linger(const char *transport)
{
    struct peer peer;
    weft_op send = {0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (weft_worker_open(&(weft_worker_options){.transports = transport}, &peer.worker) ||
        weft_connect(peer.worker, &hub_address, &peer.hub))
        _exit(1);
    weft_send(peer.hub, NEWS_TAG, NULL, 0, &send);
    for (;;)
        weft_worker_wait(peer.worker, WEFT_FOREVER);
}

static void a_rare_caller_sees_a_peer_die(void **state)
{
    (void)state;
    static const char *const transports[] = {"shm", "tcp"};
    static weft_op receive;
    struct peer *busy = add_peer("shm");
    for (size_t i = 0; i < COUNT_OF(transports); i++) {
        pid_t child = fork();
        assert_true(child >= 0);
        if (!child)
            greet_and_linger(transports[i]);
        expect(&receive, NEWS_TAG);
        assert_int_equal(weft_wait(hub, &receive, 20000), WEFT_OK);
        struct peer victim = {.hubs_socket = strcmp(transports[i], "tcp") == 0 ? last_read : -1};
        weft_recv(hub, receive.received.sender, IDLE_TAG, WEFT_TAG_EXACT, NULL, 0, &receive);
        run_rounds(busy, 10000);
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
        await_kernel(&victim);
        check_ends_in_two_calls(&receive, WEFT_ERR_PEER_LOST);
    }
}

#define WITH_HUB(test) cmocka_unit_test_setup_teardown(test, open_hub, close_all)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_HUB(busy_memory_does_not_starve_a_quiet_socket),
        WITH_HUB(busy_memory_hardly_delays_a_warm_socket),
        WITH_HUB(a_warm_socket_costs_busy_memory_few_system_calls),
        WITH_HUB(any_of_a_hundred_peers_is_heard_soon_warm_or_cold),
        WITH_HUB(a_rare_caller_sees_a_timer),
        WITH_HUB(a_rare_caller_sees_any_peers_message),
        WITH_HUB(a_rare_caller_sees_a_peer_die),
    };
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    clearenv();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
