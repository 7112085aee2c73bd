/* Reads and writes a neighbor's regions with one copy, having looked their keys up in its directory
 * (memory/directory.h). */
#ifndef WEFT_RMA_DIRECT_H
#define WEFT_RMA_DIRECT_H

#include "connection/neighbor.h"

#include <limits.h>

enum { BATCH_PIECES = IOV_MAX - 2, BATCH_BYTES = 2 << 20 };

/* What a directory has said of a region. */
struct listing {
    weft_key key;
    uint64_t base, length, access;
    uint64_t directory, entry; /* their addresses; the last is 0 if this is blank */
    uint64_t seal;
};

/* The blocks of one system call. A worker has one of these. */
struct batch {
    struct connection *conn;
    struct listing *listing;
    bool reads;
    struct pieces pieces;
    struct iovec local[IOV_MAX], remote[IOV_MAX];
};

/* Starts an empty batch for a region that reaches `extent`. Returns WEFT_ERR_ACCESS if its owner
 * would refuse, and WEFT_ERR_AGAIN if the access must be left to it. */
weft_status batch_open(struct connection *conn, weft_key key, bool reads, uint64_t extent,
                       struct batch **batch);

/* True if the blocks of such an access may join, as far as there is room. */
static inline bool batch_takes(const struct batch *batch, weft_key key, bool reads, uint64_t extent)
{
    return batch->listing->key == key && batch->reads == reads && extent <= batch->listing->length;
}

static inline size_t batch_room(const struct batch *batch)
{
    return BATCH_PIECES - max_size(batch->pieces.local_count, batch->pieces.remote_count);
}

void batch_add(struct batch *batch, weft_block block);

/* Returns true if all was copied, and stores how many bytes were. After a failure, the next
 * batch_open() finds out why. */
bool batch_run(struct batch *batch, size_t *done);

#endif
