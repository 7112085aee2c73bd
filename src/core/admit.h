/* The server's side of connecting: a link that came in is a stranger until its greeting has ended.
 * If it dialed a listener, it then becomes a request for the listener's owner to answer. */
#ifndef WEFT_CORE_ADMIT_H
#define WEFT_CORE_ADMIT_H

#include "core/peer.h"

enum stranger_state { STRANGER_NEW, STRANGER_CHALLENGED, STRANGER_REQUESTING };

struct weft_request {
    weft_worker *worker;
    struct link *link; /* NULL once the client has gone */
    enum stranger_state state;
    struct list node; /* in worker->strangers, a listener's queue, or worker->requests */
    weft_listener *queued_on;
    struct timer deadline;
    struct greeting greeting;
    char name[NET_TEXT_SIZE];
    size_t data_length;
    uint8_t data[WEFT_PRIVATE_DATA_MAX];
};

/* Events of the link. */
void admit_link(struct link *link, struct link_port *port);
void admit_frame(weft_request *stranger, const void *frame, size_t length);
void admit_failed(weft_request *stranger, const struct cause *cause);

/* Each sends the verdict and frees the request. */
void admit_refuse(weft_request *request, enum verdict verdict, struct private_data data);
weft_status admit_accept(weft_request *request, struct private_data data, weft_endpoint **endpoint);

void admit_close_all(weft_worker *worker);

#endif
