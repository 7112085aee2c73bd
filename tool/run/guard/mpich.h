/* MPICH gives traffic within a host to Weft only if it takes each rank to be alone on its host
 * (MPIR_CVAR_NOLOCAL), and then says so to the program too. So the guard answers the calls that
 * depend on the truth. It is built without an MPI, so here is what it knows of MPICH's ABIs. */
#ifndef WEFT_RUN_GUARD_MPICH_H
#define WEFT_RUN_GUARD_MPICH_H

#include "guard.h"

#include <limits.h>
#include <stddef.h>

/* ---- mpich.c ---- */

enum { MPI_UNDEFINED = -32766 };

struct abi {
    size_t handle_size;
    handle byte, info_null;
    int lock_shared, mode_nosucceed;
    int proc_null, comm_type_shared, win_create_flavor, win_flavor_shared, err_rma_shared;
};

/* The upper half of an int's register holds anything. */
static inline bool is_same(const struct abi *abi, handle one, handle other)
{
    return abi->handle_size == sizeof(int) ? (int)one == (int)other : one == other;
}

static inline handle handle_at(const struct abi *abi, const void *place)
{
    return abi->handle_size == sizeof(int) ? *(const unsigned *)place : *(const handle *)place;
}

/* NULL unless this process has an MPICH that takes its ranks to be alone. */
const struct abi *misled_mpich(void);

/* A function of the MPI, by the end of its name and the types of its arguments. */
#define CALL(name, ...) ((int (*)(__VA_ARGS__))required("PMPI_" #name))

/* Returns 0 for one that the MPI should judge: an intercommunicator, or none. */
int comm_size(handle comm, int *rank);

/* Gives a new array of each rank's `length` bytes, unless it returns an error. */
int gather(const struct abi *abi, handle comm, int size, const void *own, size_t length,
           void **all);

bool info_says(const struct abi *abi, handle info, const char *key, const char *value);

/* Ranks share memory if all of these bytes are equal. */
struct host {
    char name[HOST_NAME_MAX + 1], boot[39];
};

struct host this_host(void);

#endif
