/* Many sends that are open at once. */
#ifndef WEFT_TESTS_FLOOD_H
#define WEFT_TESTS_FLOOD_H

#include "support/traffic.h"

/* Messages to side->peer, tagged from 0 up, from one buffer. */
struct flood {
    weft_op *sends;
    uint8_t *bytes;
    size_t count, size;
};

struct flood flood_start(struct side *side, size_t count, size_t size);

/* Waits until all have succeeded, and frees them. */
void flood_finish(struct side *side, struct flood flood);

/* Receives one of at most 4 KiB. With a mask of 0, the oldest message must have this tag. */
void flood_receive(struct side *side, weft_endpoint *from, uint64_t tag, uint64_t mask,
                   size_t size);

/* Receives the tags from 0 to `count`, exclusive, and checks that they come in this order. */
void flood_receive_all(struct side *side, weft_endpoint *from, size_t count, size_t size);

uint64_t credit_stalls(weft_endpoint *endpoint);

#endif
