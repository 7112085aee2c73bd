/* What a packet driver calls: opening, receiving, connecting and closing. */
#ifndef WEFT_LINK_DATAGRAM_TRANSPORT_H
#define WEFT_LINK_DATAGRAM_TRANSPORT_H

#include "link/datagram/driver.h"
#include "link/datagram/link.h"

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

/* ---- Failures ---- */

/* datagram_fail() for the links whose path `affected` picks, or all of them if it is NULL. */
void datagram_fail_paths(struct datagram_transport *transport,
                         bool (*affected)(const struct datagram_path *path, const void *context),
                         const void *context, const struct cause *cause);

#endif
