/* The server's side of the greeting. */
#ifndef WEFT_CONNECT_INCOMING_H
#define WEFT_CONNECT_INCOMING_H

#include "connect/request.h"

/* The event of a link that came in. */
void incoming_link(struct link *link, struct link_port *port);

/* Welcomes the client, and frees the request. */
weft_status incoming_accept(weft_request *request, struct private_data data,
                            weft_endpoint **endpoint);

/* Returns the endpoint of `worker` for an accepted client, with a handle and with a connection that
 * has no link; or NULL if memory ran out. */
struct endpoint *incoming_endpoint(weft_worker *worker, const weft_request *request);

/* Takes the link that the listener's worker has released, or fails the ticket's endpoint. */
void incoming_adopt(struct ticket *ticket, struct link *link);

/* Gives up the connection's ticket, if it has one. */
void incoming_stop_awaiting(struct connection *conn);

#endif
