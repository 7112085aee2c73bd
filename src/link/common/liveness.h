/* Tells a peer that makes no call from one that is dead, for links that have no TCP stream.
 *
 * A quiet peer is first pinged over the link. If that brings nothing, its kernel is asked, over a
 * TCP connection to its liveness port (liveness_port.h). That connection exists only until the
 * link is heard from again. */
#ifndef WEFT_LINK_COMMON_LIVENESS_H
#define WEFT_LINK_COMMON_LIVENESS_H

#include "link/driver.h"

struct liveness;

/* All come from the loop, and only `lost` may stop or free the liveness. */
struct liveness_events {
    /* Send something over the link whose answer leads to liveness_heard(). */
    void (*ping)(struct liveness *liveness);
    /* Optional, and repeated: the peer's process exists but makes no call. */
    void (*computing)(struct liveness *liveness);
    /* WEFT_ERR_PEER_LOST: the process is gone. WEFT_ERR_TIMEOUT: the host, or the link alone, was
     * silent for the peer timeout. Or why its kernel could not be asked. It has stopped by now. */
    void (*lost)(struct liveness *liveness, const struct cause *cause);
};

/* For `lost`, on a link that is still connecting: a peer that is gone has refused it. */
static inline const struct cause *liveness_refusal(const struct cause *cause)
{
    static const struct cause refusal = {WEFT_ERR_REFUSED, "connection refused"};
    return cause->status == WEFT_ERR_PEER_LOST ? &refusal : cause;
}

/* Lives inside a link, zeroed. */
struct liveness {
    const struct liveness_events *events;
    const struct transport_host *host;
    struct timer timer;
    uint64_t heard_at;
    uint64_t peer_id;
    struct sockaddr_in6 address;  /* of the liveness port; or a sockaddr_in */
    struct liveness_probe *probe; /* while its kernel is being asked */
    unsigned pings;
    bool address_inferred; /* set after starting if the liveness port may be on another host than
                              was given */
    /* Set if the link passes for connected only because the peer was computing. Once that makes
     * calls and the link stays silent, it is lost with WEFT_ERR_AGAIN, so that other ways get a
     * turn. */
    bool host_only;
};

/* Starts, or starts again. `peer_id` is the peer's worker id, or 0 if it is not known. Without the
 * `address` of its liveness port (NULL), a peer that answers no ping for the peer timeout is lost.
 */
void liveness_start(struct liveness *liveness, const struct liveness_events *events,
                    const struct transport_host *host, const struct net_address *address,
                    uint64_t peer_id);

/* Accepts one that is zeroed or stopped. */
void liveness_stop(struct liveness *liveness);

/* An answer is overdue: asks the peer's kernel now instead of after half the peer timeout. */
void liveness_probe_now(struct liveness *liveness);

void liveness_end_probe(struct liveness *liveness); /* for liveness_heard() */

/* The peer has answered over the link. `now` is from clock_now(), once per burst. */
static inline void liveness_heard(struct liveness *liveness, uint64_t now)
{
    liveness->heard_at = now;
    liveness->pings = 0;
    if (liveness->probe)
        liveness_end_probe(liveness);
}

#endif
