/* The end of a worker. */
#ifndef WEFT_WORKER_TEARDOWN_H
#define WEFT_WORKER_TEARDOWN_H

#include "op/runtime.h"

/* For the thread that has entered it; it takes the place of worker_leave(). */
void worker_destroy(weft_worker *worker);

/* Leaves the worker, or destroys it if a callback asked for that. */
void worker_unblock(weft_worker *worker);

#endif
