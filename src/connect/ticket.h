/* A client that was accepted at one worker's listener, on its way to another worker, the target.
 *
 * This is all that the two workers share. Each holds the ticket until it is done with it. It then
 * leaves, which posts the other's task, and the last to leave frees it. */
#ifndef WEFT_CONNECT_TICKET_H
#define WEFT_CONNECT_TICKET_H

#include "connect/connect.h"

struct ticket_holder {
    weft_worker *worker; /* NULL once it has left */
    struct task news;
};

struct ticket {
    /* These never change. */
    struct redirect redirect;
    uint64_t client_id;
    struct secret key;

    pthread_mutex_t mutex; /* for the next four */
    struct ticket_holder listener, target;
    /* What the listener's worker has left behind: the link, released; or else why there is none. */
    struct link *link;
    bool listener_closed;

    weft_request *request; /* the listener's worker's */

    /* The target's. */
    struct list node;
    struct connection *conn;
    struct transport *transport; /* that is to adopt the link, if it moves */
    weft_request *moved;         /* has the link, once adopted */
    size_t data_length;
    uint8_t data[];
};

/* At the target: the ticket that a hello names, or NULL; and that of an awaited connection. */
struct ticket *ticket_find(weft_worker *worker, const struct greeting *hello);
struct ticket *ticket_of(const struct connection *conn);

/* The target leaves. Returns the link if that was released, and has not been adopted. */
struct link *ticket_give_up(struct ticket *ticket);

/* `worker` no longer has the link on which the client was redirected. Unless that has been released
 * to the target, the endpoint fails. */
void ticket_lose_anchor(struct ticket *ticket, weft_worker *worker);

/* At the target: fails the endpoint, since the client can no longer come. */
void ticket_fail(struct ticket *ticket, bool listener_closed);

#endif
