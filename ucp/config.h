/* UCX's settings. All are taken and can be printed, and one has an effect. */
#ifndef WEFT_UCP_CONFIG_H
#define WEFT_UCP_CONFIG_H

#include "objects.h"

/* The bytes from which an active message goes by rendezvous. `config` may be NULL. */
size_t config_rendezvous_from(const ucp_config_t *config);

#endif
