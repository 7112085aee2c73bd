/* The life of a uGNI link.
 *
 * One side sends a request with its mailbox, and the other accepts with its own or refuses. The
 * link is `reached` once the peer's NIC has the request, and `connected` with the answer. To
 * disconnect, each side sends a close as its last message, and frees its mailbox when it has
 * the other's. Every mailbox has a registration of its own, so if it has to go earlier the NIC
 * turns a late writer away. */
#ifndef WEFT_LINK_UGNI_LINK_H
#define WEFT_LINK_UGNI_LINK_H

#include "link/ugni/ugni.h"

/* Makes a link with its mailbox, joins it to the peer's if there is a request, and sends `own`. */
struct ugni_link *ugni_link_new(struct ugni *ugni, struct location peer,
                                const struct handshake *request, struct handshake *own,
                                struct cause *cause);
void ugni_link_handshake(struct ugni *ugni, struct location from,
                         const struct handshake *handshake);
void ugni_link_progress(struct ugni_link *link);
void ugni_link_disconnect(struct link *base);
void ugni_link_free(struct ugni_link *link);

#endif
