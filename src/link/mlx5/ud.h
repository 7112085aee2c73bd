/* `ud-mlx5`: the datagram link over one UD queue pair, whose rings it drives itself. */
#ifndef WEFT_LINK_MLX5_UD_H
#define WEFT_LINK_MLX5_UD_H

#include "link/datagram/driver.h"
#include "link/mlx5/adapter.h"
#include "link/mlx5/receive_ring.h"

struct ud_mlx5 {
    struct datagram_transport datagram;
    struct sender sender;
    uint32_t signal_period;      /* each completion of a send stands for this many */
    struct completion_ring sent; /* apart from receives, as it is read in the midst of them */
    bool broken;                 /* the queue pair must start afresh */
    struct receive_ring receives;
    struct adapter adapter;
    struct poller poller;
    struct ibv_cq *sent_queue;
    struct ibv_mr *receive_memory;
    size_t mtu;
};

struct ud_mlx5_path {
    struct datagram_path path;
    struct mlx5_wqe_av vector;
    struct verbs_handle *handle;
};

extern const struct driver weft_ud_mlx5_driver;

/* The driver's `send`. */
unsigned ud_mlx5_send(struct datagram_transport *transport, struct datagram_path *path,
                      const struct iovec *packets, unsigned count);

#endif
