/* Several workers in one side's process, so that a test decides which of them runs when.
 *
 * step() and run_for(), and so every helper that waits, drive a side and all its companions. Weft's
 * own waits drive one worker only. On `self` a companion is another name for the side's worker. */
#ifndef WEFT_TESTS_COMPANY_H
#define WEFT_TESTS_COMPANY_H

#include "support/harness.h"

/* Opens one more worker, with the test's options if NULL. Its `peer` is a handle to the worker of
 * `side`. It is dismissed when the test ends. */
struct side *companion_open(struct side *side, const weft_worker_options *options);

/* The same, connected, and with credit both ways. `handle` gets the other end, unless it is NULL.
 */
struct side *companion_connected(struct side *side, weft_endpoint **handle);

/* Aborts its worker and frees it. */
void companion_dismiss(struct side *companion);

/* Returns a new handle from one worker to another. */
weft_endpoint *connect_to(struct side *from, struct side *to);

/* One round of progress for this worker alone, with a look at its descriptors. */
unsigned turn(struct side *side);

/* Gives turns to all until none has work, without sleeping. */
void run_until_quiet(struct side *side);

#endif
