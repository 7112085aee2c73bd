/* A full node on shm: one program, built for Weft or, with WITH_UCX, for UCX.
 *
 *   node all-to-all PROCESSES
 *       Every process sends every other 8 B, 4 KiB and 256 KiB, several times. Prints the job's
 *       shared memory and all its memory, in bytes; and for each size the time of one message.
 *   node quiet LINKS CPU CPU
 *       A worker polls, and its peers send 8 B in turn after a long silence. Prints the median and
 *       the 90th percentile of the nanoseconds from the call that sends to the end of the receive.
 */
#ifdef WITH_UCX
#include "ucx_calls.h"
#else
#include "weft_calls.h"
#endif

#include "process.h"

#include <inttypes.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum { LONGEST = 256 << 10, SIZES = 3, REPEATS = 3, POLLS_PER_YIELD = 64 };
enum { QUIET_PASSES = 2, GAP_NS = 200000, STRIDE = 7919 };

static const size_t sizes[SIZES] = {8, 4096, LONGEST};

/* All processes share the buffers too, so that the job's memory is the library's. */
static struct board {
    alignas(128) atomic_uint arrivals;
    alignas(128) atomic_uint heard;
    char sent[LONGEST], received[LONGEST];
    address_t addresses[];
} * board;

/* ---- All to all ---- */

struct rank {
    unsigned number, count, meetings;
    worker_t *worker;
    endpoint_t **peers;
    op_t *receives, *sends;
};

static void poll_and_yield(worker_t *worker)
{
    for (unsigned i = 0; i < POLLS_PER_YIELD; i++)
        progress(worker);
    sched_yield();
}

static void meet(struct rank *rank)
{
    rank->meetings++;
    for (board->arrivals++; board->arrivals < rank->meetings * rank->count;)
        poll_and_yield(rank->worker);
}

/* Returns the nanoseconds that the job took. */
static uint64_t exchange(struct rank *rank, size_t size)
{
    for (unsigned i = 1; i < rank->count; i++)
        start_receive(rank->worker, size, board->received, size, &rank->receives[i]);
    meet(rank);
    uint64_t start = now_ns();
    for (unsigned i = 1; i < rank->count; i++)
        start_send(rank->peers[i], size, board->sent, size, false, &rank->sends[i]);
    for (unsigned i = 1; i < rank->count; i++)
        while (is_open(&rank->receives[i]) || is_open(&rank->sends[i]))
            poll_and_yield(rank->worker);
    meet(rank);
    return now_ns() - start;
}

/* A process's share of the pages that it maps, by a line of its smaps_rollup. */
static uint64_t share_of(pid_t process, const char *name)
{
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/smaps_rollup", (int)process);
    FILE *file = fopen(line, "re");
    if (!file)
        fail("cannot read a process's smaps_rollup");
    uint64_t kibibytes = 0;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, name, strlen(name)) == 0)
            kibibytes = strtoull(line + strlen(name), NULL, 10);
    fclose(file);
    return kibibytes << 10;
}

static void talk(struct rank *rank, uint64_t times[SIZES])
{
    rank->worker = open_worker(SHM, false, &board->addresses[rank->number]);
    rank->peers = allocate(rank->count, sizeof(endpoint_t *));
    rank->receives = allocate(rank->count, sizeof(op_t));
    rank->sends = allocate(rank->count, sizeof(op_t));
    meet(rank);
    for (unsigned i = 1; i < rank->count; i++)
        rank->peers[i] = reach(rank->worker, &board->addresses[(rank->number + i) % rank->count]);
    for (unsigned size = 0; size < SIZES; size++) {
        exchange(rank, sizes[size]);
        for (unsigned repeat = 0; repeat < REPEATS; repeat++)
            times[size] += exchange(rank, sizes[size]);
    }
}

static void all_to_all(unsigned count)
{
    static struct rank rank;
    uint64_t times[SIZES] = {0}, shared = 0, private = 0;
    pid_t *processes = allocate(count, sizeof *processes);
    rank.count = count;
    processes[0] = getpid();
    for (unsigned number = 1; number < count && !rank.number; number++)
        if (!(processes[number] = spawn()))
            rank.number = number;
    talk(&rank, times);
    while (rank.number)
        pause();

    for (unsigned number = 0; number < count; number++) {
        shared += share_of(processes[number], "Pss_Shmem:");
        private += share_of(processes[number], "Pss_Anon:");
    }
    printf("%" PRIu64 " %" PRIu64, shared, shared + private);
    for (unsigned size = 0; size < SIZES; size++)
        printf(" %.0f", (double)times[size] / REPEATS / count / (count - 1));
    printf("\n");
    for (unsigned number = 1; number < count; number++)
        reap(processes[number]);
    free(processes);
}

/* ---- A quiet link ---- */

/* The first pass makes the connections. Each later one takes LINKS times GAP_NS. */
static _Noreturn void speak(unsigned links)
{
    static address_t unused;
    static op_t send;
    worker_t **workers = allocate(links, sizeof(worker_t *));
    endpoint_t **to_hub = allocate(links, sizeof(endpoint_t *));
    while (!board->arrivals)
        sched_yield();
    for (unsigned turn = 0; turn < (1 + QUIET_PASSES) * links; turn++) {
        size_t link = (size_t)turn * STRIDE % links;
        if (turn < links) {
            workers[link] = open_worker(SHM, false, &unused);
            to_hub[link] = reach(workers[link], &board->addresses[0]);
        }
        for (uint64_t end = now_ns() + GAP_NS; now_ns() < end;)
            progress(workers[link]);
        uint64_t sent_at = now_ns();
        start_send(to_hub[link], 0, &sent_at, sizeof sent_at, false, &send);
        while (is_open(&send) || board->heard <= turn)
            progress(workers[link]);
    }
    for (;;)
        pause();
}

static int compare(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static void quiet(unsigned links, const char *hub_cpu, const char *peers_cpu)
{
    static op_t receive;
    pid_t child = spawn();
    pin(child ? hub_cpu : peers_cpu);
    if (!child)
        speak(links);
    size_t samples = (size_t)QUIET_PASSES * links;
    uint64_t *delays = allocate(links + samples, sizeof *delays), sent_at;
    worker_t *hub = open_worker(SHM, false, &board->addresses[0]);
    board->arrivals++;
    for (size_t turn = 0; turn < links + samples; turn++, board->heard++) {
        for (start_receive(hub, 0, &sent_at, sizeof sent_at, &receive); is_open(&receive);)
            progress(hub);
        delays[turn] = now_ns() - sent_at;
    }
    qsort(delays + links, samples, sizeof *delays, compare);
    printf("%" PRIu64 " %" PRIu64 "\n", delays[links + samples / 2],
           delays[links + samples * 9 / 10]);
    reap(child);
    free(delays);
}

int main(int argc, char **argv)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);

    unsigned count = argc > 2 ? (unsigned)strtoul(argv[2], NULL, 10) : 0;
    board = mmap(NULL, sizeof *board + count * sizeof(address_t), PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        fail("out of memory");
    if (count > 1 && argc == 3 && strcmp(argv[1], "all-to-all") == 0)
        all_to_all(count);
    else if (count && argc == 5 && strcmp(argv[1], "quiet") == 0)
        quiet(count, argv[3], argv[4]);
    else
        fail("usage: node all-to-all PROCESSES, or node quiet LINKS CPU CPU");
    return 0;
}
