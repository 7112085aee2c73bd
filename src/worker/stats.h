/* The report that WEFT_COUNTERS asks for. */
#ifndef WEFT_WORKER_STATS_H
#define WEFT_WORKER_STATS_H

#include <weft.h>

/* Prints a line for each transport that carried something. All connections must have ended. */
void stats_print_traffic(const weft_worker *worker);

#endif
