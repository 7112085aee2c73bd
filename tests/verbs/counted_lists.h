/* What lists may cost a device: shared by rc in the guest and dc on the model. */
#ifndef WEFT_TESTS_VERBS_COUNTED_LISTS_H
#define WEFT_TESTS_VERBS_COUNTED_LISTS_H

#include "support/traffic.h"

/* Totals of the send queues of this process. */
struct device_work {
    uint64_t requests, doorbells, completions;
};

/* For both sides. `reads_in_order` is false where each read needs a completion of its own. */
void check_counted_lists(struct side *side, struct device_work (*count)(void), bool reads_in_order);

#endif
