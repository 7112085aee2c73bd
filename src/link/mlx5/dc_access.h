/* Puts, gets and atomics by the adapter. A short buffer that is not registered goes inline or
 * through the request's own buffer; a long one is left to the core. */
#ifndef WEFT_LINK_MLX5_DC_ACCESS_H
#define WEFT_LINK_MLX5_DC_ACCESS_H

#include "link/mlx5/dc_state.h"

/* Finds out, by an atomic on our own target, whether and in which byte order atomics work. */
void dc_learn_atomics(struct dc *dc);

/* Reports the end of an access. `buffer` is that of its request. */
void dc_access_done(struct dc_link *link, const struct dc_pending *pending, const uint8_t *buffer);

weft_status dc_access(struct link *base, const struct link_access *access);

#endif
