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
    SINGLE_USE_MAX = 256, /* descriptors that we keep open for the sake of one window each */
    WORKER_DESCRIPTORS = 10,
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
    bool settles;   /* after this window it needs no more visits, and has none to make */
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

/* ---- The communicators whose ranks have all met; their duplicates inherit that ---- */

static int settled_key;

static int inherit(handle comm, int key, void *context, void *value, void **copy, int *copied)
{
    (void)comm, (void)key, (void)context;
    *copy = value;
    *copied = 1;
    return 0;
}

static int forget(handle comm, int key, void *value, void *context)
{
    (void)comm, (void)key, (void)value, (void)context;
    return 0;
}

static void make_settled_key(void)
{
    CALL(Comm_create_keyval, __typeof__(inherit) *, __typeof__(forget) *, int *, void *)
    (inherit, forget, &settled_key, NULL);
}

static bool is_settled(handle comm)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_settled_key);
    void *value;
    int found = 0;
    CALL(Comm_get_attr, handle, int, void **, int *)(comm, settled_key, &value, &found);
    return found;
}

/* All ranks decide alike, as they must, since they have gathered the same. */
static void settle_if_all_do(handle comm, const struct process *all, int size)
{
    for (int i = 0; i < size; i++)
        if (!all[i].settles)
            return;
    CALL(Comm_set_attr, handle, int, void *)(comm, settled_key, NULL);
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

/* Each neighbor will connect to us too. One window always may. */
static bool may_connect_for(handle window, intptr_t neighbors)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_count_key);
    intptr_t count = WORKER_DESCRIPTORS + 2 * neighbors;
    intptr_t before = atomic_fetch_add(&single_use, count);
    bool fits = (!before || before + count <= SINGLE_USE_MAX) &&
                !CALL(Win_set_attr, handle, int, void *)(window, count_key, (void *)count);
    if (!fits)
        single_use -= count;
    return fits;
}

/* ---- Connecting ---- */

/* Other transports need the target anyway. */
static bool may_use_shm(void)
{
    const char *transports = getenv("WEFT_TRANSPORTS");
    return !transports || !*transports || strstr(transports, "shm");
}

static bool has_locks(const struct abi *abi, handle window)
{
    handle info = 0;
    if (CALL(Win_get_info, handle, void *)(window, &info))
        return false;
    bool none = info_says(abi, info, "no_locks", "true");
    CALL(Info_free, void *)(&info);
    return !none;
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
static int visit(const struct abi *abi, handle window, bool locks, const struct process *all,
                 int rank, int size)
{
    int *strangers = allocate((size_t)size * sizeof *strangers), count = 0, error = 0;
    for (int other = (rank + 1) % size; other != rank; other = (other + 1) % size)
        if (all[other].host == all[rank].host && all[other].may_visit && !has_met(all[other].id))
            strangers[count++] = other;
    bool wanted = count && locks && may_use_shm() &&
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
    if (size <= 1 || is_settled(comm))
        return error;

    struct process own = this_process();
    handle window = handle_at(abi, result);
    bool locks = has_locks(abi, window);
    own.may_visit = locks && (!locks_in_shared_memory || has_first_byte(base, length));
    own.settles = own.may_visit && !has_worker_per_window;
    void *all;
    error = gather(abi, comm, size, &own, sizeof own, &all);
    if (error)
        return error;
    error = visit(abi, window, locks, all, rank, size);
    settle_if_all_do(comm, all, size);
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
