/* Every kind of operation at once, and a target that needs only progress to serve and check it. */
#ifndef WEFT_TESTS_MIX_H
#define WEFT_TESTS_MIX_H

#include "support/traffic.h"

enum { BURST_OPERATIONS = 12, SINK_TAG = 0x51c0, SINK_KEY = 0x51c0 };

struct sink {
    struct inbox inbox;
    struct window windows[2]; /* by kind; the key is SINK_KEY plus the kind */
    weft_op claim;
    uint64_t received; /* tagged messages that came whole */
};

void sink_open(struct sink *sink, struct side *side);

/* After the worker has been closed. */
void sink_free(struct sink *sink);

/* Closes the worker too. */
void sink_close(struct sink *sink, struct side *side);

/* Checks that exactly this many bursts have arrived. */
void sink_check(const struct sink *sink, uint64_t bursts);

struct burst {
    struct transfer operations[BURST_OPERATIONS];
    uint64_t old;
};

/* Starts small and large sends, active messages, puts and gets, atomics, a fence and a flush. */
void burst_start(struct burst *burst, struct side *side, weft_endpoint *to);

bool burst_is_open(const struct burst *burst);

/* Settles every operation, and returns the first error or WEFT_OK. */
weft_status burst_settle(struct burst *burst, struct side *side);

weft_status burst_run(struct side *side, weft_endpoint *to);

#endif
