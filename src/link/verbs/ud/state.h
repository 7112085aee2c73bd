/* The ud transport: a packet driver for the datagram link, with one queue pair for all peers.
 *
 *   ud.c          the driver, paths, and the driver's side of the datagram contract
 *   ud_qp.c  the queue pair on one port, with its rings
 *   ud_sidr.c     sidr:// listeners and dials */
#ifndef WEFT_LINK_VERBS_UD_STATE_H
#define WEFT_LINK_VERBS_UD_STATE_H

#include "link/datagram/driver.h"
#include "link/verbs/address.h"
#include "link/verbs/call.h"
#include "link/verbs/completion.h"

enum {
    UD_SEND_DEPTH = 128,
    UD_BURST = 16,
    UD_QKEY = RDMA_UDP_QKEY, /* the one that SIDR announces */
};

struct ud_transport {
    struct datagram_transport datagram;
    struct verbs_devices devices;
    struct cm_channel channel;
    struct verbs_port *home; /* the port in the worker's address; others serve only sidr:// */
    struct list qps;
    struct poller poller;
    unsigned paths;
};

struct ud_qp {
    struct list node;
    struct ud_transport *ud;
    struct verbs_port *port;
    struct ibv_qp *ibv;
    struct verbs_completions received;
    struct ibv_cq *sent;
    struct ibv_mr *memory; /* the send ring, then the receive buffers */
    size_t mtu, inline_limit, stride;
    unsigned receives;
    bool halted; /* by an error; the next poll starts it again */
    bool dead;

    uint32_t retired, posted;
    struct verbs_handle *handles[UD_SEND_DEPTH]; /* held until their sends have completed */
    unsigned spent_count;
    uint32_t spent[VERBS_BATCH]; /* receive buffers that wait to be posted together */
};

/* What datagram_receive() is given as the source of a packet. */
struct ud_arrival {
    struct ud_qp *qp;
    const struct ibv_wc *completion;
    const uint8_t *header;
};

struct ud_path {
    struct datagram_path path;
    struct ud_transport *ud;
    struct ud_qp *qp;
    struct verbs_handle *handle; /* NULL while the way is being resolved */
    struct verbs_peer peer;
    struct ud_setup *setup; /* only meanwhile */
};

struct ud_setup {
    struct ud_path *path;
    struct link *link;
    struct cm_call call;
    struct cm_id request; /* for sidr:// */
};

static inline struct ud_transport *ud_of(struct transport *transport)
{
    return container_of(transport, struct ud_transport, datagram.transport);
}

/* ---- ud_qp.c ---- */

/* Returns why a port cannot carry ud, or NULL. */
const char *ud_port_unusable_reason(const struct verbs_port *port);

/* Returns the port's QP, which opens on first use, or NULL. */
struct ud_qp *ud_qp_on(struct ud_transport *ud, struct verbs_port *port, struct cause *cause);
void ud_qp_close(struct ud_qp *qp);

/* Fails its links, and takes no new ones. */
void ud_qp_fail(struct ud_qp *qp, const char *reason);

/* As the driver's `send` and `poll`. */
unsigned ud_qp_send(struct ud_qp *qp, struct verbs_handle *handle, uint32_t number,
                    const struct iovec *packets, unsigned count);
unsigned ud_qp_poll(struct ud_qp *qp);

/* ---- ud.c ---- */

/* Each returns NULL if memory ran out. */
struct ud_path *ud_path_new(struct ud_transport *ud);
struct ud_setup *ud_setup_new(struct ud_path *path, const struct cm_call_events *events);

void ud_path_free(struct ud_path *path);

/* Points a path from a QP at its `peer`, which is filled in. */
void ud_path_aim(struct ud_path *path, struct ud_qp *qp);

/* Gets the path's address handle, and frees the setup. */
weft_status ud_path_complete(struct ud_path *path, struct cause *cause);

/* For cm_call_events. */
void ud_setup_abandon(struct cm_call *call);
void ud_setup_failed(struct cm_call *call, const struct cause *cause);

/* ---- ud_sidr.c ---- */

weft_status ud_listen(struct transport *transport, const struct net_address *address,
                      struct link_port **port, struct cause *cause);
void ud_unlisten(struct transport *transport, struct link_port *port);
weft_status ud_dial(struct transport *transport, const struct net_address *address,
                    struct link **link, struct cause *cause);

#endif
