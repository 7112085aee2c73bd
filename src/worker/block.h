/* Blocking: make progress, spin briefly when idle, then sleep on the descriptor. */
#ifndef WEFT_WORKER_BLOCK_H
#define WEFT_WORKER_BLOCK_H

#include "worker/threads.h"

/* Returns WEFT_OK once `done` says so, WEFT_ERR_TIMEOUT, WEFT_ERR_INVALID inside a callback, or
 * WEFT_ERR_CANCELED if the worker is closing. The caller has entered the worker, and ends with
 * worker_unblock(). */
weft_status worker_block(weft_worker *worker, bool (*done)(void *context), void *context,
                         int timeout_ms);

/* The same, for a waiter that the caller has filled in. */
weft_status waiter_block(weft_worker *worker, struct waiter *waiter, int timeout_ms);

#endif
