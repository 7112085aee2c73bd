/* Delivers handshakes. Each datagram is one post with an endpoint of its own: a wildcard, which is
 * always posted again, or a post bound to a peer. Whatever any of them receives is handled alike,
 * so posts that cross need no case of their own. */
#ifndef WEFT_LINK_UGNI_DATAGRAM_H
#define WEFT_LINK_UGNI_DATAGRAM_H

#include "link/ugni/ugni.h"

typedef void handshake_handler(struct ugni *ugni, struct location from,
                               const struct handshake *handshake);

weft_status wildcards_post(struct ugni *ugni, struct cause *cause);

/* Starts to deliver a handshake. A link, if given, fails if that does. An answer has the peer
 * timeout for it; a request has the core's deadline. */
weft_status ugni_datagram_send(struct ugni *ugni, const struct location *to,
                               const struct handshake *handshake, struct ugni_link *link,
                               struct cause *cause);
void ugni_datagram_cancel(struct datagram *datagram);
unsigned ugni_datagrams_poll(struct ugni *ugni, handshake_handler *handle);

/* Cancels every post. Free them only once no watcher waits for them. */
void ugni_datagrams_cancel(struct ugni *ugni);
void ugni_datagrams_free(struct ugni *ugni);

#endif
