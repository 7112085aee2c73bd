/* libweft-run.so, which `weft run` preloads into every process of a job. It tells `weft run` who
 * used Weft, lets an MPI rank choose its door, and ends a rank that went another way. */
#ifndef WEFT_RUN_GUARD_H
#define WEFT_RUN_GUARD_H

#include "run/job.h"

#define EXPORTED __attribute__((visibility("default")))

/* ---- sightings.c ---- */

/* The library calls the first when it has opened a worker, and the provider the second when
 * libfabric asks what it offers. Both do so only if some library defines them. */
EXPORTED void weft_run_saw_worker(void);
EXPORTED void weft_run_saw_provider(void);

bool has_opened_worker(void);

/* ---- rank.c ---- */

/* Returns the definition of a symbol that comes after ours, or NULL. */
void *hidden(const char *name);

/* ---- fetch.c ---- */

/* Keeps MPI_Fetch_and_op from the faults of osc/ucx from now on. */
void fetch_distrust_open_mpi(void *library);

#endif
