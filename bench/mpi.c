/* Times messages under any MPI. Each argument is SHAPE:BYTES:COUNT, with a shape from the table
 * below, and gives a line with the nanoseconds for one message, one way. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 64, LARGE_WINDOW = 4, LARGE = 1 << 20, PAGE = 4096, COLD_BYTES = 256 << 20 };

static int rank, ranks;

static _Noreturn void stop(const char *why, const char *job)
{
    fprintf(stderr, "%s: %s\n", job, why);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

/* Each of these returns how many messages it timed. */
static long ping_pong(char *buffer, int size, long count)
{
    for (long i = 0; i < 2 * count; i++) {
        if (i % 2 == rank)
            MPI_Send(buffer, size, MPI_BYTE, !rank, 1, MPI_COMM_WORLD);
        else
            MPI_Recv(buffer, size, MPI_BYTE, !rank, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return 2 * count;
}

/* The receiver answers each window, so the clock stops when it has everything. Messages take turns
 * in `places` buffers. */
static long windows(char *buffer, int size, long count, long places, bool both_ways)
{
    MPI_Request requests[2 * WINDOW];
    int window = size < LARGE ? WINDOW : LARGE_WINDOW;
    long sent = 0;
    while (sent < count) {
        int open = 0;
        for (int i = 0; i < window; i++, sent++) {
            char *place = buffer + (places > 1 ? sent % places * size : 0);
            if (rank == 1 || both_ways)
                MPI_Irecv(rank ? place : place + size, size, MPI_BYTE, !rank, 2, MPI_COMM_WORLD,
                          &requests[open++]);
            if (rank == 0 || both_ways)
                MPI_Isend(rank ? place + size : place, size, MPI_BYTE, !rank, 2, MPI_COMM_WORLD,
                          &requests[open++]);
        }
        MPI_Waitall(open, requests, MPI_STATUSES_IGNORE);
        if (rank == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(NULL, 0, MPI_BYTE, 0, 3, MPI_COMM_WORLD);
    }
    return both_ways ? 2 * sent : sent;
}

/* All messages share one buffer, as in the OSU benchmarks. */
static long stream(char *buffer, int size, long count)
{
    return windows(buffer, size, count, 1, false);
}

/* Each message has a buffer that has long left the caches. */
static long cold(char *buffer, int size, long count)
{
    return windows(buffer, size, count, COLD_BYTES / (size + 1), false);
}

static long both(char *buffer, int size, long count)
{
    return windows(buffer, size, count, 1, true);
}

static long all_to_all(char *buffer, int size, long count)
{
    char *received = buffer + (size_t)size * (size_t)ranks;
    for (long i = 0; i < count; i++)
        MPI_Alltoall(buffer, size, MPI_BYTE, received, size, MPI_BYTE, MPI_COMM_WORLD);
    memcpy(buffer, received, (size_t)size);
    return count * ranks * (ranks - 1);
}

/* Rank 0 accesses rank 1's window in a passive epoch, and flushes after each access. The target
 * waits in a barrier. */
static MPI_Win window;

static long put(char *buffer, int size, long count)
{
    for (long i = 0; rank == 0 && i < count; i++) {
        MPI_Put(buffer, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window);
        MPI_Win_flush(1, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return count;
}

static long get(char *buffer, int size, long count)
{
    for (long i = 0; rank == 0 && i < count; i++) {
        MPI_Get(buffer, size, MPI_BYTE, 1, 0, size, MPI_BYTE, window);
        MPI_Win_flush(1, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return count;
}

static long fetch_add(char *buffer, int size, long count)
{
    long one = 1, first = 0, last = 0;
    for (long i = 0; rank == 0 && i < count; i++) {
        MPI_Fetch_and_op(&one, i ? &last : &first, MPI_LONG, 1, PAGE, MPI_SUM, window);
        MPI_Win_flush(1, window);
    }
    if (rank == 0 && count > 1 && last - first != count - 1)
        memset(buffer, 0, (size_t)size);
    MPI_Barrier(MPI_COMM_WORLD);
    return count;
}

enum memory { NO_WINDOW, ALLOCATED, OWN };
static char *own_memory;

/* Returns where this rank must have the right bytes in the end. */
static char *open_window(char *buffer, int size, bool is_put, enum memory memory)
{
    size_t room = ((size_t)size / PAGE + 2) * PAGE;
    char *base = own_memory = memory == OWN ? aligned_alloc(PAGE, room) : NULL;
    if (base)
        MPI_Win_create(base, (MPI_Aint)room, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    else
        MPI_Win_allocate((MPI_Aint)room, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    memset(base, is_put ? 'x' : 'w', room);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock_all(0, window);
    return rank == 1 ? base : buffer;
}

static const struct shape {
    const char *name;
    long (*run)(char *buffer, int size, long count);
    enum memory memory;
} shapes[] = {
    {"lat:", ping_pong, NO_WINDOW}, {"stream:", stream, NO_WINDOW},  {"cold:", cold, NO_WINDOW},
    {"both:", both, NO_WINDOW},     {"all:", all_to_all, NO_WINDOW}, {"put:", put, ALLOCATED},
    {"get:", get, ALLOCATED},       {"add:", fetch_add, ALLOCATED},  {"own-put:", put, OWN},
    {"own-get:", get, OWN},         {"own-add:", fetch_add, OWN},    {NULL, NULL, NO_WINDOW}};

static void run(const char *job)
{
    const struct shape *shape = shapes;
    while (shape->name && strncmp(job, shape->name, strlen(shape->name)) != 0)
        shape++;
    if (!shape->name)
        stop("expected lat, stream, cold, both, all, [own-]put, get or add, and :BYTES:COUNT", job);
    if (ranks != 2 && shape->run != all_to_all)
        stop("needs two ranks", job);
    char *end;
    long size = strtol(job + strlen(shape->name), &end, 10);
    long count = *end == ':' ? strtol(end + 1, &end, 10) : 0;
    if (*end || size < 0 || size > COLD_BYTES / 4 || count < 1)
        stop("expected at most 64 MiB and a positive count", job);
    size_t room = shape->run == cold ? COLD_BYTES : 2 * (size_t)ranks * (size_t)size;
    char *buffer = aligned_alloc(PAGE, (room / PAGE + 1) * PAGE);
    if (!buffer)
        stop("out of memory", job);
    memset(buffer, rank == (shape->run == get) ? 'w' : 'x', room);
    const char *result =
        shape->memory ? open_window(buffer, (int)size, shape->run == put, shape->memory) : buffer;

    shape->run(buffer, (int)size, count / 10 + 1);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    long messages = shape->run(buffer, (int)size, count);
    double seconds = MPI_Wtime() - start;

    if (size > 0 && (result[0] != 'w' || result[size - 1] != 'w'))
        stop("wrong data arrived", job);
    if (shape->memory) {
        MPI_Win_unlock_all(window);
        MPI_Win_free(&window);
        free(own_memory);
    }
    if (rank == 0)
        printf("%.2f\n", seconds * 1e9 / (double)messages);
    free(buffer);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    for (int i = 1; i < argc; i++)
        run(argv[i]);
    MPI_Finalize();
    return 0;
}
