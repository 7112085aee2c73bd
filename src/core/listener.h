/* Listeners, and the requests that wait on them. */
#ifndef WEFT_CORE_LISTENER_H
#define WEFT_CORE_LISTENER_H

#include "core/admit.h"

struct weft_listener {
    weft_worker *worker;
    struct list node;
    uint64_t token; /* random; with it a client of the port comes back by a better transport */
    struct transport *transport;
    struct link_port *port; /* NULL once closed */
    void (*on_request)(void *context, weft_request *request);
    void *context;
    struct list queue;
    size_t queued;
    unsigned waiters; /* calls blocked on it; the last of them frees it if it was closed */
    char address[NET_TEXT_SIZE + 16];
};

weft_listener *listener_find(weft_worker *worker, uint64_t token);

/* Gives a request that has passed the greeting to its listener. */
void listener_offer(weft_request *request);
void listener_unqueue(weft_request *request);

void listeners_close_all(weft_worker *worker);

/* Checks the private data of a dial, accept or reject, and sets the last error. */
weft_status private_data_check(const void *data, size_t length);

#endif
