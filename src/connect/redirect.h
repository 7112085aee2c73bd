/* Accepts a listener's client onto another worker of the process, the target.
 *
 * The target makes the endpoint and a ticket. The listener's worker then redirects the client,
 * which greets the target from the start, so no state of a greeting passes between the workers.
 *
 * The link of the first greeting is the anchor: the endpoint waits for as long as that stays open.
 * Where the driver can, it moves to the target and is the first way there, so the client needs no
 * other port. Otherwise the listener's worker keeps it, and the client goes by the locator. */
#ifndef WEFT_CONNECT_REDIRECT_H
#define WEFT_CONNECT_REDIRECT_H

#include "connect/request.h"

/* With `target` entered, and whatever the request's own worker is doing. Takes over the request. */
weft_status redirect_accept(weft_worker *target, weft_request *request, struct private_data data,
                            weft_endpoint **endpoint);

#endif
