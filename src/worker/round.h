/* A round of progress. */
#ifndef WEFT_WORKER_ROUND_H
#define WEFT_WORKER_ROUND_H

#include "op/runtime.h"

/* Frees what has failed and runs the callbacks that are due, until neither is left. */
unsigned worker_settle(weft_worker *worker);

/* Runs one round and returns the amount of work done. If the worker is closing afterwards, the
 * caller must end with worker_destroy() in place of worker_leave(). */
unsigned worker_round(weft_worker *worker);

/* The same work, for a caller that is already inside a round. */
unsigned worker_work(weft_worker *worker);

/* Returns true if the worker may sleep on its descriptor. */
bool worker_arm(weft_worker *worker);

#endif
