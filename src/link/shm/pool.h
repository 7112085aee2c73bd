/* Shares a fixed amount of memory among a worker's outgoing rings.
 *
 * A ring starts tiny. When a lap ends it moves to its large place, and there it doubles, as far as
 * the pool allows. Once that is used up, a busy link takes from one that sends far less. No page
 * passes between links, since a peer could go on reading it: the kernel gets it back, and the other
 * link touches a new one. That costs microseconds, so it is rationed. */
#ifndef WEFT_LINK_SHM_POOL_H
#define WEFT_LINK_SHM_POOL_H

#include "link/shm/shm.h"

/* A link counts in its transport's pool while it runs. */
void shm_pool_join(struct shm_link *link);
void shm_pool_leave(struct shm_link *link);

/* A frame does not fit in this lap. Makes the ring larger if that is worth it and allowed, which
 * may publish a jump. */
void shm_pool_end_lap(struct shm_link *link, size_t length);

#endif
