/* libweft-run.so, which `weft run` preloads into every process of a job. It tells `weft run` who
 * used Weft, lets an MPI rank choose its door, and ends a rank that went another way. */
#ifndef WEFT_RUN_GUARD_H
#define WEFT_RUN_GUARD_H

#include "run/job.h"

#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))

/* A pointer in Open MPI and an int in MPICH, which travel alike as arguments. */
typedef uintptr_t handle;

/* Defines `name` and its twin with a P, which Fortran's bindings and profilers call. Each gives
 * `wrapper` the definition that it hides, and then the arguments. */
#define WRAP(name, wrapper, parameters, ...)                                                       \
    WRAP_ONE(name, wrapper, parameters, __VA_ARGS__)                                               \
    WRAP_ONE(P##name, wrapper, parameters, __VA_ARGS__)

#define WRAP_ONE(name, wrapper, parameters, ...)                                                   \
    EXPORTED int name parameters;                                                                  \
    int name parameters                                                                            \
    {                                                                                              \
        static void *_Atomic next;                                                                 \
        if (!next)                                                                                 \
            next = required(#name);                                                                \
        return wrapper(next, __VA_ARGS__);                                                         \
    }

/* ---- sightings.c ---- */

/* The library calls the first when it has opened a worker, and the provider the second when
 * libfabric asks what it offers. Both do so only if some library defines them. */
EXPORTED void weft_run_saw_worker(void);
EXPORTED void weft_run_saw_provider(void);

bool has_opened_worker(void);

/* ---- rank.c ---- */

/* Returns the definition of a symbol that comes after ours, or NULL. */
void *hidden(const char *name);

/* Like hidden() and calloc(), but they end the process rather than fail. */
void *required(const char *name);
void *allocate(size_t length);

bool is_set_to(const char *name, const char *value);

/* Returns one of Open MPI's predefined handles, by the name of its object. */
handle open_mpi_handle(void *library, const char *name);

/* Prints a line on standard error. */
void explain(const char *what, const char *way_out);

/* ---- fetch.c ---- */

/* Keeps MPI_Fetch_and_op from the faults of osc/ucx from now on. */
void fetch_distrust_open_mpi(void *library);

/* ---- neighbors.c ---- */

/* Says, inside MPI_Init, that this is Open MPI. */
void neighbors_note_open_mpi(void *library, bool through_ucx);

#endif
