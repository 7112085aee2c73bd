/* `dc`: any number of ordered links over one dynamically connected target and a pool of initiators.
 *
 * An initiator runs its requests in order, but two initiators are not ordered. So a link keeps the
 * one it was given until all its requests have completed, and nobody else uses that one meanwhile:
 * an error then belongs to that link alone. dc_pool.c shares the initiators out, dc_link.c speaks
 * the link's protocol, dc_access.c does remote access, and dc.c is the transport. */
#ifndef WEFT_LINK_MLX5_DC_H
#define WEFT_LINK_MLX5_DC_H

#include "link/common/liveness.h"
#include "link/common/liveness_port.h"
#include "link/common/rx_credit.h"
#include "link/mlx5/adapter.h"
#include "link/mlx5/receive_ring.h"
#include "link/verbs/memory.h"

enum {
    DC_INITIATORS = 16,
    DC_DEPTH = 32, /* requests in flight on one initiator */
    DC_QUOTA = 32, /* requests in one turn, while other links wait */
    DC_WINDOW_MAX = 128,
    DC_WINDOW_BUDGET = 1024,
    DC_HEADER = 8,
    DC_BUFFER_SIZE = 8192 + 64,
    DC_FRAME_LIMIT = DC_BUFFER_SIZE - DC_HEADER,
};

/* What to do when a request has completed. Without a token, nothing. */
struct dc_pending {
    void *token;
    struct staged_access staged; /* in the request's buffer */
    bool borrows;                /* the adapter uses the caller's own buffer */
    bool frame;
};

struct dc_initiator {
    struct sender sender;
    struct dc_link *owner;
    uint32_t turn_start; /* sender.posted when it was given to its owner */
    struct list idle;
    struct dc_pending pending[DC_DEPTH];
};

enum dc_state {
    DC_CALLING, /* until the peer accepts */
    DC_OPEN,
    DC_FAILING, /* it takes nothing more, and the core is about to be told */
    DC_FAILED,  /* the core has been told, and will disconnect */
    DC_CLOSING, /* the core is done with it, but its last messages have not left */
};

struct dc_link {
    struct link link;
    struct dc_initiator *initiator;
    enum dc_state state;
    bool blocked;    /* `writable` is owed */
    bool peer_gone;  /* nothing more is worth sending */
    bool pinged;     /* and not yet answered */
    uint8_t due;     /* enum dc_signal: for the next message to carry */
    uint8_t assured; /* frames that it still takes without an initiator */
    uint32_t credits;
    uint32_t unacknowledged; /* frames */
    struct rx_credit rx_credit;
    uint64_t name; /* the peer knows the link as this with the lowest bit flipped */
    struct mlx5_wqe_av vector;
    struct list unposted;    /* frames that wait for an initiator */
    struct dc_frame *filled; /* between reserve and commit, if the frame has to wait */
    struct list waiting;
    struct list node;
    struct verbs_handle *handle;
    struct liveness liveness;
};

enum dc_atomics { DC_NO_ATOMICS, DC_HOST_ORDER, DC_BIG_ENDIAN };

struct dc {
    struct transport transport;
    struct shared_ring receives;
    struct list idle;    /* initiators; the one used last comes first */
    struct list waiting; /* links, in the order in which they asked */
    struct list links;
    struct map by_name, by_number; /* links, and initiators */
    struct rx_credit_pool rx_credits;
    bool pool_exhausted, closing;
    enum dc_atomics atomics;
    uint64_t now; /* of this poll */
    struct adapter adapter;
    struct poller poller;
    struct ibv_srq *receive_queue;
    struct ibv_qp *target;
    struct staging_pool buffers;
    enum ibv_mtu mtu;
    const struct locator *locator; /* the worker's */
    struct liveness_user liveness;
};

extern const struct driver weft_dc_driver;

static inline struct dc *dc_of(const struct transport *transport)
{
    return container_of(transport, struct dc, transport);
}

static inline struct dc_link *dc_link_of(const struct link *link)
{
    return container_of(link, struct dc_link, link);
}

/* ---- dc.c ---- */

/* Handles a batch of completions, and returns how much work it did. */
unsigned dc_poll(struct dc *dc);

/* Handles all completions that are waiting now. */
void dc_drain(struct dc *dc);

/* Sleeps for a moment, between polls while opening. */
void dc_nap(void);

/* What a target and an initiator have to know of the port. */
struct ibv_qp_attr dc_path_attributes(const struct dc *dc);

/* Posts more receive buffers if they are needed to cover all credits and `more`. False if it
 * cannot. */
bool dc_cover(struct dc *dc, unsigned more, struct cause *cause);

/* ---- dc_pool.c ---- */

weft_status dc_pool_grow(struct dc *dc, struct cause *cause);
void dc_pool_close(struct dc *dc);

/* Gives the link an idle initiator, or puts it in the queue for one. */
struct dc_initiator *dc_pool_ask(struct dc_link *link);

/* Takes the link's initiator back if it has nothing in flight. */
void dc_pool_return_if_idle(struct dc_link *link);

/* Takes the link's initiator back at once, and drops what it has in flight. */
void dc_pool_revoke(struct dc_link *link);

/* Stops an initiator that has no owner, and makes it fit for use again. */
void dc_pool_recover(struct dc *dc, struct dc_initiator *initiator);

/* Gives idle initiators to the links that have waited longest. Returns how often. */
unsigned dc_pool_dispatch(struct dc *dc);

void dc_pool_complete(struct dc *dc, const struct mlx5_cqe64 *entry);

/* Returns the initiator on which the link may post one request now. After NULL, dc_link_resume()
 * follows. */
static inline struct dc_initiator *dc_pool_claim(struct dc_link *link)
{
    struct dc_initiator *initiator = link->initiator;
    if (!initiator)
        return dc_pool_ask(link);
    bool turn_over = initiator->sender.posted - initiator->turn_start >= DC_QUOTA &&
                     !list_empty(&dc_of(link->link.transport)->waiting);
    return turn_over || sender_full(&initiator->sender) ? NULL : initiator;
}

/* Every request is signalled, because any may be the last of its turn. */
static inline void dc_post(struct sender *sender, const struct request *request, uint8_t opcode)
{
    sender->posted++;
    request_end(&sender->ring, request, opcode, true);
    send_ring_ring(&sender->ring, request, true);
}

/* ---- dc_link.c ---- */

/* Sends what waited, and tells the core if it was waiting too. May free a link that is closing. */
void dc_link_resume(struct dc_link *link);

/* Drops all that the link has in flight or waiting. */
void dc_link_halt(struct dc_link *link);

/* Tells the core, once; or frees a link that is closing. */
void dc_link_fail(struct dc_link *link, const struct cause *cause);
void dc_link_free(struct dc_link *link);
void dc_receive(struct dc *dc, const uint8_t *bytes, size_t length);

weft_status dc_connect(struct transport *transport, const struct locator *locator, unsigned route,
                       struct link **link, struct cause *cause);
void dc_disconnect(struct link *base);
void *dc_reserve(struct link *base, size_t length, enum link_mode mode);
enum link_result dc_commit(struct link *base, size_t length, enum link_mode mode);

/* ---- dc_access.c ---- */

/* Finds out, by an atomic on our own target, whether and in which byte order atomics work. */
void dc_learn_atomics(struct dc *dc);

/* Reports the end of an access. `buffer` is that of its request. */
void dc_access_done(struct dc_link *link, const struct dc_pending *pending, const uint8_t *buffer);

weft_status dc_access(struct link *base, const struct link_access *access);

#endif
