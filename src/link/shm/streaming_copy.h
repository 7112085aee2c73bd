/* Copies long bodies into a ring, through the cache or past it, whichever is faster just now.
 *
 * Between cores that share no cache, such as those of two chiplets, each line of the ring must be
 * won back from the reader and then fetched from the writer. Stores that go straight to memory are
 * about three times as fast there, and slower elsewhere. Processes move and a virtual machine hides
 * where they are, so both ways are timed now and then. */
#ifndef WEFT_LINK_SHM_STREAMING_COPY_H
#define WEFT_LINK_SHM_STREAMING_COPY_H

#include <stddef.h>
#include <stdint.h>

enum copy_way { COPY_CACHED, COPY_STREAMED };

/* Starts zeroed. */
struct streaming_copy {
    enum copy_way way;
    unsigned copies;
    uint32_t cost[2][2]; /* of each way: nanoseconds for a MiB, the last two times; 0 if unknown */
};

/* The bytes are in place before any later store, as after memcpy(). `length` is 1 KiB or more. */
void streaming_copy(struct streaming_copy *state, uint8_t *to, const uint8_t *from, size_t length);

/* Takes in one timing, and chooses the way anew. */
void streaming_copy_learn(struct streaming_copy *state, enum copy_way way, size_t length,
                          uint64_t nanoseconds);

#endif
