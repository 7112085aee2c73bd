/* Steps in which a rank is busy, far ahead, or made of several threads. */
#include "program.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The receiver says through a file that it has all four, so the sender makes no MPI call. */
static void send_then_compute(bool blocking)
{
    enum { MESSAGES = 4, PATIENCE_MS = 10000 };
    char path[4096];
    int numbers[MESSAGES] = {0};
    MPI_Request requests[MESSAGES];
    snprintf(path, sizeof path, "%s/received-%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp",
             leader ? rank : partner);
    MPI_Sendrecv(NULL, 0, MPI_BYTE, partner, 0, NULL, 0, MPI_BYTE, partner, 0, WORLD,
                 MPI_STATUS_IGNORE);
    for (int i = 0; i < MESSAGES; i++) {
        requests[i] = MPI_REQUEST_NULL;
        numbers[i] = leader ? i + 1 : 0;
        if (!leader)
            MPI_Recv(&numbers[i], 1, MPI_INT, partner, i, WORLD, MPI_STATUS_IGNORE);
        else if (blocking)
            MPI_Send(&numbers[i], 1, MPI_INT, partner, i, WORLD);
        else
            MPI_Isend(&numbers[i], 1, MPI_INT, partner, i, WORLD, &requests[i]);
        CHECK(numbers[i] == i + 1);
    }
    if (!leader)
        CHECK(close(creat(path, 0600)) == 0);
    for (int waited = 0; leader && unlink(path) != 0; waited++) {
        CHECK(waited < PATIENCE_MS);
        usleep(1000);
    }
    for (int i = 0; i < MESSAGES; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
}

static void sends_leave_while_their_sender_computes(void)
{
    send_then_compute(false);
    send_then_compute(true);
}

/* Together they are several times what tests/mpi/run lets the receiver hold. */
static void a_barrier_passes_a_deep_queue_of_sends(void)
{
    int each = 100000 / (size - 1);
    int *numbers = allocate((size_t)each * sizeof *numbers);
    MPI_Request *requests = allocate((size_t)each * sizeof(MPI_Request));
    for (int i = 0; rank != 0 && i < each; i++) {
        numbers[i] = i;
        MPI_Isend(&numbers[i], 1, MPI_INT, 0, 5, WORLD, &requests[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; rank != 0 && i < each; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    for (int from = size - 1; rank == 0 && from > 0; from--) {
        for (int i = 0; i < each; i++) {
            MPI_Recv(numbers, 1, MPI_INT, from, 5, WORLD, MPI_STATUS_IGNORE);
            CHECK(numbers[0] == i);
        }
    }
    free(requests);
    free(numbers);
}

enum { THREADS = 2, ROUNDS = 20 };

static MPI_Win window;

static void *exchange_and_count(void *argument)
{
    int tag = (int)(intptr_t)argument, one = 1;
    for (int round = 0, got = -1; round < ROUNDS; round++) {
        MPI_Sendrecv(&round, 1, MPI_INT, partner, tag, &got, 1, MPI_INT, partner, tag, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(got == round);
        MPI_Accumulate(&one, 1, MPI_INT, partner, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_flush(partner, window);
    }
    return NULL;
}

/* Without MPI_THREAD_MULTIPLE they run one after the other. */
static void threads_share_a_communicator_and_a_window(void)
{
    int level, *count = allocate(64);
    pthread_t threads[THREADS];
    MPI_Query_thread(&level);
    MPI_Win_create(count, 64, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (intptr_t i = 0; i < THREADS; i++) {
        if (level == MPI_THREAD_MULTIPLE)
            CHECK(pthread_create(&threads[i], NULL, exchange_and_count, (void *)i) == 0);
        else
            exchange_and_count((void *)i);
    }
    for (int i = 0; level == MPI_THREAD_MULTIPLE && i < THREADS; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    CHECK(*count == THREADS * ROUNDS);
    free(count);
}

const struct step progress_steps[] = {
    STEP(sends_leave_while_their_sender_computes),
    STEP(a_barrier_passes_a_deep_queue_of_sends),
    STEP(threads_share_a_communicator_and_a_window),
    {NULL, NULL},
};
