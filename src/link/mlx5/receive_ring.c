#include "link/mlx5/receive_ring.h"

#include <errno.h>

int receive_ring_attach(struct receive_ring *ring, struct ibv_qp *qp, const struct ibv_mr *memory,
                        uint32_t buffer_size)
{
    struct mlx5dv_qp layout = {0};
    int error = mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &layout}}, MLX5DV_OBJ_QP);
    if (error)
        return error;
    /* Entries are wider only if libmlx5 was told to sign them, which we do not do. */
    if (layout.rq.stride != sizeof(struct mlx5_wqe_data_seg) ||
        (size_t)layout.rq.wqe_cnt * buffer_size > memory->length)
        return EOPNOTSUPP;
    *ring = (struct receive_ring){
        .buffers = memory->addr,
        .record = &layout.dbrec[MLX5_RCV_DBR],
        .buffer_size = buffer_size,
        .count = layout.rq.wqe_cnt,
        .taken = (uint16_t)be32toh(layout.dbrec[MLX5_RCV_DBR]),
    };
    struct mlx5_wqe_data_seg *entries = layout.rq.buf;
    for (size_t i = 0; i < ring->count; i++)
        mlx5dv_set_data_seg(&entries[i], buffer_size, memory->lkey,
                            (uintptr_t)(ring->buffers + i * buffer_size));
    barrier_to_device(); /* the entries, before the record */
    receive_ring_refill(ring);
    return 0;
}

int shared_ring_attach(struct shared_ring *ring, struct ibv_srq *queue)
{
    struct mlx5dv_srq layout = {0};
    int error = mlx5dv_init_obj(&(struct mlx5dv_obj){.srq = {queue, &layout}}, MLX5DV_OBJ_SRQ);
    if (error)
        return error;
    *ring = (struct shared_ring){
        .entries = layout.buf,
        .record = layout.dbrec,
        .stride = layout.stride,
        .capacity = layout.tail - layout.head,
        .head = (uint16_t)layout.head,
        .tail = (uint16_t)layout.tail,
        .posted = (uint16_t)be32toh(*layout.dbrec),
    };
    return layout.stride == sizeof(struct shared_entry) ? 0 : EOPNOTSUPP;
}
