/* What we know of a peer's regions.
 *
 * A key is only a number. On a link with native access, its first use asks the owner for the rest
 * (ATTACH), and the owner says when that no longer holds (DETACH). This knowledge only ever chooses
 * the fast way: whatever it would refuse is sent to the owner, who decides. */
#ifndef WEFT_CORE_REMOTE_H
#define WEFT_CORE_REMOTE_H

#include "core/peer.h"

enum { REMOTE_LIMIT = 4096 }; /* per peer; accesses to further regions are emulated */

struct remote {
    weft_key key;
    unsigned access; /* what may be done natively; 0 if nothing */
    struct link_remote link;
};

struct remote *remote_search(struct peer *peer, weft_key key);

static inline struct remote *remote_find(struct peer *peer, weft_key key)
{
    struct remote *last = peer->last_remote;
    return likely(last && last->key == key) ? last : remote_search(peer, key);
}

/* These are for a peer whose link lets us map memory. Such accesses need no progress, so they must
 * notice by themselves that the owner has gone. */
static inline bool remote_has_hung_up(const struct peer *peer)
{
    return atomic_load_explicit(peer->link->their_hang_up, memory_order_relaxed);
}

static inline bool remote_is_alive(const struct peer *peer)
{
    return likely(!remote_has_hung_up(peer) && clock_coarse() < peer->alive_until);
}

/* Asks the link, and returns WEFT_OK or the failure that its event will bring. */
weft_status remote_probe(struct peer *peer);

/* For any peer. One that we have asked to close may hang up and still be there. */
static inline weft_status remote_owner_status(struct peer *peer)
{
    return !peer->alive_until || peer->state != PEER_READY || peer->close_sent ||
                   remote_is_alive(peer)
               ? peer->verdict
               : remote_probe(peer);
}

/* Asks the owner, unless a question is out already; the backlog resumes with the answer. If the key
 * is bad, `op`, which may be NULL, ends. */
void remote_ask(struct peer *peer, weft_key key, struct op *op);

void remote_forget(struct peer *peer, weft_key key);
void remote_on_attached(struct peer *peer, struct reader *frame);
void remote_on_detach(struct peer *peer, struct reader *frame);

/* Forgets what each side knew of the other's regions. */
void remotes_free(struct peer *peer);

#endif
