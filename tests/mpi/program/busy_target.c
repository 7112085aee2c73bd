/* Steps in which the leader of each pair puts and gets while its partner is outside MPI. The two
 * take turns through a mapped file, and the partner calls MPI again only after it has seen the
 * accesses end. */
#include "program.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { LONG = 300000, PATIENCE_S = 20 };
enum epoch { LOCK, LOCK_ALL, FENCE };
enum stage { OPENED = 1, COMPUTING, FLUSHED, STAGES = FLUSHED };

static struct board {
    atomic_int stage; /* counts on through the rounds */
    char fetched[LONG];
} * board;
static int rounds;

static void map_board(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/board-%d", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp",
             leader ? rank : partner);
    int file = open(path, O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && ftruncate(file, sizeof *board) == 0);
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(board != MAP_FAILED);
    close(file);
    MPI_Barrier(WORLD);
    unlink(path);
}

static void pause_since(time_t start)
{
    CHECK(time(NULL) - start < PATIENCE_S);
    usleep(100);
}

static void reach(enum stage stage)
{
    board->stage = rounds * STAGES + (int)stage;
}

static void await(enum stage stage, bool inside_mpi)
{
    int found;
    for (time_t start = time(NULL); board->stage < rounds * STAGES + (int)stage; pause_since(start))
        if (inside_mpi)
            MPI_Iprobe(partner, 0, WORLD, &found, MPI_STATUS_IGNORE);
}

/* The window has the place of the put, and then that of the get. */
static void access_partner(MPI_Win window, enum epoch epoch, int mode, int length)
{
    char *sent = allocate(LONG);
    fill(sent, LONG, rounds);
    if (epoch == LOCK)
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, partner, mode, window);
    else if (epoch == LOCK_ALL)
        MPI_Win_lock_all(mode, window);
    /* Every partner stays inside MPI until all leaders have their locks. */
    if (epoch == LOCK_ALL && !mode)
        MPI_Barrier(WORLD);
    reach(OPENED);
    await(COMPUTING, true);

    MPI_Put(sent, length, MPI_BYTE, partner, 0, length, MPI_BYTE, window);
    if (epoch != FENCE)
        MPI_Win_flush(partner, window);
    MPI_Get(board->fetched, length, MPI_BYTE, partner, LONG, length, MPI_BYTE, window);
    if (epoch == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    } else {
        MPI_Win_flush(partner, window);
        reach(FLUSHED);
    }
    if (epoch == LOCK)
        MPI_Win_unlock(partner, window);
    else if (epoch == LOCK_ALL)
        MPI_Win_unlock_all(window);
    free(sent);
}

static bool has_arrived(const char *memory, int length)
{
    return holds(memory, (size_t)length, rounds) &&
           holds(board->fetched, (size_t)length, -rounds - 1);
}

/* A fence has no flush, and cannot end without us. But the bytes move while the leader is in it. */
static void compute(MPI_Win window, const char *memory, enum epoch epoch, int mode, int length)
{
    if (epoch == LOCK_ALL && !mode)
        MPI_Barrier(WORLD);
    await(OPENED, epoch == LOCK && !mode);
    reach(COMPUTING);
    if (epoch != FENCE)
        await(FLUSHED, false);
    for (time_t start = time(NULL); epoch == FENCE && !has_arrived(memory, length);)
        pause_since(start);
    CHECK(has_arrived(memory, length));
    if (epoch == FENCE)
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
}

/* The first round has the window's first access, and the others follow an epoch that has ended. */
static void use_window(MPI_Win window, char *memory, enum epoch epoch, int mode)
{
    static const int lengths[] = {8, LONG, 8};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++, rounds++) {
        fill(memory + LONG, LONG, -rounds - 1);
        if (epoch == FENCE)
            MPI_Win_fence(0, window);
        if (leader)
            access_partner(window, epoch, mode, lengths[i]);
        else
            compute(window, memory, epoch, mode, lengths[i]);
        MPI_Barrier(WORLD);
    }
}

/* With threads, Open MPI 5 has a worker for each open window. */
static void use_two_windows(enum epoch epoch, int mode)
{
    MPI_Win windows[2];
    char *memory[2];
    if (!board)
        map_board();
    for (int i = 0; i < 2; i++) {
        memory[i] = allocate((size_t)2 * LONG);
        MPI_Win_create(memory[i], (MPI_Aint)2 * LONG, 1, MPI_INFO_NULL, WORLD, &windows[i]);
        use_window(windows[i], memory[i], epoch, mode);
    }
    for (int i = 0; i < 2; i++) {
        MPI_Win_free(&windows[i]);
        free(memory[i]);
    }
}

static void busy_target_under_an_unchecked_lock_of_all(void)
{
    use_two_windows(LOCK_ALL, MPI_MODE_NOCHECK);
}

static void busy_target_under_an_unchecked_lock(void)
{
    use_two_windows(LOCK, MPI_MODE_NOCHECK);
}

static void busy_target_under_a_lock_of_all(void)
{
    use_two_windows(LOCK_ALL, 0);
}

static void busy_target_under_a_lock(void)
{
    use_two_windows(LOCK, 0);
}

static void busy_target_after_a_fence(void)
{
    use_two_windows(FENCE, 0);
}

const struct step busy_target_steps[] = {
    STEP(busy_target_under_an_unchecked_lock_of_all),
    STEP(busy_target_under_an_unchecked_lock),
    STEP(busy_target_under_a_lock_of_all),
    STEP(busy_target_under_a_lock),
    STEP(busy_target_after_a_fence),
    {NULL, NULL},
};
