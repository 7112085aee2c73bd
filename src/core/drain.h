/* Waits until what was sent can outlast the worker. */
#ifndef WEFT_CORE_DRAIN_H
#define WEFT_CORE_DRAIN_H

#include "core/worker.h"

/* For a worker that is closing, and whose program has no open operation that could be ended. Fails
 * each endpoint as soon as its peer has all that was reported sent, or after the peer timeout. */
void drain_and_hang_up(weft_worker *worker);

#endif
