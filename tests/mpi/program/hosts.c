/* Steps among the ranks of one host. */
#include "program.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static MPI_Comm host;
static int place, places;

/* With ONE_HOST it takes the ranks to be together, as some programs do. */
static void host_open(void)
{
    if (getenv("ONE_HOST"))
        MPI_Comm_dup(WORLD, &host);
    else
        MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place);
    MPI_Comm_size(host, &places);
}

/* How many ranks from `first` on have our host's name. */
static int neighbours_from(int first)
{
    enum { NAME_SIZE = 256 };
    char own[NAME_SIZE] = "", (*names)[NAME_SIZE] = allocate((size_t)size * NAME_SIZE);
    int count = 0;
    gethostname(own, sizeof own - 1);
    MPI_Allgather(own, NAME_SIZE, MPI_CHAR, names, NAME_SIZE, MPI_CHAR, WORLD);
    for (int i = first; i < size; i++)
        count += !strcmp(names[i], own);
    free(names);
    return count;
}

static void check_split(int type, MPI_Info info, int first)
{
    int expected = neighbours_from(first), above = neighbours_from(rank + 1);
    MPI_Comm_split_type(WORLD, rank < first ? MPI_UNDEFINED : type, -rank, info, &host);
    CHECK((host == MPI_COMM_NULL) == (rank < first));
    if (host == MPI_COMM_NULL)
        return;
    MPI_Comm_rank(host, &place);
    MPI_Comm_size(host, &places);
    CHECK(places == expected && place == above);
    MPI_Comm_free(&host);
}

static MPI_Info info_with(const char *key, const char *value)
{
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static void a_split_by_host_finds_all_its_ranks(void)
{
    check_split(MPI_COMM_TYPE_SHARED, MPI_INFO_NULL, 0);
    check_split(MPI_COMM_TYPE_SHARED, MPI_INFO_NULL, 1);
    check_split(MPI_COMM_TYPE_SHARED, MPI_INFO_NULL, size);
#if MPI_VERSION >= 4
    MPI_Info info = info_with("mpi_hw_resource_type", "mpi_shared_memory");
    check_split(MPI_COMM_TYPE_HW_GUIDED, info, 0);
    MPI_Info_free(&info);
#endif
}

static void ranks_of_one_host_share_memory(void)
{
    MPI_Win window;
    MPI_Aint length;
    int *own, *first, *flavor, unit, found, got;
    host_open();
    MPI_Win_allocate_shared(2 * sizeof(int), sizeof(int), MPI_INFO_NULL, host, &own, &window);
    MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, &flavor, &found);
    CHECK(found && *flavor == MPI_WIN_FLAVOR_SHARED);
    MPI_Win_shared_query(window, 0, &length, &unit, &first);
    CHECK(length == 2 * sizeof(int) && unit == sizeof(int) && own == first + 2 * (size_t)place);
    *own = place + 7;
    MPI_Win_fence(0, window);
    MPI_Put(&place, 1, MPI_INT, (place + 1) % places, 1, 1, MPI_INT, window);
    MPI_Get(&got, 1, MPI_INT, places - 1, 0, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(got == places + 6);
    for (int i = 0; i < places; i++, first += 2)
        CHECK(first[0] == i + 7 && first[1] == (i + places - 1) % places);
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}

static void shared_parts_may_be_empty_or_apart(void)
{
    MPI_Win lone, apart, empty;
    MPI_Aint length;
    MPI_Info info = info_with("alloc_shared_noncontig", "true");
    char *own, *other, *unused;
    int unit;
    host_open();
    MPI_Win_allocate_shared(0, 1, MPI_INFO_NULL, host, &unused, &empty);
    MPI_Win_allocate_shared(place == places - 1 ? 5 : 0, 1, MPI_INFO_NULL, host, &unused, &lone);
    MPI_Win_allocate_shared(3 + place, 1, info, host, &own, &apart);
    MPI_Win_shared_query(empty, 0, &length, &unit, &other);
    CHECK(length == 0);
    MPI_Win_free(&empty);
    MPI_Win_shared_query(lone, MPI_PROC_NULL, &length, &unit, &other);
    CHECK(length == 5 && other != NULL);
    MPI_Win_free(&lone);

    fill(own, 3 + (size_t)place, place);
    MPI_Win_fence(0, apart);
    for (int i = 0; i < places; i++) {
#if MPI_VERSION >= 4
        MPI_Aint wide = -1;
        MPI_Win_shared_query_c(apart, i, &length, &wide, &other);
        CHECK(wide == 1);
#else
        MPI_Win_shared_query(apart, i, &length, &unit, &other);
#endif
        CHECK(length >= 3 + i && holds(other, 3 + (size_t)i, i)); /* Open MPI counts padding */
        CHECK((uintptr_t)other % sizeof(int) == 0);
    }
    MPI_Win_free(&apart);
    MPI_Info_free(&info);
    MPI_Comm_free(&host);
}

/* MPICH's own locks always need their target. */
#ifdef OPEN_MPI
static void a_put_to_allocated_memory_lands_while_its_target_computes(void)
{
    enum { PATIENCE_MS = 10000 };
    MPI_Win window;
    volatile int *own;
    int one = 1;
    host_open();
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, host, &own, &window);
    *own = 0;
    MPI_Barrier(host);
    if (place == places - 1) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
        MPI_Put(&one, 1, MPI_INT, 0, 0, 1, MPI_INT, window);
        MPI_Win_unlock(0, window);
    }
    for (int waited = 0; place == 0 && !*own; waited++) {
        CHECK(waited < PATIENCE_MS);
        usleep(1000);
    }
    MPI_Win_free(&window);
    MPI_Comm_free(&host);
}
#endif

const struct step host_steps[] = {
    STEP(a_split_by_host_finds_all_its_ranks),
    STEP(ranks_of_one_host_share_memory),
    STEP(shared_parts_may_be_empty_or_apart),
#ifdef OPEN_MPI
    STEP(a_put_to_allocated_memory_lands_while_its_target_computes),
#endif
    {NULL, NULL},
};
