/* The contract between the datagram link and a packet driver (udp, ud, ud-mlx5).
 *
 * A driver only moves bursts of packets, which it may lose, repeat or reorder. Connecting,
 * reliability, liveness and closing are done here. A driver embeds `struct datagram_transport` in
 * its transport, writes the driver's open, serve, close, devices, routes and connect (and listen,
 * unlisten and dial if it has a scheme), and takes the rest from DATAGRAM_LINK_OPERATIONS.
 *
 * No buffer changes hands. A driver sends inline or copies into its own registered ring, so send
 * completions stay its own affair and locked memory does not grow with the number of peers. */
#ifndef WEFT_LINK_DATAGRAM_DRIVER_H
#define WEFT_LINK_DATAGRAM_DRIVER_H

#include "link/driver.h"

#include <sys/uio.h>

enum {
    DATAGRAM_HEADER = 24,    /* frame_limit is the smaller MTU of the two sides, less this */
    DATAGRAM_MTU_MIN = 1024, /* a driver refuses a device that carries less */
    DATAGRAM_MTU_MAX = 8192,
    DATAGRAM_BURST_MAX = 64, /* packets in one call of `send` */
    DATAGRAM_TICKET_SIZE = 10,
};

struct datagram_transport;

/* The way to one peer, for one link. A driver embeds this in a struct with its address handle. */
struct datagram_path {
    size_t mtu;            /* the longest packet that this side can send and receive on it */
    unsigned window;       /* packets that the peer may have under way: what can wait here unread */
    struct net_address ip; /* the peer's host, if the path shows it; else length 0. Any port */
};

struct datagram_driver {
    /* Packets that are worth gathering for one `send`, up to DATAGRAM_BURST_MAX. With 1, every
     * frame leaves at once. */
    unsigned burst;
    bool on_ip; /* every path has an `ip`, so the handshake need not name one */

    /* Sends packets in order, one per iovec, none longer than path->mtu has ever been. Returns how
     * many it took, fewer only if its queue is full even after reaping completions; the rest are
     * offered again shortly. A packet that fails counts as taken. The bytes are free on return.
     * May be called from inside datagram_receive(), and must not call back. */
    unsigned (*send)(struct datagram_transport *transport, struct datagram_path *path,
                     const struct iovec *packets, unsigned count);
    /* Gives a bounded number of arrived packets to datagram_receive(), without blocking, and
     * returns how many. Only datagram_poll() and datagram_close() call it. */
    unsigned (*poll)(struct datagram_transport *transport);

    /* Makes the path back to the `source` that datagram_receive() is being shown, or returns NULL.
     * Called for a new connection and, at a limited rate, to turn a stale packet away. */
    struct datagram_path *(*path_back)(struct datagram_transport *transport, const void *source);
    /* The path's link is gone. Sends may still be in the device's queue, so a driver keeps the
     * address handle until they have completed. Also ends any resolution under way for the path. */
    void (*path_free)(struct datagram_transport *transport, struct datagram_path *path);
    /* Optional: writes where the path leads. Without it, `ip` is shown. */
    void (*path_name)(const struct datagram_path *path, char *text, size_t size);
};

struct datagram_transport {
    struct transport transport; /* the driver fills in driver and host before datagram_open() */
    struct datagram_state *state;
};

/* ---- For the driver's open, serve and close ---- */

weft_status datagram_open(struct datagram_transport *transport,
                          const struct datagram_driver *driver, struct cause *cause);

/* Starts to take links by the worker's id. The driver adds its own entry to the locator. */
weft_status datagram_serve(struct datagram_transport *transport, struct locator *locator,
                           struct cause *cause);

/* Lingers briefly for last frames, calling `send` and `poll`, and frees every path. Call it before
 * taking the device down. Does nothing if datagram_open() failed or was never called. */
void datagram_close(struct datagram_transport *transport);

/* ---- Receiving ---- */

/* Calls the driver's `poll`, then sends the acks and events that are due. Returns what `poll` did.
 * The driver calls it from its own poller or watch, and arranges its own wake-up. */
unsigned datagram_poll(struct datagram_transport *transport);

/* From `poll` only: one untrusted packet, without any GRH. `source` is anything that `path_back`
 * understands, such as a work completion with its GRH. Both are valid during the call. */
void datagram_receive(struct datagram_transport *transport, const void *bytes, size_t length,
                      const void *source);

/* From `poll` only, and optional: the network returned the start of a packet of ours because
 * nothing listens there. Give the packets that had arrived first. */
void datagram_returned(struct datagram_transport *transport, const void *bytes, size_t length);

/* ---- Connecting. Each takes over `path`, and frees it on failure. ---- */

/* For the driver's connect, with the path that the driver made from a route of the locator. */
weft_status datagram_connect(struct datagram_transport *transport, struct datagram_path *path,
                             const struct locator *peer, struct link **link, struct cause *cause);

/* The path of a connecting link has lost its packets so far, and now works: calls again at once. */
void datagram_path_ready(struct link *base);

/* For the driver's dial: a link whose path is still being resolved, and is not looked at yet.
 * Follow with datagram_dial_answered() or datagram_fail(), unless `path_free` comes first. */
weft_status datagram_dial(struct datagram_transport *transport, struct datagram_path *path,
                          struct link **link, struct cause *cause);

/* The path is complete, and the listener's side has sent this ticket, which is untrusted. */
void datagram_dial_answered(struct link *link, const uint8_t ticket[DATAGRAM_TICKET_SIZE]);

/* For the driver's listen: writes the ticket to hand to clients, as in the private data of a SIDR
 * reply. Links that show it are accepted on `port`, until datagram_unlisten(). */
weft_status datagram_listen(struct datagram_transport *transport, struct link_port *port,
                            uint8_t ticket[DATAGRAM_TICKET_SIZE], struct cause *cause);
void datagram_unlisten(struct datagram_transport *transport, struct link_port *port);

/* ---- Failures that the driver sees. Safe anywhere: the event follows from the loop. ---- */

void datagram_fail(struct link *base, const struct cause *cause);

/* Fails the links whose path `affected` picks, or all of them if it is NULL. */
void datagram_fail_paths(struct datagram_transport *transport,
                         bool (*affected)(const struct datagram_path *path, const void *context),
                         const void *context, const struct cause *cause);

/* ---- The rest of the driver ---- */

void datagram_disconnect(struct link *base);
void datagram_name(struct link *base, char *text, size_t size);
void *datagram_reserve(struct link *base, size_t length, enum link_mode mode);
enum link_result datagram_commit(struct link *base, size_t length, enum link_mode mode);
void datagram_push(struct link *base);
bool datagram_in_transit(struct link *base);

extern const struct link_ops datagram_link_ops;

#endif
