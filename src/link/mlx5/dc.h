/* The dc transport's driver: its target, the shared receive ring, and the one completion queue. */
#ifndef WEFT_LINK_MLX5_DC_H
#define WEFT_LINK_MLX5_DC_H

#include "link/driver.h"

extern const struct driver weft_dc_driver;

#endif
