/* Wraps MPI_Win_create. A put or get to a rank of this host needs no call from that rank once the
 * two workers are connected, but an MPI connects at the first access, when its target may be
 * computing. So each rank takes and frees a shared lock at its neighbors while all are still in
 * the call, which goes the way of a put. */
#include "mpich.h"

#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    OPEN_MPI_THREAD_MULTIPLE = 3,
    SINGLE_USE_MAX = 256, /* connections that we keep open for the sake of one window each */
};

/* ---- Which MPI ---- */

/* Set inside MPI_Init, before any thread may call MPI. */
static struct abi open_mpi = {
    .handle_size = sizeof(void *), .lock_shared = 2, .mode_nosucceed = 16};
static bool has_worker_per_window;
static bool locks_in_shared_memory; /* as osc rdma has within a host: only a get connects */

void neighbors_note_open_mpi(void *library, bool through_ucx)
{
    int level = 0;
    open_mpi.byte = open_mpi_handle(library, "ompi_mpi_byte");
    open_mpi.info_null = open_mpi_handle(library, "ompi_mpi_info_null");
    locks_in_shared_memory = !through_ucx;
    CALL(Query_thread, int *)(&level);
    has_worker_per_window = through_ucx && level == OPEN_MPI_THREAD_MULTIPLE &&
                            hidden("PMPI_Session_init"); /* version 5 or later */
}

/* ---- The ranks that we have connected to ---- */

struct process {
    uint64_t host, id;
    bool may_visit; /* in this window */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *met; /* a tree whose keys are the ids themselves */

static struct process this_process(void)
{
    static _Atomic uint64_t id;
    uint64_t none = 0, fresh = (uint64_t)getpid();
    if (!id) {
        getentropy(&fresh, sizeof fresh);
        atomic_compare_exchange_strong(&id, &none, fresh);
    }
    struct host host = this_host();
    uint64_t hash = 0;
    for (size_t i = 0; i < sizeof host; i++)
        hash = (hash ^ ((const uint8_t *)&host)[i]) * 0x100000001b3;
    return (struct process){.host = hash, .id = id};
}

static int compare(const void *one, const void *other)
{
    return ((uintptr_t)one > (uintptr_t)other) - ((uintptr_t)one < (uintptr_t)other);
}

static bool has_met(uint64_t id)
{
    pthread_mutex_lock(&lock);
    bool found = tfind((void *)(uintptr_t)id, &met, compare);
    pthread_mutex_unlock(&lock);
    return found;
}

static void remember(uint64_t id)
{
    pthread_mutex_lock(&lock);
    tsearch((void *)(uintptr_t)id, &met, compare);
    pthread_mutex_unlock(&lock);
}

/* ---- Connections that end with their window ---- */

static atomic_intptr_t single_use;
static int count_key;

static int give_back(handle window, int key, void *count, void *context)
{
    (void)window, (void)key, (void)context;
    single_use -= (intptr_t)count;
    return 0;
}

/* A window is never copied, but the function for that must not be NULL. */
static void make_count_key(void)
{
    typedef int callback(handle, int, void *, void *);
    CALL(Win_create_keyval, callback *, callback *, int *, void *)
    (give_back, give_back, &count_key, NULL);
}

static bool may_connect_for(handle window, intptr_t count)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_count_key);
    bool fits = atomic_fetch_add(&single_use, count) + count <= SINGLE_USE_MAX &&
                !CALL(Win_set_attr, handle, int, void *)(window, count_key, (void *)count);
    if (!fits)
        single_use -= count;
    return fits;
}

/* ---- Connecting ---- */

/* Other transports need the target anyway, and so does a window whose epochs are all collective. */
static bool is_worthwhile(const struct abi *abi, handle window)
{
    const char *transports = getenv("WEFT_TRANSPORTS");
    handle info = 0;
    if ((transports && *transports && !strstr(transports, "shm")) ||
        CALL(Win_get_info, handle, void *)(window, &info))
        return false;
    bool has_locks = !info_says(abi, info, "no_locks", "true");
    CALL(Info_free, void *)(&info);
    return has_locks;
}

/* A window may be empty, or lie over addresses that the program has only reserved. */
static bool has_first_byte(const void *base, intptr_t length)
{
    int ends[2];
    if (!length || pipe2(ends, O_CLOEXEC) != 0)
        return false;
    bool readable = write(ends[1], base, 1) == 1;
    close(ends[0]);
    close(ends[1]);
    return readable;
}

static int connect_to(const struct abi *abi, handle window, int target)
{
    char byte;
    int error = CALL(Win_lock, int, int, int, handle)(abi->lock_shared, target, 0, window);
    if (!error && locks_in_shared_memory)
        error = CALL(Get, void *, int, handle, int, intptr_t, int, handle,
                     handle)(&byte, 1, abi->byte, target, 0, 1, abi->byte, window);
    return error ? error : CALL(Win_unlock, int, handle)(target, window);
}

/* Each starts with the rank after its own, so that they do not all wait for the same one. */
static int visit(const struct abi *abi, handle window, const struct process *all, int rank,
                 int size)
{
    int *strangers = allocate((size_t)size * sizeof *strangers), count = 0, error = 0;
    for (int other = (rank + 1) % size; other != rank; other = (other + 1) % size)
        if (all[other].host == all[rank].host && all[other].may_visit && !has_met(all[other].id))
            strangers[count++] = other;
    bool wanted = count && is_worthwhile(abi, window) &&
                  (!has_worker_per_window || may_connect_for(window, count));
    for (int i = 0; wanted && !error && i < count; i++) {
        error = connect_to(abi, window, strangers[i]);
        if (!error && !has_worker_per_window)
            remember(all[strangers[i]].id);
    }
    free(strangers);
    return error;
}

/* The unit is an int in the call without _c, which travels alike. */
static int create(int (*next)(void *, intptr_t, intptr_t, handle, handle, void *), void *base,
                  intptr_t length, intptr_t unit, handle info, handle comm, void *result)
{
    int error = next(base, length, unit, info, comm, result);
    const struct abi *abi = open_mpi.byte ? &open_mpi : misled_mpich();
    int rank, size = abi && !error ? comm_size(comm, &rank) : 0;
    if (size <= 1)
        return error;

    struct process own = this_process();
    own.may_visit = !locks_in_shared_memory || has_first_byte(base, length);
    void *all;
    error = gather(abi, comm, size, &own, sizeof own, &all);
    if (error)
        return error;
    handle window = handle_at(abi, result);
    error = visit(abi, window, all, rank, size);
    free(all);
    /* It opens no epoch. It ends what the unlocks left under way, and lets nobody go before all
     * have. */
    int fenced = CALL(Win_fence, int, handle)(abi->mode_nosucceed, window);
    return error ? error : fenced;
}

WRAP(MPI_Win_create, create,
     (void *base, intptr_t length, int unit, handle info, handle comm, void *result), base, length,
     unit, info, comm, result)
WRAP(MPI_Win_create_c, create,
     (void *base, intptr_t length, intptr_t unit, handle info, handle comm, void *result), base,
     length, unit, info, comm, result)
