/* How many packets may be in flight, and how long a round trip takes. */
#ifndef WEFT_RELIABLE_CONGESTION_H
#define WEFT_RELIABLE_CONGESTION_H

#include <stdbool.h>
#include <stdint.h>

struct congestion {
    uint32_t window, limit; /* packets; the limit is the receiver's window */
    uint32_t threshold;     /* slow start ends here */
    uint32_t credit;        /* acks toward the next step, after slow start */
    uint32_t since_loss;    /* packets acknowledged */
    uint32_t peak;          /* the window before this run of losses */
    uint64_t round_trip;    /* smoothed, in nanoseconds */
    bool measured;
};

void congestion_init(struct congestion *congestion, uint32_t limit);

/* `count` packets were acknowledged, of `outstanding`. */
void congestion_acked(struct congestion *congestion, uint32_t count, uint32_t outstanding);
void congestion_lost(struct congestion *congestion);
void congestion_measured(struct congestion *congestion, uint64_t round_trip);

#endif
