/* Scattered blocks: one program, built for Weft or, with WITH_UCX, for UCX. rivals.py does the same
 * work through other libraries.
 *
 *   blocks shm|tcp polling|idle CPU CPU put|get:BYTES...
 *
 * A request moves 2,000 blocks between shuffled places in two pools from malloc, and notifies the
 * target. For each job it prints the nanoseconds of one request, once the data and the count of
 * notifications have been checked. An idle target makes no call while the clock runs. */
#ifdef WITH_UCX
#include "ucx_mover.h"
#else
#include "weft_mover.h"
#endif

#include "../company/process.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

enum { BLOCKS = 2000, BLOCK_MAX = 1 << 20, WARM_UP = 2, LEAST_REQUESTS = 3, RUN_NS = 50000000 };
enum side { INITIATOR, TARGET };

struct job {
    bool puts;
    size_t size;
};

static struct board {
    atomic_uint arrivals;
    atomic_uint requests; /* of a job, once all have ended */
    struct card cards[2];
} * board;

static struct mover mover;
static enum side side;
static uint64_t *pool;
static unsigned places[2][BLOCKS];

static void meet(void)
{
    static unsigned meetings;
    meetings++;
    for (board->arrivals++; board->arrivals < 2 * meetings;)
        progress(mover.worker);
}

static void shuffle(unsigned *order)
{
    static unsigned short state[3];
    for (unsigned i = 0; i < BLOCKS; i++) {
        unsigned other = (unsigned)nrand48(state) % (i + 1);
        order[i] = order[other];
        order[other] = i;
    }
}

static bool is_source(struct job job)
{
    return job.puts == (side == INITIATOR);
}

/* The words of the source count up from 1, in the order of the list. */
static void fill_pool(struct job job)
{
    size_t words = job.size / sizeof *pool, step = is_source(job);
    for (size_t block = 0; block < BLOCKS; block++)
        for (size_t word = 0; word < words; word++)
            pool[places[side][block] * words + word] = step * (1 + block * words + word);
}

static void check_pool(struct job job)
{
    size_t words = job.size / sizeof *pool;
    for (size_t block = 0; block < BLOCKS; block++)
        for (size_t word = 0; word < words; word++)
            if (pool[places[side][block] * words + word] != 1 + block * words + word)
                fail("wrong data");
}

static double initiate(struct job job)
{
    static block_t blocks[BLOCKS];
    for (unsigned i = 0; i < BLOCKS; i++)
        blocks[i] = (block_t){.offset = places[TARGET][i] * job.size,
                              .buffer = (char *)pool + places[INITIATOR][i] * job.size,
                              .length = job.size};
    for (unsigned i = 0; i < WARM_UP; i++)
        mover_move(&mover, job.puts, blocks, BLOCKS);
    meet();
    unsigned count = 0;
    uint64_t start = now_ns(), elapsed = 0;
    for (; count < LEAST_REQUESTS || elapsed < RUN_NS; count++, elapsed = now_ns() - start)
        mover_move(&mover, job.puts, blocks, BLOCKS);
    board->requests = count;
    return (double)elapsed / count;
}

static void serve(bool idle)
{
    for (unsigned i = 0; i < WARM_UP; i++)
        mover_await_notification(&mover);
    meet();
    while (!board->requests) {
        if (idle)
            usleep(10000);
        else
            progress(mover.worker);
    }
    for (; board->requests; board->requests--)
        mover_await_notification(&mover);
}

static void run(struct job job, bool idle)
{
    double time = 0;
    fill_pool(job);
    meet();
    if (side == INITIATOR)
        time = initiate(job);
    else
        serve(idle);
    meet();
    if (!is_source(job))
        check_pool(job);
    meet();
    if (side == INITIATOR)
        printf("%.0f\n", time);
}

static struct job read_job(const char *text)
{
    struct job job = {.puts = strncmp(text, "put:", 4) == 0};
    char *rest = NULL;
    if (job.puts || strncmp(text, "get:", 4) == 0)
        job.size = strtoul(text + 4, &rest, 10);
    if (!job.size || *rest || job.size > BLOCK_MAX || job.size % sizeof *pool)
        fail("a job is put:BYTES or get:BYTES, with a multiple of 8 up to 1048576");
    return job;
}

static bool is_second(const char *word, const char *first, const char *second)
{
    if (strcmp(word, first) != 0 && strcmp(word, second) != 0)
        fail("usage: blocks shm|tcp polling|idle CPU CPU put|get:BYTES...");
    return strcmp(word, second) == 0;
}

int main(int argc, char **argv)
{
    enum { FIRST_CPU = 3, FIRST_JOB = 5 };
    enum transports transport =
        is_second(argc > FIRST_JOB ? argv[1] : "", "shm", "tcp") ? TCP : SHM;
    bool idle = is_second(argv[2], "polling", "idle");
    size_t largest = sizeof *pool;
    for (int i = FIRST_JOB; i < argc; i++)
        if (read_job(argv[i]).size > largest)
            largest = read_job(argv[i]).size;
    shuffle(places[INITIATOR]);
    shuffle(places[TARGET]);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        fail("out of memory");

    pid_t child = spawn();
    side = child ? INITIATOR : TARGET;
    pin(argv[FIRST_CPU + side]);
    pool = allocate(BLOCKS, largest);
    mover_open(&mover, transport, idle && side == TARGET, pool, BLOCKS * largest,
               &board->cards[side]);
    meet();
    if (side == INITIATOR)
        mover_connect(&mover, &board->cards[TARGET]);
    for (int i = FIRST_JOB; i < argc; i++)
        run(read_job(argv[i]), idle);
    while (side == TARGET)
        pause();
    reap(child);
    return 0;
}
