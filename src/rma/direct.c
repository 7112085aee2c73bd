#include "rma/direct.h"

#include "connection/probe.h"
#include "memory/view.h"
#include "rma/remote.h"

#include <stdlib.h>
#include <unistd.h>

enum { LISTINGS = 16, CHAIN_MAX = 64, TRIES = 3 };

struct listings {
    unsigned failures; /* of batches, in a row */
    struct listing cached[LISTINGS];
};

/* ---- Looking up ---- */

/* Returns WEFT_ERR_ACCESS if the key is not there, and WEFT_ERR_AGAIN if that cannot be told. */
static weft_status search(struct neighbor *neighbor, uint64_t address, struct listing *listing)
{
    struct directory directory;
    struct directory_entry entry = {0};
    uint64_t at = 0, version;
    if (!neighbor_peek(neighbor, &directory, address, sizeof directory) || directory.version % 2)
        return WEFT_ERR_AGAIN;
    if (!directory.bucket_count)
        return WEFT_ERR_ACCESS;
    uint64_t bucket = (uintptr_t)directory.buckets +
                      directory_bucket(listing->key, directory.bucket_count) * sizeof at;
    if (!neighbor_peek(neighbor, &at, bucket, sizeof at))
        return WEFT_ERR_AGAIN;
    for (unsigned steps = 0; at; at = (uintptr_t)entry.next) {
        if (++steps > CHAIN_MAX || !neighbor_peek(neighbor, &entry, at, sizeof entry))
            return WEFT_ERR_AGAIN;
        if (entry.key == listing->key)
            break;
    }
    if (!neighbor_peek(neighbor, &version, address + offsetof(struct directory, version),
                       sizeof version) ||
        version != directory.version)
        return WEFT_ERR_AGAIN;
    if (!at)
        return WEFT_ERR_ACCESS;
    *listing = (struct listing){entry.key, entry.base, entry.length, entry.access,
                                address,   at,         entry.seal};
    return WEFT_OK;
}

static weft_status look_up(struct neighbor *neighbor, weft_key key, struct listing *listing)
{
    *listing = (struct listing){.key = key};
    weft_status status = WEFT_ERR_ACCESS;
    for (unsigned i = 0; i < 2 && status == WEFT_ERR_ACCESS; i++)
        if (neighbor->front.directories[i])
            status = search(neighbor, neighbor->front.directories[i], listing);
    return status;
}

static bool permits(const struct listing *listing, weft_key key, bool reads, uint64_t extent)
{
    return listing->entry && listing->key == key && extent <= listing->length &&
           listing->access & (reads ? WEFT_ACCESS_READ : WEFT_ACCESS_WRITE);
}

weft_status batch_open(struct connection *conn, weft_key key, bool reads, uint64_t extent,
                       struct batch **batch)
{
    struct regions *regions = conn->worker->regions;
    struct rma_state *rma = conn->rma;
    if (!neighbor_is_usable(conn) || conn->foreseen ||
        (!regions->batch && !(regions->batch = malloc(sizeof *regions->batch))) ||
        (!rma->listings && !(rma->listings = calloc(1, sizeof *rma->listings))))
        return WEFT_ERR_AGAIN;
    if (rma->listings->failures >= TRIES) {
        rma->listings->failures = 0;
        return WEFT_ERR_AGAIN;
    }
    struct listing *listing = &rma->listings->cached[directory_bucket(key, LISTINGS)];
    if (!permits(listing, key, reads, extent)) {
        weft_status status = look_up(conn->neighbor, key, listing);
        if (status != WEFT_OK || !permits(listing, key, reads, extent))
            return status == WEFT_ERR_AGAIN || peer_has_hung_up(conn) ? WEFT_ERR_AGAIN
                                                                      : WEFT_ERR_ACCESS;
    }
    struct batch *opened = *batch = regions->batch;
    opened->conn = conn;
    opened->listing = listing;
    opened->reads = reads;
    opened->pieces = (struct pieces){.local = opened->local + 1, .remote = opened->remote + 1};
    return WEFT_OK;
}

/* ---- Copying ---- */

/* The kernel takes a third of a microsecond for each remote piece, so neighbors are joined. */
static void append(struct iovec *pieces, size_t *count, uintptr_t at, size_t length)
{
    if (*count && (uintptr_t)pieces[*count - 1].iov_base + pieces[*count - 1].iov_len == at)
        pieces[*count - 1].iov_len += length;
    else
        pieces[(*count)++] = (struct iovec){(void *)at, length};
}

void batch_add(struct batch *batch, weft_block block)
{
    struct pieces *pieces = &batch->pieces;
    append(pieces->local, &pieces->local_count, (uintptr_t)block.buffer, block.length);
    append(pieces->remote, &pieces->remote_count, batch->listing->base + block.offset,
           block.length);
    pieces->length += block.length;
}

static uint64_t seal_at(const struct listing *listing)
{
    return listing->entry + offsetof(struct directory_entry, seal);
}

static bool write_batch(struct batch *batch, size_t *done)
{
    struct neighbor *neighbor = batch->conn->neighbor;
    const struct listing *listing = batch->listing;
    uint64_t gate;
    neighbor->ours->writes++;
    neighbor->ours->writer =
        directory_writer_check(listing->entry, neighbor->front.seal) | (uint64_t)gettid();
    /* Either the owner sees this, or we see that it has hung up or cleared the seal. It hangs up
     * before it moves the gate, so we look at those in the other order. */
    neighbor->ours->writing = listing->entry;
    atomic_thread_fence(memory_order_seq_cst);
    bool written =
        neighbor_read_at(neighbor, &gate, listing->directory + offsetof(struct directory, gate),
                         sizeof gate, seal_at(listing), listing->seal) &&
        !peer_has_hung_up(batch->conn) && neighbor_write(neighbor, &batch->pieces, gate, done);
    neighbor->ours->writing = 0;
    return written;
}

/* A region outlives a connection, and its seal with it, so a hang-up voids the read as well. */
static bool read_batch(struct batch *batch)
{
    const struct pieces *pieces = &batch->pieces;
    if (!neighbor_read(batch->conn->neighbor, pieces, seal_at(batch->listing),
                       batch->listing->seal))
        return false;
    atomic_thread_fence(memory_order_acquire); /* pairs with the store of the owner's hang-up */
    if (!peer_has_hung_up(batch->conn))
        return true;
    for (size_t i = 0; i < pieces->local_count; i++)
        memset(pieces->local[i].iov_base, 0, pieces->local[i].iov_len);
    return false;
}

bool batch_run(struct batch *batch, size_t *done)
{
    struct connection *conn = batch->conn;
    struct listing *listing = batch->listing;
    *done = 0;
    bool copied = batch->reads ? read_batch(batch) : write_batch(batch, done);
    if (copied)
        *done = batch->pieces.length;
    else
        listing->entry = 0;
    conn->rma->listings->failures = copied ? 0 : conn->rma->listings->failures + 1;
    return copied;
}
