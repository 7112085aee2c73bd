/* Waits for the neighbors that are writing to our memory; see directory.h. */
#ifndef WEFT_MEMORY_WRITERS_H
#define WEFT_MEMORY_WRITERS_H

#include "memory/view.h"

/* For a connection that has got its link: opens its neighbor, if it has one. */
void writers_admit(struct connection *conn);

/* For one that has hung up: closes it. On return it writes no more. */
void writers_dismiss(struct connection *conn);

/* With the domain's lock, on any thread: takes a region out of its directory. On return no neighbor
 * writes to it. */
void writers_shut_out(weft_region *region);

#endif
