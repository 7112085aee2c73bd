#include "link/mlx5/completion_ring.h"

int completion_ring_attach(struct completion_ring *ring, struct ibv_cq *queue)
{
    struct mlx5dv_cq layout = {0};
    int error = mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {queue, &layout}}, MLX5DV_OBJ_CQ);
    if (error)
        return error;
    *ring = (struct completion_ring){
        .entries = (uint8_t *)layout.buf + layout.cqe_size - sizeof(struct mlx5_cqe64),
        .record = layout.dbrec,
        .entry_size = layout.cqe_size,
        .count = layout.cqe_cnt,
        .consumed = be32toh(layout.dbrec[0]),
        .number = layout.cqn,
        .registers = layout.cq_uar,
    };
    return 0;
}

void completion_ring_arm(struct completion_ring *ring, unsigned events)
{
    uint32_t arming = (events & 3) << 28 | MLX5_CQ_DB_REQ_NOT | (ring->consumed & NUMBER_MASK);
    ring->record[1] = htobe32(arming);
    barrier_register(); /* the record, before the doorbell */
    *(volatile __be64 *)(ring->registers + MLX5_CQ_DOORBELL) =
        htobe64((uint64_t)arming << 32 | ring->number);
    barrier_register(); /* out of the write-combining buffer before we sleep */
}

void completion_ring_disown(struct completion_ring *ring, uint32_t number)
{
    struct completion_ring ahead = *ring;
    for (const struct mlx5_cqe64 *entry; (entry = completion_ring_next(&ahead));)
        if (completion_queue_number(entry) == number)
            ((struct mlx5_cqe64 *)entry)->sop_drop_qpn = 0;
}

const char *syndrome_text(uint8_t syndrome)
{
    switch (syndrome) {
    case MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR:
        return "a message was too long";
    case MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR:
        return "the adapter refused a work request";
    case MLX5_CQE_SYNDROME_LOCAL_PROT_ERR:
    case MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR:
        return "a local buffer is not registered for this use";
    case MLX5_CQE_SYNDROME_WR_FLUSH_ERR:
        return "the queue pair was stopped";
    case MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR:
        return "the peer's adapter found a request invalid";
    case MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR:
        return "the peer's adapter refused access to its memory";
    case MLX5_CQE_SYNDROME_REMOTE_OP_ERR:
    case MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR:
        return "the peer's adapter could not carry out a request";
    case MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR:
        return "the peer's adapter does not answer";
    case MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR:
        return "the peer has no receive buffer";
    default:
        return "the adapter reported an error";
    }
}
