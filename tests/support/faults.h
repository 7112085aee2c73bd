/* Fails the Nth allocation, system call or verb that Weft's own code makes, in this process.
 *
 * It rewrites the import tables of libweft and its modules, so it works beside sanitizers and
 * preloaded device models, and never fails a call of the test's. */
#ifndef WEFT_TESTS_FAULTS_H
#define WEFT_TESTS_FAULTS_H

#include <stdbool.h>

struct fault {
    const char *call; /* NULL until it has happened */
    int error;        /* the errno value that it gave */
};

/* Fails the `nth` call from now, once; 0 fails none. Covers the modules that are loaded by now. */
void fault_plan(unsigned nth);

/* While paused, calls are not counted. */
void fault_pause(bool paused);

struct fault fault_seen(void);

/* How many more blocks Weft has allocated than freed since the first fault_plan(). */
long fault_live_blocks(void);

#endif
