/* sidr://HOST:PORT. One request and its reply, which leave no state behind, turn an IP address and
 * a port into the listener's queue pair and its ticket. The datagram link does the rest. */
#ifndef WEFT_LINK_VERBS_UD_SIDR_H
#define WEFT_LINK_VERBS_UD_SIDR_H

#include "link/verbs/ud/state.h"

weft_status ud_listen(struct transport *transport, const struct net_address *address,
                      struct link_port **port, struct cause *cause);
void ud_unlisten(struct transport *transport, struct link_port *port);
weft_status ud_dial(struct transport *transport, const struct net_address *address,
                    struct link **link, struct cause *cause);

#endif
