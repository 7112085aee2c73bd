/* One-sided steps. */
#include "program.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { WINDOW_SIZE = 1 << 19 };

static MPI_Win window;

/* MPI_Win_create leaves the MPI no choice of memory that its ranks could share. */
static void *window_open(void)
{
    void *memory = allocate(WINDOW_SIZE);
    MPI_Win_create(memory, WINDOW_SIZE, 1, MPI_INFO_NULL, WORLD, &window);
    return memory;
}

static void window_close(void *memory)
{
    MPI_Win_free(&window);
    free(memory);
}

static void put_and_get_between_fences(void)
{
    static const int lengths[] = {1, 512, 513, 70000, WINDOW_SIZE - 3};
    char *memory = window_open(), *buffer = allocate(WINDOW_SIZE);
    for (int i = 0; i < (int)(sizeof lengths / sizeof *lengths); i++) {
        size_t length = (size_t)lengths[i];
        fill(buffer, length, rank + i);
        MPI_Win_fence(0, window);
        MPI_Put(buffer, lengths[i], MPI_BYTE, partner, 3, lengths[i], MPI_BYTE, window);
        MPI_Win_fence(0, window);
        CHECK(holds(memory + 3, length, partner + i) && memory[2] == 0);
        fill(buffer, length, -1);
        MPI_Get(buffer, lengths[i], MPI_BYTE, partner, 3, lengths[i], MPI_BYTE, window);
        MPI_Win_fence(0, window);
        CHECK(holds(buffer, length, rank + i));
    }
    free(buffer);
    window_close(memory);
}

static void a_flushed_put_is_visible(void)
{
    int *memory = window_open();
    MPI_Win_lock_all(0, window);
    for (int round = 1; round <= 20; round++) {
        MPI_Put(&round, 1, MPI_INT, partner, (MPI_Aint)sizeof(int) * round, 1, MPI_INT, window);
        MPI_Win_flush(partner, window);
        MPI_Sendrecv(NULL, 0, MPI_BYTE, partner, 0, NULL, 0, MPI_BYTE, partner, 0, WORLD,
                     MPI_STATUS_IGNORE);
        MPI_Win_sync(window);
        CHECK(memory[round] == round);
    }
    MPI_Win_unlock_all(window);
    window_close(memory);
}

static void fetch_and_add_gives_each_ticket_once(void)
{
    enum { EACH = 10 };
    void *memory = window_open();
    int64_t one = 1, ticket, sum = 0, tickets = (int64_t)size * EACH;
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < EACH; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, 8, MPI_SUM, window);
        MPI_Win_flush(0, window);
        sum += ticket;
    }
    MPI_Win_unlock_all(window);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT64_T, MPI_SUM, WORLD);
    CHECK(sum == tickets * (tickets - 1) / 2);
    window_close(memory);
}

static void accumulate_adds_arrays(void)
{
    enum { COUNT = 300 };
    double *memory = window_open(), terms[COUNT];
    for (int i = 0; i < COUNT; i++)
        terms[i] = i + 0.5;
    MPI_Win_fence(0, window);
    MPI_Accumulate(terms, COUNT, MPI_DOUBLE, size - 1, 0, COUNT, MPI_DOUBLE, MPI_SUM, window);
    MPI_Win_fence(0, window);
    for (int i = 0; rank == size - 1 && i < COUNT; i++)
        CHECK(memory[i] == size * (i + 0.5));
    window_close(memory);
}

static void an_exclusive_lock_guards_an_update(void)
{
    enum { EACH = 3 };
    int *memory = window_open(), value;
    for (int i = 0; i < EACH; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Get(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_flush(0, window);
        value++;
        MPI_Put(&value, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    }
    MPI_Barrier(WORLD);
    CHECK(rank != 0 || memory[0] == size * EACH);
    window_close(memory);
}

static void compare_and_swap_has_one_winner(void)
{
    int64_t *memory = window_open(), mine = rank + 1, empty = 0, old = -1;
    MPI_Win_lock_all(0, window);
    MPI_Compare_and_swap(&mine, &empty, &old, MPI_INT64_T, 0, 0, window);
    MPI_Win_unlock_all(window);
    int winners = old == 0;
    MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(winners == 1);
    CHECK(rank != 0 || memory[0] == (old == 0 ? mine : old));
    window_close(memory);
}

static void compare_and_swap_takes_narrow_types(void)
{
    int16_t *memory = window_open(), wide[] = {0, -300, -1};
    int8_t narrow[] = {0, -5, -1};
    MPI_Win_fence(0, window);
    MPI_Compare_and_swap(&wide[1], &wide[0], &wide[2], MPI_INT16_T, partner, 2, window);
    MPI_Compare_and_swap(&narrow[1], &narrow[0], &narrow[2], MPI_INT8_T, partner, 5, window);
    MPI_Win_fence(0, window);
    CHECK(wide[2] == 0 && memory[0] == 0 && memory[1] == -300);
    CHECK(narrow[2] == 0 && ((int8_t *)memory)[4] == 0 && ((int8_t *)memory)[5] == -5);
    window_close(memory);
}

static void memory_attaches_to_a_dynamic_window(void)
{
    enum { LENGTH = 5000 };
    char *memory = allocate(LENGTH), *buffer = allocate(LENGTH);
    MPI_Aint here, there;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window);
    MPI_Win_attach(window, memory, LENGTH);
    MPI_Get_address(memory, &here);
    MPI_Sendrecv(&here, 1, MPI_AINT, partner, 0, &there, 1, MPI_AINT, partner, 0, WORLD,
                 MPI_STATUS_IGNORE);
    fill(buffer, LENGTH, rank);
    MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, window);
    MPI_Put(buffer, LENGTH, MPI_BYTE, partner, there, LENGTH, MPI_BYTE, window);
    MPI_Win_unlock(partner, window);
    MPI_Barrier(WORLD);
    CHECK(holds(memory, LENGTH, partner));
    MPI_Win_detach(window, memory);
    free(buffer);
    window_close(memory);
}

static void neighbours_meet_in_an_allocated_window(void)
{
    int *memory, mine = rank + 1, theirs = 0;
    MPI_Group world, pair;
    MPI_Win_allocate(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &memory, &window);
    MPI_Comm_group(WORLD, &world);
    MPI_Group_incl(world, 1, &partner, &pair);
    memory[0] = 0;
    memory[1] = -mine;
    MPI_Win_post(pair, 0, window);
    MPI_Win_start(pair, 0, window);
    MPI_Put(&mine, 1, MPI_INT, partner, 0, 1, MPI_INT, window);
    MPI_Get(&theirs, 1, MPI_INT, partner, 1, 1, MPI_INT, window);
    MPI_Win_complete(window);
    MPI_Win_wait(window);
    CHECK(memory[0] == partner + 1 && theirs == -(partner + 1));
    MPI_Group_free(&pair);
    MPI_Group_free(&world);
    MPI_Win_free(&window);
}

/* The guard of `weft run` connects the ranks through a job's first windows, so these come first. */
static void a_window_may_be_empty_or_reserved_or_without_locks(void)
{
    MPI_Info info;
    int *memory = allocate(64);
    MPI_Info_create(&info);
    MPI_Info_set(info, "no_locks", "true");
    MPI_Win_create(memory, 64, 1, info, WORLD, &window);
    MPI_Info_free(&info);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, window);
    MPI_Put(&size, 1, MPI_INT, partner, 0, 1, MPI_INT, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
    CHECK(*memory == size);
    window_close(memory);

    void *reserved = mmap(NULL, WINDOW_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MPI_Win_create(leader ? reserved : NULL, leader ? WINDOW_SIZE : 0, 1, MPI_INFO_NULL, WORLD,
                   &window);
    MPI_Win_free(&window);
    munmap(reserved, WINDOW_SIZE);
}

const struct step window_steps[] = {
    STEP(a_window_may_be_empty_or_reserved_or_without_locks),
    STEP(put_and_get_between_fences),
    STEP(a_flushed_put_is_visible),
    STEP(fetch_and_add_gives_each_ticket_once),
    STEP(accumulate_adds_arrays),
    STEP(an_exclusive_lock_guards_an_update),
    STEP(compare_and_swap_has_one_winner),
    STEP(compare_and_swap_takes_narrow_types),
    STEP(memory_attaches_to_a_dynamic_window),
    STEP(neighbours_meet_in_an_allocated_window),
    {NULL, NULL},
};
