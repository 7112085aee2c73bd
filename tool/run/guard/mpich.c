/* Tells MPICH's ABIs apart, and wraps MPI_Comm_split_type. */
#include "mpich.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct abi own_abi = {.handle_size = sizeof(int),
                                   .byte = 0x4c00010d,
                                   .info_null = 0x1c000000,
                                   .lock_shared = 235,
                                   .mode_nosucceed = 16384,
                                   .proc_null = -1,
                                   .comm_type_shared = 1,
                                   .win_create_flavor = 0x66000007,
                                   .win_flavor_shared = 4,
                                   .err_rma_shared = 57};

/* That of MPI 5, which libmpi_abi has. */
static const struct abi standard_abi = {.handle_size = sizeof(void *),
                                        .byte = 0x247,
                                        .info_null = 0x130,
                                        .lock_shared = 302,
                                        .mode_nosucceed = 16384,
                                        .proc_null = -3,
                                        .comm_type_shared = 221,
                                        .win_create_flavor = 604,
                                        .win_flavor_shared = 314,
                                        .err_rma_shared = 49};

const struct abi *misled_mpich(void)
{
    if (!is_set_to("MPIR_CVAR_NOLOCAL", "1") || !hidden("MPIR_Err_create_code"))
        return NULL;
    int major = -1, minor;
    int (*get_version)(int *, int *) = hidden("PMPI_Abi_get_version");
    if (get_version)
        get_version(&major, &minor);
    return major > 0 ? &standard_abi : &own_abi;
}

int comm_size(handle comm, int *rank)
{
    int inter, size;
    bool refused = CALL(Comm_test_inter, handle, int *)(comm, &inter) || inter ||
                   CALL(Comm_rank, handle, int *)(comm, rank) ||
                   CALL(Comm_size, handle, int *)(comm, &size);
    return refused ? 0 : size;
}

int gather(const struct abi *abi, handle comm, int size, const void *own, size_t length, void **all)
{
    handle byte = abi->byte;
    *all = allocate((size_t)size * length);
    int error = CALL(Allgather, const void *, int, handle, void *, int, handle,
                     handle)(own, (int)length, byte, *all, (int)length, byte, comm);
    if (error)
        free(*all);
    return error;
}

bool info_says(const struct abi *abi, handle info, const char *key, const char *value)
{
    char text[32];
    int found = 0;
    return !is_same(abi, info, abi->info_null) &&
           !CALL(Info_get, handle, const char *, int, char *, int *)(info, key, sizeof text - 1,
                                                                     text, &found) &&
           found && !strcmp(text, value);
}

/* Containers differ in the name, and hosts that were given the same name in the rest. */
struct host this_host(void)
{
    struct host host = {0};
    gethostname(host.name, sizeof host.name - 1);
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (file >= 0) {
        if (read(file, host.boot, sizeof host.boot) < 0)
            host.boot[0] = '\0';
        close(file);
    }
    return host;
}

/* A rank that gives MPI_UNDEFINED does not know what the others ask for, so all compare notes. */
static int split_type(int (*next)(handle, int, int, handle, void *), handle comm, int type, int key,
                      handle info, void *result)
{
    const struct abi *abi = misled_mpich();
    int rank, size = abi ? comm_size(comm, &rank) : 0;
    if (!size)
        return next(comm, type, key, info, result);

    struct wish {
        struct host host;
        bool by_host;
    } own = {this_host(), type == abi->comm_type_shared ||
                              (type != MPI_UNDEFINED &&
                               info_says(abi, info, "mpi_hw_resource_type", "mpi_shared_memory"))};
    void *all;
    int error = gather(abi, comm, size, &own, sizeof own, &all);
    if (error)
        return error;
    const struct wish *wishes = all;
    bool by_host = false;
    int color = MPI_UNDEFINED;
    for (int i = 0; i < size; i++) {
        by_host |= wishes[i].by_host;
        if (own.by_host && !memcmp(&wishes[i], &own, sizeof own))
            color = i;
    }
    free(all);
    return by_host ? CALL(Comm_split, handle, int, int, void *)(comm, color, key, result)
                   : next(comm, type, key, info, result);
}

WRAP(MPI_Comm_split_type, split_type, (handle comm, int type, int key, handle info, void *result),
     comm, type, key, info, result)
