/* Times messages between two ranks of any MPI. Each argument is lat:BYTES:COUNT or
 * stream:BYTES:COUNT, and gives a line with the nanoseconds for one message, one way. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WINDOW = 64, LARGE_WINDOW = 4, LARGE = 1 << 20, PAGE = 4096 };

static int rank;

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

/* All messages of a window share one buffer, as in the OSU benchmarks. The receiver answers each
 * window, so the clock stops when it has everything. */
static long stream(char *buffer, int size, long count)
{
    MPI_Request requests[WINDOW];
    int window = size < LARGE ? WINDOW : LARGE_WINDOW;
    long sent = 0;
    for (; sent < count; sent += window) {
        for (int i = 0; i < window; i++) {
            if (rank == 0)
                MPI_Isend(buffer, size, MPI_BYTE, 1, 2, MPI_COMM_WORLD, &requests[i]);
            else
                MPI_Irecv(buffer, size, MPI_BYTE, 0, 2, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Waitall(window, requests, MPI_STATUSES_IGNORE);
        if (rank == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 3, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        else
            MPI_Send(NULL, 0, MPI_BYTE, 0, 3, MPI_COMM_WORLD);
    }
    return sent;
}

static void run(const char *job)
{
    bool streaming = !strncmp(job, "stream:", 7);
    if (!streaming && strncmp(job, "lat:", 4) != 0)
        stop("expected lat:BYTES:COUNT or stream:BYTES:COUNT", job);
    char *end;
    long size = strtol(strchr(job, ':') + 1, &end, 10);
    long count = *end == ':' ? strtol(end + 1, &end, 10) : 0;
    if (*end || size < 0 || size > 1 << 30 || count < 1)
        stop("expected at most 1 GiB and a positive count", job);
    char *buffer = aligned_alloc(PAGE, (size_t)(size / PAGE + 1) * PAGE);
    if (!buffer)
        stop("out of memory", job);
    memset(buffer, rank == 0 ? 'w' : 0, (size_t)size);

    long (*test)(char *, int, long) = streaming ? stream : ping_pong;
    test(buffer, (int)size, count / 10 + 1);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    long messages = test(buffer, (int)size, count);
    double seconds = MPI_Wtime() - start;

    if (size > 0 && (buffer[0] != 'w' || buffer[size - 1] != 'w'))
        stop("wrong data arrived", job);
    if (rank == 0)
        printf("%.2f\n", seconds * 1e9 / (double)messages);
    free(buffer);
}

int main(int argc, char **argv)
{
    int ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2)
        stop("needs two ranks", argv[0]);
    for (int i = 1; i < argc; i++)
        run(argv[i]);
    MPI_Finalize();
    return 0;
}
