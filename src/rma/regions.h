/* The program's calls for domains and regions, and a worker's start and end as their server. */
#ifndef WEFT_RMA_REGIONS_H
#define WEFT_RMA_REGIONS_H

#include "base/cause.h"

/* Sets up worker->regions, which is zeroed. */
void regions_init(weft_worker *worker);

/* Has the worker serve a domain too. */
weft_status regions_join(weft_worker *worker, weft_domain *domain, struct cause *cause);

/* Frees the worker's withdrawn views, after failing the accesses under way and telling the peers.
 * Runs no callback. */
void regions_settle(weft_worker *worker);

/* Closes the worker's own regions, and leaves its domain. */
void regions_close_all(weft_worker *worker);

#endif
