/* Collective steps, each with short and long messages, since an MPI changes its method between
 * them. */
#include "program.h"

#include <stdlib.h>

static const int counts[] = {1, 700, 40000};
enum { COUNTS = sizeof counts / sizeof *counts, MOST = 40000 };

static void broadcast_from_the_first_and_last_rank(void)
{
    char *buffer = allocate(MOST * sizeof(int));
    for (int i = 0; i < 2 * COUNTS; i++) {
        int root = i % 2 ? size - 1 : 0;
        size_t length = (size_t)counts[i / 2] * sizeof(int);
        fill(buffer, length, rank == root ? i : -1);
        MPI_Bcast(buffer, (int)length, MPI_BYTE, root, WORLD);
        CHECK(holds(buffer, length, i));
    }
    free(buffer);
}

static void reductions_add_up(void)
{
    int *terms = allocate(MOST * sizeof(int)), *sums = allocate(MOST * sizeof(int));
    for (int i = 0; i < MOST; i++)
        terms[i] = rank + i;
    for (int i = 0; i < COUNTS; i++) {
        MPI_Allreduce(terms, sums, counts[i], MPI_INT, MPI_SUM, WORLD);
        for (int j = 0; j < counts[i]; j++)
            CHECK(sums[j] == size * j + size * (size - 1) / 2);
        MPI_Scan(terms, sums, counts[i], MPI_INT, MPI_SUM, WORLD);
        for (int j = 0; j < counts[i]; j++)
            CHECK(sums[j] == (rank + 1) * j + rank * (rank + 1) / 2);
    }
    free(terms);
    free(sums);
}

static void every_rank_reaches_every_other(void)
{
    char *out = allocate((size_t)size * MOST), *in = allocate((size_t)size * MOST);
    for (int i = 0; i < COUNTS; i++) {
        size_t length = (size_t)counts[i];
        for (int to = 0; to < size; to++)
            fill(out + (size_t)to * length, length, rank * size + to);
        MPI_Alltoall(out, counts[i], MPI_BYTE, in, counts[i], MPI_BYTE, WORLD);
        for (int from = 0; from < size; from++)
            CHECK(holds(in + (size_t)from * length, length, from * size + rank));
        MPI_Allgather(out, counts[i], MPI_BYTE, in, counts[i], MPI_BYTE, WORLD);
        for (int from = 0; from < size; from++)
            CHECK(holds(in + (size_t)from * length, length, from * size));
    }
    free(out);
    free(in);
}

static void communicators_overlap_without_mixing(void)
{
    MPI_Comm half;
    MPI_Request requests[2];
    int in_half = 0, in_world = 0, one = 1, two = 2;
    MPI_Comm_split(WORLD, rank % 2, rank, &half);
    MPI_Iallreduce(&one, &in_half, 1, MPI_INT, MPI_SUM, half, &requests[0]);
    MPI_Iallreduce(&two, &in_world, 1, MPI_INT, MPI_SUM, WORLD, &requests[1]);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    CHECK(in_half == size / 2 && in_world == 2 * size);
    MPI_Comm_free(&half);
}

const struct step collective_steps[] = {
    STEP(broadcast_from_the_first_and_last_rank),
    STEP(reductions_add_up),
    STEP(every_rank_reaches_every_other),
    STEP(communicators_overlap_without_mixing),
    {NULL, NULL},
};
