/* The receiving half of a session: which packet comes next, and those that came early. A packet
 * that was kept is never dropped again, so the sender frees it at the first selective ack. */
#ifndef WEFT_RELIABLE_REORDER_H
#define WEFT_RELIABLE_REORDER_H

#include "reliable/segment.h"

/* Bytes that all sessions together may keep. Past it, early packets count as lost. */
#define REORDER_BUDGET ((size_t)16 << 20)

struct reorder_store {
    struct segment_pool *pool;
    size_t bytes;
};

struct reorder {
    struct list early; /* by sequence number */
    uint32_t expected;
};

void reorder_init(struct reorder *reorder, uint32_t first_sequence);
void reorder_free(struct reorder *reorder, struct reorder_store *store);

static inline bool reorder_has_gap(const struct reorder *reorder)
{
    return !list_empty(&reorder->early);
}

/* Copies a packet that is 1 to PACKET_WINDOW_MAX early, unless it is there or finds no room. */
void reorder_keep(struct reorder *reorder, struct reorder_store *store,
                  const struct packet *packet);

/* Takes out the expected packet and expects the next, or returns NULL. Give it to the pool. */
struct segment *reorder_next(struct reorder *reorder, struct reorder_store *store);

/* Writes a bit for each packet after the expected one, and returns the number of bytes. */
size_t reorder_map(const struct reorder *reorder, uint8_t map[PACKET_MAP_MAX]);

#endif
