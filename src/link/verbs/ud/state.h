/* The ud transport: a packet driver for the datagram link, with one queue pair for all peers. */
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

#endif
