/* Decides which rings are worth a look, and when.
 *
 * A few busy links are listed, and get one in every round. Warm links, which have had traffic
 * within some ticks, get one a few at a time, and all whenever the loop is late. So do cold links,
 * but all only once a tick. */
#ifndef WEFT_LINK_SHM_POLLING_H
#define WEFT_LINK_SHM_POLLING_H

#include "link/shm/shm.h"

void shm_polling_init(struct shm_transport *shm);

/* The link has traffic, or soon will. */
void shm_heat(struct shm_link *link);

/* It waits for room for a frame of that length, or with 0 no longer. */
void shm_want_room(struct shm_link *link, size_t length);

void shm_polling_stop(struct shm_link *link);

#endif
