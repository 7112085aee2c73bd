/* Blocking: make progress, spin briefly when idle, then sleep on the descriptor. */
#ifndef WEFT_CORE_WAIT_H
#define WEFT_CORE_WAIT_H

#include "core/worker.h"

/* Returns WEFT_OK once `done` says so, WEFT_ERR_TIMEOUT, WEFT_ERR_INVALID inside a callback, or
 * WEFT_ERR_CANCELED if the worker is closing. The caller has entered the worker, and ends with
 * worker_unblock(). */
weft_status worker_block(weft_worker *worker, bool (*done)(void *context), void *context,
                         int timeout_ms);

/* Leaves the worker, or destroys it if a callback asked for that. */
void worker_unblock(weft_worker *worker);

#endif
