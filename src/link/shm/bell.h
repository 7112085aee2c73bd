/* A worker's doorbell: one page with a bit for each peer, which that peer sets after a frame while
 * the worker is not watching its ring.
 *
 * All peers of the worker's own user map it, and any can scribble on it. So it carries no data and
 * is only a hint: polling.h sweeps the rings behind it, and sleeping does not rely on it.
 *
 * The page starts as a ring does whose first frame has come, if the bell has rung. So it can stand
 * among the listed rings, and the core looks at it without knowing. */
#ifndef WEFT_LINK_SHM_BELL_H
#define WEFT_LINK_SHM_BELL_H

#include "link/shm/shm.h"

enum { BELL_WORDS = 511 };

struct shm_bell_page {
    _Atomic uint64_t rung;
    _Atomic uint64_t words[BELL_WORDS];
};

struct shm_bell {
    struct ring_link ring;
    struct shm_bell_page *page;
    struct shm_reference reference;
    unsigned next_word;
};

/* The link is a peer from its greeting until it is disconnected. A worker has a bell from when it
 * has more than a few peers, if it can make one, until it has none. */
void shm_bell_add_peer(struct shm_link *link);
void shm_bell_remove_peer(struct shm_link *link);

/* Maps the peer's bell, if it has offered one by now. */
void shm_bell_find(struct shm_link *link);

/* Serves some of the links that have rung, and returns the sum of the results. */
unsigned shm_bell_answer(struct shm_transport *shm, unsigned (*serve)(struct shm_link *link));

static inline void shm_bell_set_rung(struct shm_bell_page *page)
{
    ring_stamp_frame(&page->rung, ring_stamp(0), 1);
}

/* Pairs with the exchanges in shm_bell_answer(): whoever takes the bit sees the frame. */
static inline void shm_bell_ring(const struct shm_link *link)
{
    atomic_fetch_or(&link->their_bell->words[link->their_slot / 64], UINT64_C(1)
                                                                         << link->their_slot % 64);
    shm_bell_set_rung(link->their_bell);
}

#endif
