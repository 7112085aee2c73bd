/* The inside of a weft_op: how one starts, where it waits, and how it ends exactly once. */
#ifndef WEFT_CORE_OP_H
#define WEFT_CORE_OP_H

#include "base/list.h"
#include "base/timer.h"
#include "core/cursor.h"

#include <weft.h>

enum op_kind {
    OP_SEND,     /* a tagged message, sent whole or offered */
    OP_TRANSFER, /* the data of a fetched offer, or of a peer's get */
    OP_ACTIVE,
    OP_RECV,
    OP_CLAIM_EACH,
    OP_PUT,
    OP_GET,
    OP_ATOMIC,
    OP_IMPORT,
    OP_FLUSH,
    OP_FENCE,
    OP_CONFIRM, /* the round trip that ends a WEFT_DELIVERED send */
    OP_CLOSE,
    OP_TIMER,
};

enum op_state {
    OP_QUEUED,    /* in the peer's backlog or transfers, between frames of its own */
    OP_STREAMING, /* its body is partly sent */
    OP_HELD,      /* the link has copied all of it */
    OP_AWAITING,  /* waits for a frame that has its id */
    OP_FILLING,   /* a receive, partly filled by an eager message */
    OP_ON_DEVICE, /* a device, ours or the peer's, may touch its buffer */
    OP_POSTED,    /* a receive in the matcher */
    OP_PARKED,    /* a timer or a close */
    OP_ENDED,     /* only its callback is still to come */
};

/* In op->flags, beside enum weft_flags. */
enum {
    OP_CLOSE_AGAIN = 16,  /* a close with operations that came after our CLOSE */
    OP_UNOBSERVED = 32,   /* nobody waits for it, so the next flush reports its failure */
    OP_RESULT_FIXED = 64, /* it ends with op->result once the device has let go */
    OP_LOOPING = 128,     /* an atomic that a device does as a series of compare-swaps */
};

struct __attribute__((may_alias)) op {
    struct list node;
    struct timer timer;
    weft_worker *worker;
    weft_endpoint *endpoint; /* NULL for a timer, and for a receive from any source until matched */
    uint8_t kind, state;
    uint8_t flags; /* enum weft_flags */
    uint8_t channel;
    bool reported;  /* its caller was told WEFT_PENDING */
    bool internal;  /* allocated by the core, and freed when it ends */
    int16_t result; /* the status to end with, if that is known before the end */
    struct cursor cursor;
    size_t length; /* bytes still to move; the capacity of a posted receive */
    uint64_t id;   /* in the peer's table, or 0 */
    uint64_t tag;  /* or handler id, or key */
    uint64_t data;
    union {
        struct {
            uint64_t mask, sequence;
            struct list bucket;
            bool (*take)(weft_op *op, weft_message *message);
        } posted;
        struct {
            const void *header;
            size_t header_length;
            void *packed; /* ours to free */
        } active;
        struct {
            uint64_t peer_id;    /* of the receive or get at the other side */
            weft_region *region; /* that a get reads */
        } transfer;
        struct {
            uint64_t offer_id;
        } pull;
        struct {
            uint64_t offset, operand, compare;
            void *old;
            uint8_t atomic, width;
        } access;
    };
};

_Static_assert(sizeof(struct op) <= sizeof((weft_op *)0)->internal, "struct op outgrew weft_op");

static inline struct op *op_of(weft_op *outer)
{
    return (struct op *)outer->internal;
}

static inline weft_op *op_outer(struct op *op)
{
    return container_of(op, weft_op, internal);
}

static inline struct op *op_at(struct list *node)
{
    return container_of(node, struct op, node);
}

/* True if `outer` may start; a caller that reuses an open operation must not harm it. */
static inline bool op_is_free(const weft_op *outer)
{
    return outer && outer->status != WEFT_PENDING;
}

/* For a call that ends before it has begun an operation; `outer` may be NULL. */
static inline weft_status op_answer(weft_op *outer, weft_status status)
{
    if (op_is_free(outer))
        outer->status = status;
    return status;
}

/* Answers WEFT_ERR_INVALID, blaming the operation itself if that is open, else `problem`. */
__attribute__((cold)) weft_status op_invalid(weft_op *outer, const char *problem);

static inline struct op *op_begin(weft_op *outer, weft_worker *worker, weft_endpoint *endpoint,
                                  enum op_kind kind)
{
    struct op *op = op_of(outer);
    outer->status = WEFT_PENDING;
    op->node.next = NULL;
    op->timer.deadline = 0;
    op->worker = worker;
    op->endpoint = endpoint;
    op->kind = kind;
    op->state = OP_QUEUED;
    op->flags = op->channel = 0;
    op->reported = op->internal = false;
    op->result = WEFT_OK;
    op->id = 0;
    return op;
}

/* Begins an operation of the core's own. Returns NULL if memory ran out. */
struct op *op_new(weft_endpoint *endpoint, enum op_kind kind);

/* Aborts it with WEFT_ERR_TIMEOUT after `delay`, or ends a timer with WEFT_OK. */
void op_set_deadline(struct op *op, uint64_t delay);

/* What the call that began it returns. */
static inline weft_status op_report(struct op *op)
{
    weft_op *outer = op_outer(op);
    if (outer->status != WEFT_PENDING)
        return outer->status;
    op->reported = true;
    if (unlikely(outer->timeout_ms > 0))
        op_set_deadline(op, (uint64_t)outer->timeout_ms * MILLISECOND);
    return WEFT_PENDING;
}

/* Pairs with the owner's read of the status, which a progress thread may race with. */
static inline void op_publish(weft_op *outer, weft_status status)
{
    __atomic_store_n(&outer->status, status, __ATOMIC_RELEASE);
}

/* Takes it out of its list and table, and ends it. Runs no callback. */
void op_end(struct op *op, weft_status status);
void op_end_all(struct list *ops, weft_status status);

/* Ends it early, wherever it is. Returns false if it was past that. */
bool op_abort(struct op *op, weft_status status);

/* Runs the callbacks of the operations that have ended, and returns how many. */
unsigned op_run_callbacks(weft_worker *worker);

#endif
