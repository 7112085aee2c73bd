/* The poller: takes completions, and hands idle initiators on. */
#ifndef WEFT_LINK_MLX5_DC_PROGRESS_H
#define WEFT_LINK_MLX5_DC_PROGRESS_H

#include "link/mlx5/dc_state.h"

unsigned dc_poll(struct poller *poller);
bool dc_arm(struct poller *poller);

#endif
