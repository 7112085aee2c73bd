/* Wraps MPICH's shared windows. We map the memory, and the MPI makes an ordinary window of it. */
#include "mpich.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* What one rank asks for. */
struct wish {
    struct host host;
    intptr_t size, unit;
    size_t room; /* with its padding */
};

struct window {
    struct window *next;
    const struct abi *abi;
    handle handle;
    char *memory; /* NULL if the length is 0 */
    size_t length;
    int ranks;
    struct part {
        size_t offset;
        intptr_t size, unit;
    } parts[];
};

/* ---- The open windows ---- */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct window *windows;

static void enlist(struct window *window)
{
    pthread_mutex_lock(&lock);
    window->next = windows;
    windows = window;
    pthread_mutex_unlock(&lock);
}

/* Returns NULL unless the window is ours. */
static struct window *find(handle wanted)
{
    pthread_mutex_lock(&lock);
    struct window *window = windows;
    while (window && !is_same(window->abi, window->handle, wanted))
        window = window->next;
    pthread_mutex_unlock(&lock);
    return window;
}

/* The same, by the place of the handle, and takes it off the list. */
static struct window *delist(const void *place)
{
    pthread_mutex_lock(&lock);
    struct window **link = &windows;
    while (*link && (*link)->handle != handle_at((*link)->abi, place))
        link = &(*link)->next;
    struct window *window = *link;
    if (window)
        *link = window->next;
    pthread_mutex_unlock(&lock);
    return window;
}

/* ---- Making one ---- */

static void window_free(struct window *window)
{
    if (window->memory)
        munmap(window->memory, window->length);
    free(window);
}

static void *base_of(const struct window *window, int rank)
{
    return window->parts[rank].size ? window->memory + window->parts[rank].offset : NULL;
}

static int refuse(const struct window *window, handle comm, const char *cause, const char *way_out)
{
    char what[200];
    snprintf(what, sizeof what, "MPI_Win_allocate_shared: %s", cause);
    explain(what, way_out);
    CALL(Comm_call_errhandler, handle, int)(comm, window->abi->err_rma_shared);
    return window->abi->err_rma_shared;
}

static int lay_out(struct window *window, handle comm, const struct wish *own)
{
    void *all;
    int error = gather(window->abi, comm, window->ranks, own, sizeof *own, &all);
    if (error)
        return error;
    const struct wish *wishes = all;
    bool one_host = true;
    for (int i = 0; i < window->ranks; i++) {
        one_host &= !memcmp(&wishes[i].host, &own->host, sizeof own->host);
        window->parts[i] = (struct part){window->length, wishes[i].size, wishes[i].unit};
        if (__builtin_add_overflow(window->length, wishes[i].room, &window->length))
            window->length = SIZE_MAX; /* which cannot be mapped */
    }
    free(all);
    return one_host ? 0
                    : refuse(window, comm, "the ranks are on several hosts",
                             "give it a communicator from MPI_Comm_split_type");
}

/* Closes the file, which is -1 if errno says why. Returns such a number, or 0. */
static int map_file(struct window *window, int file)
{
    if (file < 0)
        return errno;
    void *memory = ftruncate(file, (off_t)window->length) == 0
                       ? mmap(NULL, window->length, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                       : MAP_FAILED;
    int failure = memory == MAP_FAILED ? errno : 0;
    window->memory = failure ? NULL : memory;
    close(file);
    return failure;
}

/* Gives all ranks the failure of the first that has one. */
static int agree(const struct window *window, handle comm, int *failure)
{
    void *all;
    int error = gather(window->abi, comm, window->ranks, failure, sizeof *failure, &all);
    if (error)
        return error;
    const int *failures = all;
    for (int i = window->ranks; i-- > 0;)
        *failure = failures[i] ? failures[i] : *failure;
    free(all);
    return 0;
}

/* The file has a name only until all have opened it. */
static int share(struct window *window, handle comm, int rank)
{
    char path[] = "/dev/shm/weft-window-XXXXXX", cause[150];
    int failure = rank == 0 ? map_file(window, mkostemp(path, O_CLOEXEC)) : 0;
    int error = CALL(Bcast, void *, int, handle, int, handle)(path, sizeof path, window->abi->byte,
                                                              0, comm);
    if (!error && rank != 0)
        failure = map_file(window, open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW));
    if (!error)
        error = agree(window, comm, &failure);
    if (rank == 0)
        unlink(path);
    if (error || !failure)
        return error;
    CALL(Barrier, handle)(comm); /* nobody may end the job while the file is there */
    snprintf(cause, sizeof cause, "cannot map %zu bytes in /dev/shm: %s", window->length,
             strerror(failure));
    return refuse(window, comm, cause, "ask for less, or give all ranks of the host that folder");
}

/* The unit is an int in the calls without _c, which travels alike. */
typedef int allocate_shared(intptr_t size, intptr_t unit, handle info, handle comm, void **base,
                            void *result);

static int open_window(allocate_shared *next, intptr_t size, intptr_t unit, handle info,
                       handle comm, void **base, void *result)
{
    const struct abi *abi = misled_mpich();
    int rank, ranks = abi && size >= 0 && unit > 0 && base && result ? comm_size(comm, &rank) : 0;
    if (ranks <= 1)
        return next(size, unit, info, comm, base, result);

    size_t step =
        info_says(abi, info, "alloc_shared_noncontig", "true") ? (size_t)getpagesize() : 1;
    struct wish own = {this_host(), size, unit, ((size_t)size + step - 1) / step * step};
    struct window *window = allocate(sizeof *window + (size_t)ranks * sizeof *window->parts);
    window->abi = abi;
    window->ranks = ranks;
    int error = lay_out(window, comm, &own);
    if (!error && window->length)
        error = share(window, comm, rank);
    if (!error) {
        int (*create)(void *, intptr_t, intptr_t, handle, handle, void *) =
            required(unit > INT_MAX ? "PMPI_Win_create_c" : "PMPI_Win_create");
        *base = base_of(window, rank);
        error = create(*base, size, unit, info, comm, result);
    }
    if (error) {
        window_free(window);
        return error;
    }
    window->handle = handle_at(abi, result);
    enlist(window);
    return 0;
}

WRAP(MPI_Win_allocate_shared, open_window,
     (intptr_t size, int unit, handle info, handle comm, void **base, void *result), size, unit,
     info, comm, base, result)
WRAP(MPI_Win_allocate_shared_c, open_window,
     (intptr_t size, intptr_t unit, handle info, handle comm, void **base, void *result), size,
     unit, info, comm, base, result)

/* ---- Using and freeing one ---- */

/* `unit` has `unit_size` bytes. The MPI judges a rank that the window lacks. */
static int query(int (*next)(handle, int, intptr_t *, void *, void **), handle which, int rank,
                 intptr_t *size, void *unit, size_t unit_size, void **base)
{
    const struct window *window = find(which);
    if (window && rank == window->abi->proc_null)
        for (rank = 0; rank < window->ranks - 1 && !window->parts[rank].size;)
            rank++;
    if (!window || rank < 0 || rank >= window->ranks)
        return next(which, rank, size, unit, base);
    *size = window->parts[rank].size;
    *base = base_of(window, rank);
    if (unit_size == sizeof(int))
        *(int *)unit = (int)window->parts[rank].unit;
    else
        *(intptr_t *)unit = window->parts[rank].unit;
    return 0;
}

WRAP(MPI_Win_shared_query, query, (handle window, int rank, intptr_t *size, int *unit, void **base),
     window, rank, size, unit, sizeof *unit, base)
WRAP(MPI_Win_shared_query_c, query,
     (handle window, int rank, intptr_t *size, intptr_t *unit, void **base), window, rank, size,
     unit, sizeof *unit, base)

static int get_attribute(int (*next)(handle, int, const void **, int *), handle which, int key,
                         const void **value, int *found)
{
    int error = next(which, key, value, found);
    const struct window *window = error ? NULL : find(which);
    if (window && key == window->abi->win_create_flavor)
        *value = &window->abi->win_flavor_shared;
    return error;
}

WRAP(MPI_Win_get_attr, get_attribute, (handle window, int key, const void **value, int *found),
     window, key, value, found)

/* It leaves the list first, since another thread may get its handle as soon as that is free. */
static int close_window(int (*next)(void *), void *place)
{
    struct window *window = place ? delist(place) : NULL;
    int error = next(place);
    if (window && error)
        enlist(window);
    else if (window)
        window_free(window);
    return error;
}

WRAP(MPI_Win_free, close_window, (void *place), place)
