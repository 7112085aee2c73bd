/* The rc transport: one reliable-connected queue pair per link, joined through rdma_cm.
 *
 * A link is what the core holds. A QP is a queue pair: a link may try several while it connects,
 * and the last outlives it until the device has let go. A group is the shared receive queue, the
 * two completion queues and the buffers of up to SRQ_GROUP_QPS QPs on one device.
 *
 *   rc.c          the driver, polling and device events
 *   srq_group.c     shared queues and buffers, and each QP's window of receives
 *   rc_qp.c     a queue pair's send queue and its end
 *   rc_connect.c  calling, accepting, liveness and disconnecting
 *   rc_frames.c   frames and credits
 *   rc_access.c   put, get and atomics */
#ifndef WEFT_LINK_VERBS_RC_STATE_H
#define WEFT_LINK_VERBS_RC_STATE_H

#include "link/common/liveness.h"
#include "link/common/liveness_port.h"
#include "link/common/rx_credit.h"
#include "link/verbs/call.h"
#include "link/verbs/completion.h"
#include "link/verbs/memory.h"
#include "link/verbs/region.h"

enum {
    RC_BUFFER = 8192 + 256, /* bytes: 8 KiB of payload, with room for any short header */
    RC_HEADER = 4,
    RC_INLINE_MAX = 220, /* what fits a work request of 256 bytes on mlx5 */
    SRQ_GROUP_QPS = 63,
    RC_SEND_DEPTH = 64,
    RC_SHORT_BUFFER = 1024, /* holds a frame of LINK_FRAME_MIN */
    RC_SHORT_BUFFERS = 4,   /* that each QP has to itself */
    RC_CONTROL_SLOTS = 3,   /* of the send queue: kept for credits, a ping and the goodbye */

    /* Receives that a peer may fill. Each has the least; busy ones borrow from the group. */
    RC_WINDOW_FIRST = 16,
    RC_WINDOW_MAX = 64,
    RC_SURPLUS = 128,
};

/* Counts against WEFT_RC_PEER_LIMIT: a link has one, and so has a QP while it is accepting. */
struct rc_peer_slot {
    struct list node;
    uint64_t peer_id; /* 0 if it is not known */
};

struct rc_transport {
    struct transport transport;
    struct verbs_devices devices;
    struct cm_channel channel;
    struct cm_listener listener; /* for links by the worker's address */
    struct liveness_user liveness;
    struct poller poller;
    struct list groups;
    struct list due; /* QPs that rc_qp_service() should look at */
    unsigned qps;
    struct list peer_slots;
    unsigned peer_slot_count;
    uint8_t inline_frame[RC_INLINE_MAX];
};

struct srq_group {
    struct list node;
    struct rc_transport *rc;
    struct verbs_device *device;
    struct ibv_srq *receives;
    struct verbs_completions received, sent;
    struct staging_pool receive_pool, send_pool;
    struct ibv_mr *ping_buffer; /* what pings read, and where they put it */
    struct map qps;             /* by queue pair number */
    struct list starved;        /* QPs that wait for an send buffer */
    unsigned awaited;           /* signalled requests without a completion */
    struct rx_credit_pool rx_credits;
    uint64_t grow_after; /* registering has failed, and is not tried again before this time */
    bool broken;
};

enum rc_work {
    RC_WORK_FRAME,
    RC_WORK_PING,
    RC_WORK_PIECE,  /* of an access, with more to follow */
    RC_WORK_ACCESS, /* its last piece */
};

/* What is remembered about a request in the send queue. */
struct send_slot {
    struct staging_buffer *buffer; /* given back when it has completed */
    void *token;
    struct staged_access staged;
    uint8_t work;   /* enum rc_work */
    uint8_t status; /* enum ibv_wc_status */
    bool signalled; /* it needs a completion of its own */
    bool exposed;   /* the device uses the caller's memory */
    bool completed;
};

/* The part of a put or get that has not been posted. */
struct rc_transfer {
    enum ibv_wr_opcode opcode;
    struct verbs_target target;
    uint8_t *local;
    uint32_t local_key;
    size_t remaining;
    void *token;
    size_t piece;
};

enum rc_state {
    RC_ASKING,    /* our request is out */
    RC_GREETING,  /* it was accepted, and our hello is out */
    RC_ACCEPTING, /* we accepted, and wait for the hello */
    RC_OPEN,
    RC_CLOSING,  /* its link is gone, and the last frames are on their way */
    RC_DRAINING, /* in the error state, until the device has given back its receives */
};

struct rc_qp {
    enum rc_state state;
    bool broken; /* see `cause`; rc_qp_service() draws the consequence */
    bool iwarp;
    bool heard; /* from the peer's adapter, since it was last serviced */
    bool pinging;
    bool protocol_error;   /* nothing more that it receives is believed */
    bool shared;           /* the peer has been given a key */
    bool last_wqe_reached; /* the device will take no more receives for it */
    struct rc_link *link;
    struct srq_group *group;
    struct ibv_qp *ibv;
    uint32_t number;
    size_t inline_limit;

    unsigned credits; /* frames that we may send */
    struct rx_credit rx_credit;

    /* Requests before `retired` are forgotten, and those before `executed` are done. */
    uint32_t retired, executed, posted;
    uint32_t needed;           /* after the last that is no ping */
    uint32_t arrived;          /* the peer's adapter is known to have those before this */
    unsigned unsignalled;      /* in a row, at the end */
    unsigned exposed, buffers; /* slots that are so, and that hold one */
    struct send_slot slots[RC_SEND_DEPTH];
    struct rc_transfer transfer;
    struct staging_pool short_pool; /* so that a new link has room, however busy the others are */

    struct list due, starved;
    struct verbs_port *port;
    struct cm_id id;
    struct cm_listener *listener;  /* while accepting */
    struct rc_peer_slot peer_slot; /* likewise */
    struct verbs_target ping_buffer;
    uint8_t peer_mtu; /* enum ibv_mtu */
    struct timer timer;
    struct cause cause;
};

struct rc_link {
    struct link link;
    struct rc_qp *qp;              /* NULL while resolving, and after failure */
    struct staging_buffer *filled; /* from reserve to commit, unless the frame is inline */
    bool blocked;                  /* the core waits for `writable` */

    struct cm_call call;
    struct net_address liveness_address; /* length 0 if there is none */
    struct rc_peer_slot peer_slot;
    struct timer probe_timer;
    struct liveness liveness;
};

static inline struct rc_transport *rc_of(struct transport *transport)
{
    return container_of(transport, struct rc_transport, transport);
}

static inline struct rc_link *rc_link_of(struct link *link)
{
    return container_of(link, struct rc_link, link);
}

static inline unsigned rc_qp_room(const struct rc_qp *qp)
{
    return RC_SEND_DEPTH - (qp->posted - qp->retired);
}

static inline bool rc_qp_usable(const struct rc_qp *qp)
{
    return qp && qp->state == RC_OPEN && !qp->broken;
}

static inline bool rc_qp_acknowledged(const struct rc_qp *qp)
{
    return (int32_t)(qp->needed - qp->arrived) <= 0;
}

static inline void rc_qp_due(struct rc_qp *qp)
{
    if (!list_linked(&qp->due))
        list_append(&qp->group->rc->due, &qp->due);
}

/* ---- srq_group.c ---- */

/* Finds or makes a group with room for a QP, and its least window. Returns NULL on failure. */
struct srq_group *srq_group_for(struct rc_transport *rc, struct verbs_device *device,
                                struct cause *cause);
void srq_group_close(struct srq_group *group);

/* Breaks all its QPs, and takes no new ones. */
void srq_group_break(struct srq_group *group, const char *reason);

/* Each handles one batch of completions and returns its size. Reaping sends no event. */
unsigned srq_group_receive(struct srq_group *group);
unsigned srq_group_reap(struct srq_group *group);

/* Handles all the completions that are there now. */
void srq_group_drain(struct srq_group *group);

/* Returns an send buffer, or NULL; the QP is then due once there is one. */
struct staging_buffer *rc_buffer_take(struct rc_qp *qp, size_t length);
void rc_buffer_give(struct srq_group *group, struct staging_buffer *buffer);

/* Widens the window toward `wanted`, as far as is fair and memory allows, and owes the gain. */
void rc_window_widen(struct rc_qp *qp, unsigned wanted);

/* ---- rc_qp.c ---- */

/* Returns a QP in the state RC_ASKING, without an identifier, or NULL. */
struct rc_qp *rc_qp_open(struct rc_transport *rc, struct verbs_port *port, struct cause *cause);

/* There must be room. A request that cannot be posted breaks the QP. */
void rc_qp_post(struct rc_qp *qp, struct ibv_send_wr *request, struct send_slot slot);

/* Reads the peer's ping buffer. That needs only its adapter, and follows all earlier requests. */
void rc_qp_post_ping(struct rc_qp *qp, struct send_slot slot);
void rc_qp_ping(struct rc_qp *qp);

void rc_qp_completed(struct rc_qp *qp, const struct ibv_wc *completion);

/* The first cause wins. Safe anywhere. */
__attribute__((format(printf, 3, 4))) void rc_qp_break(struct rc_qp *qp, weft_status status,
                                                       const char *format, ...);

/* From the poller: does what completions and failures call for, events included. */
void rc_qp_service(struct rc_qp *qp);

/* Parts a QP from its link. With `linger`, committed frames still go out. Sends no event. */
void rc_qp_release(struct rc_qp *qp, bool linger);

void rc_qp_destroy(struct rc_qp *qp);

/* ---- rc_connect.c ---- */

weft_status rc_connect(struct transport *transport, const struct locator *peer, unsigned route,
                       struct link **link, struct cause *cause);
weft_status rc_dial(struct transport *transport, const struct net_address *address,
                    struct link **link, struct cause *cause);
void rc_disconnect(struct link *link);
void rc_name(struct link *link, char *text, size_t size);
void rc_request(struct cm_listener *listener, struct verbs_port *port,
                const struct cm_event *event);

/* Accepts a slot that is not taken. */
void rc_peer_slot_release(struct rc_transport *rc, struct rc_peer_slot *peer_slot);

/* The peer's hello has come. */
void rc_greeted(struct rc_qp *qp);

/* From the loop: the link's QP is broken and has given its last frame. */
void rc_link_lost(struct rc_link *link, const struct cause *cause);

/* ---- rc_frames.c ---- */

void *rc_reserve(struct link *link, size_t length, enum link_mode mode);
enum link_result rc_commit(struct link *link, size_t length, enum link_mode mode);
bool rc_in_transit(struct link *link);
void rc_frame_arrived(struct rc_qp *qp, const uint8_t *bytes, size_t length);
void rc_send_hello(struct rc_qp *qp);

/* Returns false if there is no credit for it. */
bool rc_send_goodbye(struct rc_qp *qp);

/* For an idle QP: gives back the credits that it has borrowed. */
void rc_return_credits(struct rc_qp *qp);

/* Sends `writable` and owed credits. */
void rc_frames_advance(struct rc_qp *qp);

/* ---- rc_access.c ---- */

weft_status rc_memory_register(struct link *link, const struct link_memory *memory,
                               void **registration, struct cause *cause);
size_t rc_share(struct link *link, const struct link_memory *memory, void *registration,
                uint8_t descriptor[LINK_DESCRIPTOR_MAX]);
weft_status rc_access(struct link *link, const struct link_access *access);

/* Posts as much of the QP's transfer as there is room for. */
void rc_transfer_advance(struct rc_qp *qp);

/* Tells the core what a retired request means for its access. */
void rc_access_finish(struct rc_link *link, const struct send_slot *slot);

#endif
