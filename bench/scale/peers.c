/* What peers cost: to start with, known, idle, all talking, and beside a ping-pong. */
#include "scale.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { IDLE_SHM_PEERS = 64, PINGS = 300000, LARGE = 256 << 10 };

/* Where processes leave their addresses and figures for each other. */
struct board {
    atomic_uint posted, finished;
    char listener[128];
    struct {
        weft_address address;
        size_t bytes;
    } ranks[];
};

static struct board *new_board(unsigned ranks)
{
    return allocate_shared(sizeof(struct board) + ranks * sizeof((struct board *)0)->ranks[0]);
}

static void await_count(weft_worker *worker, atomic_uint *count, unsigned wanted)
{
    while (*count < wanted) {
        if (worker)
            weft_worker_wait(worker, 5);
        else
            usleep(1000);
    }
}

static weft_worker *join(struct board *board, unsigned rank)
{
    weft_worker *worker = open_worker(NULL);
    check(weft_worker_address(worker, &board->ranks[rank].address));
    board->posted++;
    return worker;
}

static weft_endpoint *reach(weft_worker *worker, const struct board *board, unsigned rank)
{
    weft_endpoint *endpoint;
    check(weft_connect(worker, &board->ranks[rank].address, &endpoint));
    return endpoint;
}

static _Noreturn void serve(weft_worker *worker)
{
    for (;;)
        weft_worker_wait(worker, WEFT_FOREVER);
}

static void greet(weft_worker *worker, const struct board *board, unsigned rank)
{
    weft_op op = {0};
    weft_sendv(reach(worker, board, rank), 0, NULL, 0,
               &(weft_send_options){.flags = WEFT_DELIVERED}, &op);
    check(weft_wait(worker, &op, PATIENCE_MS));
}

static size_t resident_bytes(void)
{
    return status_bytes("RssAnon:") + status_bytes("RssShmem:");
}

void measure_start(unsigned count)
{
    (void)count;
    struct board *board = new_board(1);
    pid_t child = spawn();
    if (!child)
        serve(join(board, 0));
    await_count(NULL, &board->posted, 1);

    size_t before = resident_bytes();
    double start = now_ns();
    weft_worker *worker = open_worker(NULL);
    greet(worker, board, 0);
    double elapsed = now_ns() - start;
    printf("%.0f %zu\n", elapsed, resident_bytes() - before);
    reap(child);
}

static void print_each(size_t heap_before, unsigned descriptors_before, unsigned count)
{
    double bytes = (double)(heap_bytes() - heap_before);
    printf("%.0f %.2f\n", bytes / count, (double)(open_descriptors() - descriptors_before) / count);
}

void measure_known(unsigned count)
{
    weft_address *addresses = allocate(count, sizeof *addresses);
    for (unsigned i = 0; i < count; i++) {
        weft_worker *other = open_worker(NULL);
        check(weft_worker_address(other, &addresses[i]));
        weft_worker_close(other);
    }
    weft_worker *worker = open_worker(NULL);
    unsigned descriptors = open_descriptors();
    size_t heap = heap_bytes();
    for (unsigned i = 0; i < count; i++) {
        weft_endpoint *endpoint;
        check(weft_connect(worker, &addresses[i], &endpoint));
    }
    weft_progress(worker);
    print_each(heap, descriptors, count);
    free(addresses);
}

/* Starts a process that dials the board's listener `count` times, says hello and falls idle. */
static pid_t spawn_idlers(const struct board *board, const char *transports, unsigned count)
{
    pid_t child = spawn();
    if (child)
        return child;
    weft_worker *worker = open_worker(transports);
    await_count(NULL, (atomic_uint *)&board->posted, 1);
    for (unsigned i = 0; i < count; i++) {
        weft_endpoint *server;
        weft_op op = {0};
        check(weft_dial_wait(worker, board->listener, NULL, &server));
        weft_send(server, 0, NULL, 0, &op);
        check(weft_wait(worker, &op, PATIENCE_MS));
    }
    serve(worker);
}

static weft_listener *open_listener(weft_worker *worker, struct board *board)
{
    weft_listener *listener;
    check(weft_listen(worker, "127.0.0.1:0", NULL, &listener));
    snprintf(board->listener, sizeof board->listener, "%s", weft_listener_address(listener));
    check(weft_worker_address(worker, &board->ranks[0].address));
    board->posted++;
    return listener;
}

static void rest(weft_worker *worker)
{
    weft_op pause = {0};
    weft_timer(worker, 600, &pause);
    check(weft_wait(worker, &pause, PATIENCE_MS));
}

static void admit_idlers(weft_worker *worker, weft_listener *listener, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        weft_endpoint *client;
        weft_op op = {0};
        check(weft_accept_wait(listener, PATIENCE_MS, &client));
        weft_recv(worker, client, 0, 0, NULL, 0, &op);
        check(weft_wait(worker, &op, PATIENCE_MS));
    }
    rest(worker);
}

/* The first peer also pays for what all share, so counting starts after it. */
void measure_idle(unsigned count)
{
    struct board *board = new_board(1);
    pid_t child = spawn_idlers(board, NULL, count + 1);
    weft_worker *worker = open_worker(NULL);
    weft_listener *listener = open_listener(worker, board);
    admit_idlers(worker, listener, 1);
    unsigned descriptors = open_descriptors();
    size_t heap = heap_bytes();
    admit_idlers(worker, listener, count);
    print_each(heap, descriptors, count);
    reap(child);
}

/* For transports without listeners. Two workers have one connection, so each peer is a process. */
void measure_addressed(unsigned count)
{
    struct board *board = new_board(count + 1);
    pid_t *children = allocate(count + 1, sizeof *children);
    for (unsigned rank = 0; rank <= count; rank++)
        if (!(children[rank] = spawn()))
            serve(join(board, rank));
    await_count(NULL, &board->posted, count + 1);

    weft_worker *worker = open_worker(NULL);
    greet(worker, board, 0);
    unsigned descriptors = open_descriptors();
    size_t heap = heap_bytes();
    for (unsigned rank = 1; rank <= count; rank++)
        greet(worker, board, rank);
    rest(worker);
    print_each(heap, descriptors, count);
    for (unsigned rank = 0; rank <= count; rank++)
        reap(children[rank]);
    free(children);
}

/* Each rank sends every other enough to go round the largest ring twice. */
static _Noreturn void talk_to_all(struct board *board, unsigned rank, unsigned ranks)
{
    weft_worker *worker = join(board, rank);
    await_count(NULL, &board->posted, ranks);
    char *buffer = allocate(2, LARGE);
    weft_op *ops = allocate(2 * (size_t)ranks, sizeof *ops);
    for (unsigned round = 0; round < 2; round++) {
        for (size_t other = 0; other < ranks; other++) {
            if (other == rank)
                continue;
            weft_endpoint *peer = reach(worker, board, (unsigned)other);
            check(weft_recv(worker, peer, 0, 0, buffer + LARGE, LARGE, &ops[2 * other]));
            check(weft_send(peer, 0, buffer, LARGE, &ops[2 * other + 1]));
        }
        for (unsigned i = 0; i < 2 * ranks; i++)
            check(weft_wait(worker, &ops[i], PATIENCE_MS));
    }
    board->ranks[rank].bytes = status_bytes("RssShmem:");
    board->finished++;
    serve(worker);
}

void measure_all_talking(unsigned count)
{
    unsigned ranks = count + 1;
    struct board *board = new_board(ranks);
    pid_t *children = allocate(ranks, sizeof *children);
    for (unsigned rank = 0; rank < ranks; rank++)
        if (!(children[rank] = spawn()))
            talk_to_all(board, rank, ranks);
    await_count(NULL, &board->finished, ranks);
    size_t sum = 0;
    for (unsigned rank = 0; rank < ranks; rank++) {
        sum += board->ranks[rank].bytes;
        reap(children[rank]);
    }
    printf("%.0f\n", (double)sum / ranks);
    free(children);
}

static void pin(unsigned cpu)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    require(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "cannot bind to CPUs 0 and 1");
}

static void finish(weft_worker *worker, weft_op *op, bool blocking)
{
    if (blocking)
        weft_wait(worker, op, WEFT_FOREVER);
    while (op->status == WEFT_PENDING)
        weft_progress(worker);
    if (op->status != WEFT_OK)
        require(false, weft_status_text(op->status));
}

static void bounce(weft_worker *worker, weft_endpoint *peer, bool serves, unsigned count,
                   bool blocking)
{
    uint64_t ball = 0;
    weft_op op = {0};
    for (unsigned turn = serves; turn < 2 * count + serves; turn++) {
        if (turn % 2)
            weft_send(peer, 1, &ball, sizeof ball, &op);
        else
            weft_recv(worker, peer, 1, WEFT_TAG_EXACT, &ball, sizeof ball, &op);
        finish(worker, &op, blocking);
    }
}

static void ping_pong(unsigned count, unsigned pings, bool blocking, unsigned other_cpu)
{
    struct board *board = new_board(2);
    unsigned shm_count = count ? IDLE_SHM_PEERS : 0;
    pid_t children[] = {spawn_idlers(board, "tcp", count),
                        spawn_idlers(board, "shm,tcp", shm_count), spawn()};
    if (!children[2]) {
        pin(other_cpu);
        await_count(NULL, &board->finished, 1);
        weft_worker *worker = join(board, 1);
        bounce(worker, reach(worker, board, 0), false, 2 * pings, blocking);
        serve(worker);
    }
    pin(0);
    weft_worker *worker = open_worker(NULL);
    admit_idlers(worker, open_listener(worker, board), count + shm_count);
    board->finished++;
    await_count(NULL, &board->posted, 2);

    weft_endpoint *peer = reach(worker, board, 1);
    bounce(worker, peer, true, pings, blocking);
    double start = now_ns();
    bounce(worker, peer, true, pings, blocking);
    printf("%.1f\n", (now_ns() - start) / pings / 2);
    for (unsigned i = 0; i < 3; i++)
        reap(children[i]);
}

void measure_ping_pong(unsigned count)
{
    ping_pong(count, PINGS, false, 1);
}

void measure_blocking(unsigned count)
{
    ping_pong(0, PINGS / 30, true, count > 1);
}
