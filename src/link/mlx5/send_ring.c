#include "link/mlx5/send_ring.h"

#include <errno.h>

static struct doorbell *doorbell_for(struct doorbells *doorbells, const struct mlx5dv_qp *layout)
{
    for (struct doorbell *at = doorbells->at; at < doorbells->at + DOORBELLS_MAX; at++) {
        if (!at->address)
            *at = (struct doorbell){.address = layout->bf.reg, .half_size = layout->bf.size};
        if (at->address == layout->bf.reg)
            return at;
    }
    return NULL;
}

int send_ring_attach(struct send_ring *ring, struct ibv_qp *qp, struct doorbells *doorbells)
{
    struct mlx5dv_qp layout = {0};
    int error = mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &layout}}, MLX5DV_OBJ_QP);
    if (error)
        return error;
    uint8_t *start = layout.sq.buf;
    size_t size = (size_t)layout.sq.wqe_cnt * BLOCK_SIZE;
    *ring = (struct send_ring){
        .start = start,
        .end = start + size,
        .record = &layout.dbrec[MLX5_SND_DBR],
        .doorbell = doorbell_for(doorbells, &layout),
        .number = qp->qp_num << 8,
        .capacity = (uint32_t)(size / REQUEST_SIZE),
        .head = (uint16_t)be32toh(layout.dbrec[MLX5_SND_DBR]),
        .mask = (uint16_t)(layout.sq.wqe_cnt - 1),
    };
    return ring->doorbell ? 0 : ENOSPC;
}

void vector_for_target(struct mlx5_wqe_av *vector, struct ibv_ah *handle, uint32_t number,
                       uint64_t key)
{
    /* This cannot fail for a handle of a device whose rings could be attached. */
    struct mlx5dv_ah layout = {.av = vector};
    mlx5dv_init_obj(&(struct mlx5dv_obj){.ah = {handle, &layout}}, MLX5DV_OBJ_AH);
    *vector = *layout.av;
    vector->key.dc_key = htobe64(key);
    vector->dqp_dct = htobe32(number | MLX5_EXTENDED_UD_AV);
}

void vector_for_datagrams(struct mlx5_wqe_av *vector, struct ibv_ah *handle, uint32_t number,
                          uint32_t key)
{
    vector_for_target(vector, handle, number, (uint64_t)key << 32); /* the first four bytes */
}
