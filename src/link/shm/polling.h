/* Decides which rings are worth a look, and when.
 *
 * A few busy links are listed, and get one in every round. Warm links get one a few at a time, and
 * all whenever the loop is late. The peer of a cold link says when there is a frame, by the bell or
 * else on the socket, and a slow sweep makes up for a bell that was tampered with.
 *
 * A link whose peer has the bell is warm only while it has work left or waits for room. Any other
 * stays so for some ticks, since a system call for each frame would cost more than the looks. */
#ifndef WEFT_LINK_SHM_POLLING_H
#define WEFT_LINK_SHM_POLLING_H

#include "link/shm/shm.h"

void shm_polling_init(struct shm_transport *shm);

/* The link has traffic, or soon will. */
void shm_heat(struct shm_link *link);

/* The link needs a look. */
void shm_warm(struct shm_link *link);

/* It waits for room for a frame of that length, or with 0 no longer. */
void shm_want_room(struct shm_link *link, size_t length);

void shm_polling_stop(struct shm_link *link);

/* The transport's bell may have come or gone. */
void shm_polling_relist(struct shm_transport *shm);

#endif
