/* A listening socket in the loop, which behaves when descriptors run out. */
#ifndef WEFT_LINK_ACCEPTOR_H
#define WEFT_LINK_ACCEPTOR_H

#include "link/driver.h"

struct acceptor;

/* Takes over `fd`, a non-blocking connection that came in on `port` (NULL: the worker's own). */
typedef void acceptor_callback(struct transport *transport, int fd, struct link_port *port);

struct acceptor {
    struct link_port port; /* a listener's if it has an owner */
    struct transport *transport;
    acceptor_callback *accepted;
    struct watch watch;
    struct timer pause;
    int spare_fd;
};

/* Returns NULL on failure. */
struct acceptor *acceptor_open(struct transport *transport, const struct net_address *address,
                               acceptor_callback *accepted, struct cause *cause);

/* Accepts NULL, and may be called from the acceptor's own callback. */
void acceptor_close(struct acceptor *acceptor);

/* For a transport's `listen` and `unlisten`. */
weft_status acceptor_listen(struct transport *transport, const struct net_address *address,
                            acceptor_callback *accepted, struct link_port **port,
                            struct cause *cause);
void acceptor_unlisten(struct transport *transport, struct link_port *port);

#endif
