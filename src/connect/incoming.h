/* The server's side of the greeting. */
#ifndef WEFT_CONNECT_INCOMING_H
#define WEFT_CONNECT_INCOMING_H

#include "connect/request.h"

/* The event of a link that came in. */
void incoming_link(struct link *link, struct link_port *port);

/* Welcomes the client, and frees the request. */
weft_status incoming_accept(weft_request *request, struct private_data data,
                            weft_endpoint **endpoint);

#endif
