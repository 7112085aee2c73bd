/* What the core needs of a link to reach the peer's own memory; see connection/neighbor.h. */
#ifndef WEFT_LINK_SHM_NEIGHBOR_H
#define WEFT_LINK_SHM_NEIGHBOR_H

#include "link/shm/shm.h"

/* For an area that has just been mapped, and for the end of its link. */
void shm_area_trim(struct shm_link *link);
void shm_area_unmap(struct shm_link *link);

/* The entries of struct memory_ops. */
const char *shm_neighbor(struct link *base, struct link_neighbor *neighbor);
uint64_t shm_pulse(struct link *base);
void *shm_annex(struct link *base, bool ours);

/* What can be told with no peer: as weft_endpoint_info.single_copy. */
const char *shm_single_copy(const struct transport *transport);

#endif
