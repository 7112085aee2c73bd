/* How long a closing transport stays for its goodbyes. The core has waited for all else already, or
 * was told not to. Turns are counted, not time, so a process that lost its CPU is not cut short. */
#ifndef WEFT_BASE_GRACE_H
#define WEFT_BASE_GRACE_H

#include <stdbool.h>
#include <time.h>

/* Starts zeroed. */
struct grace {
    unsigned naps, turns;
};

/* Naps if the last turn found no work. Returns false after about 20 ms of that. */
static inline bool grace_lasts(struct grace *grace, bool busy)
{
    enum { NAPS = 100, NAP_NANOSECONDS = 150000, TURNS = 4096 };
    if (!busy)
        nanosleep(&(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
    grace->naps += !busy;
    return grace->naps < NAPS && ++grace->turns < TURNS;
}

#endif
