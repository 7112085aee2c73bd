/* Makes and ends links.
 *
 * After rdma_cm has joined two queue pairs, the caller sends a hello and the acceptor answers it.
 * Only then does the acceptor's core hear of the link, and only then is the caller connected.
 * So until then the caller can start over with a new QP, and nobody sees the attempts. */
#ifndef WEFT_LINK_VERBS_RC_CONNECT_H
#define WEFT_LINK_VERBS_RC_CONNECT_H

#include "link/verbs/rc/state.h"

weft_status rc_connect(struct transport *transport, const struct locator *peer, unsigned route,
                       struct link **link, struct cause *cause);
weft_status rc_dial(struct transport *transport, const struct net_address *address,
                    struct link **link, struct cause *cause);
void rc_disconnect(struct link *link);
void rc_name(struct link *link, char *text, size_t size);
void rc_request(struct cm_listener *listener, struct verbs_port *port,
                const struct cm_event *event);

/* The peer's hello has come. */
void rc_greeted(struct rc_qp *qp);

/* From the loop: the link's QP is broken and has given its last frame. */
void rc_link_lost(struct rc_link *link, const struct cause *cause);

#endif
