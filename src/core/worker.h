/* A worker: the owner of all state, and the round of progress that drives it.
 *
 * User callbacks run only inside a round. Whatever they could pull from under a caller (a link, a
 * peer, an endpoint, the worker) is only marked at first, and freed when the round settles. */
#ifndef WEFT_CORE_WORKER_H
#define WEFT_CORE_WORKER_H

#include "base/map.h"
#include "base/spinner.h"
#include "core/error.h"
#include "core/matcher.h"
#include "greeting/greeting.h"
#include "link/memory.h"
#include "link/table.h"

struct transport_slot {
    struct transport *transport; /* NULL if it is not open */
    bool serves;                 /* it may carry data */
    char *excuse;                /* why not */
    weft_counters past;          /* of connections that have ended */
};

/* Whose messages: a connected peer's; one's that has gone; one's that no filter can name. */
enum budget_account { OF_PEERS, OF_DEPARTED, OF_UNNAMED, BUDGET_ACCOUNTS };

/* The memory for messages that wait for the program; see credit.h. */
struct budget {
    int64_t used; /* held messages, unspent credit and overdrafts, beyond each peer's base */
    int64_t held[BUDGET_ACCOUNTS];
    int64_t kept; /* of all that is held, what the program has claimed or kept */
    int64_t overdrafts;
    struct list rich;    /* peers with more than their base, least lately topped up first */
    struct list starved; /* peers that wait for credit */
    bool was_full;
};

/* See announcement.h. */
struct announcements {
    struct list waiting;
    struct task review;
    struct timer tick;
    struct peer *oversize; /* whose message goes past the budget */
    uint32_t oversize_progress, oversize_ticks;
};

/* What a thread has been told; see threads.h. */
struct viewer {
    uint64_t news, wakes;
    uint64_t armed_in; /* the era in which it armed the descriptor, or 0 */
};

struct weft_worker {
    struct threads *threads; /* NULL unless thread-safe */
    bool in_round;
    bool closing;
    bool aborting;
    bool unsettled;     /* `failed` or `retired` may hold something */
    struct list ended;  /* operations whose callback is due */
    struct list unused; /* endpoints to retire when the next round starts */
    struct loop loop;
    struct matcher matcher;
    struct budget budget;
    weft_am_handler *handlers; /* WEFT_AM_HANDLERS of them, once one is set */
    struct announcements announcements;
    struct list unhandled;
    struct sink *spare_sink;
    uint32_t asks;
    uint64_t news;          /* counts rounds that did work, and operations that ended outside one */
    uint64_t wakes;         /* counts weft_worker_wake(), as far as rounds have noticed it */
    struct viewer viewer;   /* of a worker that is not thread-safe */
    struct spinner spinner; /* only the thread that leads uses it, so it needs no lock */

    struct list endpoints, spare_endpoints, worn_endpoints;
    struct endpoint *departed; /* stands for every endpoint that has been retired */
    uint64_t sources;
    struct map endpoints_by_id;
    struct list failed;  /* peers to reap */
    struct list retired; /* links to disconnect */
    struct list timers;  /* operations */
    struct list taken;   /* messages that the program has claimed or kept */
    weft_failure_callback *on_failure;
    void *context;

    struct list regions; /* lately used first */
    struct map regions_by_key;
    struct list accessors; /* of the peers that have used a region */

    struct list connect_queue;
    size_t connects;
    struct task connect_task;
    struct list strangers; /* links that came in and have not finished the greeting; oldest first */
    size_t stranger_count;
    struct list requests; /* handed to the program and not yet answered */
    struct list listeners;
    uint64_t dropped;

    struct cause loss; /* the first since the last drain */
    unsigned drains;   /* under way */

    pid_t process; /* that opened it or, as a daemon's child does, last made a connection with it */
    struct secret secret, key;
    bool keyed;
    struct settings settings;
    struct log log;
    struct transport_host host;
    struct locator locator;
    struct transport_slot transports[TRANSPORT_COUNT];
};

void threads_enter(struct threads *threads);
void threads_leave(struct threads *threads);

/* Every public function brackets its work with these. They nest. */
static inline void worker_enter(weft_worker *worker)
{
    if (unlikely(worker->threads))
        threads_enter(worker->threads);
}

static inline void worker_leave(weft_worker *worker)
{
    if (unlikely(worker->threads))
        threads_leave(worker->threads);
}

/* Callbacks that run while a worker closes must not start anything. */
static inline weft_status worker_check_open(const weft_worker *worker)
{
    return worker->closing ? api_error(WEFT_ERR_CANCELED, "the worker is closing") : WEFT_OK;
}

/* Runs one round and returns the amount of work done. If the worker is closing afterwards, the
 * caller must end with worker_destroy() in place of worker_leave(). */
unsigned worker_round(weft_worker *worker);
void worker_destroy(weft_worker *worker);

/* The same work, for a caller that is already inside a round. */
unsigned worker_work(weft_worker *worker);

/* Returns true if the worker may sleep on its descriptor. */
bool worker_arm(weft_worker *worker);

/* Gives up a link: its events are ignored from now on. Accepts NULL. */
void worker_retire_link(weft_worker *worker, struct link *link);

static inline weft_worker *worker_of_link(const struct link *link)
{
    return container_of(link->transport->host, weft_worker, host);
}

#endif
