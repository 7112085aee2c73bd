/* The initiator's side of a work queue. */
#ifndef WEFT_RMA_POST_H
#define WEFT_RMA_POST_H

#include "connection/neighbor.h"
#include "rma/parts.h"
#include "rma/remote.h"
#include "rma/work_queue.h"

enum {
    POST_SHORT = 4096,    /* up to here, a copy into the queue costs nothing beside a system call */
    POST_PART = 32 << 10, /* bytes in one entry */
    POST_BLOCKS = 256,    /* and blocks */
};

/* Our own record of an entry. */
struct posted {
    struct work_head head;
    uint64_t id;       /* of its operation */
    uint64_t data_end; /* as poster.data_end was after it */
    union {
        struct blocks into; /* for a get */
        struct notice notice;
    };
};

struct poster {
    struct work_queue *queue;
    uint64_t posted, retired;      /* entries, ever */
    uint64_t data_start, data_end; /* of the part in use; they only grow until it is empty */
    uint64_t unobserved;           /* the id of the operation for entries that have none */
    struct list roomy;             /* among the few of the worker that may use all their data */
    uint64_t roomy_at;             /* when it last did, by the coarse clock */
    bool may_copy, wants_copy;     /* see take_over.h */
    struct posted entries[WORK_SLOTS];
};

static inline struct posted *poster_entry(struct poster *poster, uint64_t number)
{
    return &poster->entries[number % WORK_SLOTS];
}

/* Returns NULL if accesses on this connection cannot go this way. */
struct poster *poster_open(struct connection *conn);

static inline struct poster *poster_of(struct connection *conn)
{
    if (!neighbor_is_likely(conn))
        return NULL;
    return likely(conn->rma && conn->rma->poster) ? conn->rma->poster : poster_open(conn);
}

static inline bool poster_is_busy(const struct connection *conn)
{
    const struct poster *poster = conn->rma ? conn->rma->poster : NULL;
    return poster && poster->posted != poster->retired;
}

/* True if a long access is better posted than copied. Memory allows that for only a few at a time.
 */
bool poster_takes_long(struct connection *conn, struct poster *poster);

/* The bytes that it holds. */
size_t poster_room(struct connection *conn, struct poster *poster);

/* Posts what fits of an OP_LIST. Returns as an operation's `start`. */
bool post_start(struct connection *conn, struct poster *poster, struct op *op);

/* Posts a put of up to POST_PART bytes that nobody waits for, with WEFT_WITH_DATA if `data` is not
 * NULL. Returns false if there is no room. */
bool post_put(struct connection *conn, struct poster *poster, weft_key key, weft_block block,
              const uint64_t *data);

/* Sends a WORK frame. One that waits for room will do, so a peer cannot make them pile up. */
void post_send_work(struct connection *conn);

/* Tells the owner to look, unless it does. */
void post_ring(struct connection *conn, struct poster *poster);

/* Ends the entries that the owner has done, and returns how many; and the oldest, whoever did it.
 */
unsigned post_retire(struct connection *conn, struct poster *poster);
void post_retire_one(struct connection *conn, struct poster *poster, weft_status status);

/* Before the link goes. */
void poster_close(struct connection *conn);

#endif
