/* Moves frames through the rings of shm links. */
#ifndef WEFT_LINK_SHM_TRAFFIC_H
#define WEFT_LINK_SHM_TRAFFIC_H

#include "link/shm/shm.h"

void shm_traffic_start(struct shm_link *link, bool is_server);

/* Goes on after a stop, in the link's present transport. */
void shm_traffic_resume(struct shm_link *link);

/* Ends a link that has not yet been disconnected, and tells the core. */
void shm_fail(struct shm_link *link, const struct cause *cause);
void shm_traffic_stop(struct shm_link *link);

/* See struct shm_transport. */
unsigned shm_serve_link(struct shm_link *link);

/* Gives up every frame that the dead peer left. */
void shm_drain(struct shm_link *link);

void *shm_reserve(struct link *link, size_t length, enum link_mode mode);
enum link_result shm_commit(struct link *link, size_t length, enum link_mode mode);
enum link_result shm_write(struct link *link, const void *head, size_t head_length,
                           const struct iovec *body, size_t count, size_t body_length);

#endif
