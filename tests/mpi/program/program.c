/* Runs the steps whose names match the pattern in the first argument, or all of them. With a
 * second argument it asks for MPI_THREAD_MULTIPLE. */
#include "program.h"

#include <fnmatch.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int rank, size, partner;
bool leader;

void check(bool condition, const char *text, const char *file, int line)
{
    if (condition)
        return;
    fprintf(stderr, "rank %d: %s:%d: FAILED: %s\n", rank, file, line, text);
    MPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

void *allocate(size_t length)
{
    void *memory = calloc(1, length + 1);
    CHECK(memory != NULL);
    return memory;
}

static uint8_t byte_at(size_t place, int seed)
{
    return (uint8_t)(((uint32_t)place * 2654435761U >> 24) + (uint32_t)seed * 7 + 1);
}

void fill(void *buffer, size_t length, int seed)
{
    for (size_t i = 0; i < length; i++)
        ((uint8_t *)buffer)[i] = byte_at(i, seed);
}

bool holds(const void *buffer, size_t length, int seed)
{
    for (size_t i = 0; i < length; i++)
        if (((const uint8_t *)buffer)[i] != byte_at(i, seed))
            return false;
    return true;
}

static int run_steps(const struct step *step, const char *pattern)
{
    int count = 0;
    for (; step->name; step++) {
        if (fnmatch(pattern, step->name, FNM_EXTMATCH) != 0)
            continue;
        double start = MPI_Wtime();
        step->run();
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 0)
            printf("ok %s (%.2f s)\n", step->name, MPI_Wtime() - start);
        fflush(stdout);
        count++;
    }
    return count;
}

int main(int argc, char **argv)
{
    int wanted = argc > 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, level;
    MPI_Init_thread(&argc, &argv, wanted, &level);
    CHECK(level >= wanted);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(size % 2 == 0);
    partner = (rank + size / 2) % size;
    leader = rank < partner;

    const char *pattern = argc > 1 ? argv[1] : "*";
    int count = run_steps(message_steps, pattern);
    count += run_steps(collective_steps, pattern);
    count += run_steps(window_steps, pattern);
    count += run_steps(accumulate_steps, pattern);
    count += run_steps(progress_steps, pattern);
    count += run_steps(host_steps, pattern);
    if (strstr(pattern, "busy_target")) /* they hold only on shm, so they must be named */
        count += run_steps(busy_target_steps, pattern);
    CHECK(count > 0);
    MPI_Finalize();
    if (rank == 0)
        printf("passed %d steps with %d ranks\n", count, size);
    return 0;
}
