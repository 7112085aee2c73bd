/* Queues on the modelled device, set up by libibverbs and libmlx5 alone, for cmocka tests. */
#ifndef WEFT_TESTS_MLX5_RIG_H
#define WEFT_TESTS_MLX5_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <infiniband/mlx5dv.h>

enum { RIG_DEPTH = 8, RIG_MEMORY = 1 << 16, RIG_PATIENCE_MS = 20000, RIG_QKEY = 0x11223344 };
#define RIG_DC_KEY UINT64_C(0x0102030405060708)

/* How to reach a rig's queues and memory. */
struct rig_address {
    struct ibv_ah_attr path;
    uint32_t datagrams, target, key;
    uint64_t memory;
};

struct rig {
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_comp_channel *channel; /* of `received` */
    struct ibv_cq *sent, *received;
    struct ibv_srq *shared;
    struct ibv_qp *datagrams, *initiator, *target;
    struct ibv_mr *region; /* all of `memory`, with every right */
    uint8_t *memory;
    struct rig_address address;
    struct ibv_ah *handle; /* toward `peer` */
    struct rig_address peer;
};

/* Opens the device with these switches, and aims the rig at itself. */
void rig_open(struct rig *rig, const char *switches);
void rig_close(struct rig *rig);
void rig_aim(struct rig *rig, const struct rig_address *peer);

/* Takes a queue pair through RESET to its working state. */
void rig_start(struct rig *rig, struct ibv_qp *pair);

/* Posts a receive at this offset in `memory`, which is also its id. */
void rig_post_receive(struct rig *rig, struct ibv_qp *pair, size_t offset, uint32_t length);

/* Waits for one completion. */
struct ibv_wc rig_wait(struct ibv_cq *queue);

/* One signalled request. Lengths and offsets refer to `memory`, here and at the peer. */
struct rig_request {
    enum ibv_wr_opcode opcode;
    size_t offset, remote_offset;
    uint32_t length;
    unsigned more_pieces; /* of the same length, each after the last */
    bool inlined, unsignalled;
    uint64_t operand, compare;
};

/* Posts it with libmlx5's calls, on `datagrams` or `initiator`. */
void rig_post(struct rig *rig, struct ibv_qp *pair, struct rig_request request);

/* Runs `mistake` in a child, and checks that the model aborts it with a report that has `words`. */
void rig_expect_violation(void (*mistake)(struct rig *rig), const char *switches,
                          const char *words);

#endif
