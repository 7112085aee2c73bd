/* Active messages: this room's part of a worker. */
#ifndef WEFT_ACTIVE_ACTIVE_H
#define WEFT_ACTIVE_ACTIVE_H

#include "op/runtime.h"

/* No machine has more, and credit arithmetic cannot overflow below it. */
#define ACTIVE_PAYLOAD_MAX (UINT64_C(1) << 56)

struct active {
    weft_worker *worker;
    weft_am_handler *handlers; /* WEFT_AM_HANDLERS of them, once one is set */
    struct list unhandled;

    /* See announcement.h. */
    struct timer tick;
    struct connection *oversize; /* whose message goes past the budget */
    uint32_t oversize_progress, oversize_ticks;
};

#endif
