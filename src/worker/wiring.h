/* The tables through which a room calls one above it. */
#ifndef WEFT_WORKER_WIRING_H
#define WEFT_WORKER_WIRING_H

#include "flow/flow.h"

extern const struct op_hooks op_hooks;
extern const struct connection_hooks connection_hooks;
extern const struct flow_hooks flow_hooks;

/* For a link that has no owner yet. */
extern const struct link_events host_events;

#endif
