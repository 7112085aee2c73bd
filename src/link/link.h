/* The contract between the core and a transport.
 *
 * A link is a reliable, ordered pipe of frames to one other worker. It never looks inside a frame
 * and never borrows a buffer for one. Greeting, backlog, credits, matching, rendezvous, emulation
 * and failure are the core's. A transport is one worker's instance of a transport class.
 *
 * Events go up only from the loop's callbacks (watches, pollers, timers, tasks), never from inside
 * a call that the core made. During an event the core may call reserve, commit, write, push,
 * connect, dial, unlisten and the remote-memory operations, on any link, but never disconnect or
 * close: so no link vanishes under a transport's feet.
 *
 * The program may make no call for a long time after a send. So a frame for which there is room
 * never waits for the next round. */
#ifndef WEFT_LINK_LINK_H
#define WEFT_LINK_LINK_H

#include "base/cause.h"
#include "base/list.h"
#include "base/locator.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/net.h"
#include "base/settings.h"

#include <stdatomic.h>

enum {
    LINK_FRAME_MIN = 768,     /* every link carries frames this long; all headers fit in it */
    LINK_DESCRIPTOR_MAX = 64, /* bytes that describe a region to a peer's device */
};

struct transport;
struct transport_class;

/* A transport embeds this in its link, zeroed, and sets it up with link_init(). */
struct link {
    const struct transport_class *class;
    struct transport *transport;
    size_t frame_limit; /* at least LINK_FRAME_MIN; may change between frames */
    uint64_t resends;   /* the transport counts, the core reads */

    /* For a link whose peer can map regions: a word for each side, in memory that both see. The
     * core sets its own when it is done with the link, and looks at the other around each access.
     */
    atomic_uint *our_hang_up, *their_hang_up;

    bool all_read; /* set with `failed` if the other side is known to have read every frame */

    /* The core's. */
    int role;
    void *owner;
    struct list retired;
};

enum link_mode {
    LINK_MAY_HOLD, /* while loop.gathering, the link may keep it for the end of the round */
    LINK_MORE,     /* another follows in this call, so it may wait for that one at any time */
    LINK_ASIDE,    /* as LINK_MAY_HOLD, but nobody misses it once this side has left */
    LINK_NOW,      /* its sender will be told "done", so it leaves now or not at all */
};

enum link_result {
    LINK_SENT,    /* on its way */
    LINK_HELD,    /* copied; it is gathered or waits for room, and `writable` follows */
    LINK_REFUSED, /* LINK_NOW only: not taken after all, and `writable` follows */
};

/* A listening address. A transport embeds this in its own struct. */
struct link_port {
    struct net_address address; /* as bound, with the real port */
    void *owner;                /* the core's */
};

/* Local memory, as the core shows it to a transport. */
struct link_memory {
    void *base;
    size_t length;
    unsigned access; /* enum weft_access: all that a peer's device may be allowed */
    int fd;          /* the shared_memory (base/shared_memory.h) that holds it, or -1 */
};

/* A peer's region. The core checks range, rights and alignment before any access. */
struct link_remote {
    uint64_t length;
    void *mapped; /* set by attach if the CPU can reach it: shared_memory; `access` is not used */
    uint8_t descriptor[LINK_DESCRIPTOR_MAX]; /* from share, for attach to check and rewrite */
    size_t descriptor_length;
};

enum link_verb { LINK_PUT, LINK_GET, LINK_ATOMIC };

/* One native access, valid only during the call. */
struct link_access {
    enum link_verb verb;
    const struct link_remote *remote;
    uint64_t offset;
    void *buffer;       /* for an atomic, NULL: the old value comes with `accessed` */
    size_t length;      /* never 0; 8 for an atomic */
    void *registration; /* of a region that holds the whole buffer, or NULL */
    weft_atomic atomic; /* ADD or COMPARE_SWAP; the core builds the others */
    uint64_t operand, compare;
    void *token; /* for `accessed` */
};

struct link_events {
    /* A link came in, on `port` or, if that is NULL, by the worker's address. It can send at once.
     * The core owns it from here and will disconnect it. */
    void (*accepted)(struct link *link, struct link_port *port);
    /* An outgoing link has reached the other side and can send. */
    void (*connected)(struct link *link);
    /* A frame came; the bytes are valid during the call. A byte-stream link may give only its
     * start, at least LINK_FRAME_MIN bytes, and then the rest through `body`. */
    void (*frame)(struct link *link, const void *bytes, size_t length);
    /* Where the next bytes of the current frame belong, and how many fit there; or NULL. The answer
     * is good until the next event or return to the loop, so ask before each read. */
    void *(*place)(struct link *link, size_t *room);
    /* More bytes of the current frame: at `bytes`, or already in place if that is NULL. */
    void (*body)(struct link *link, const void *bytes, size_t length);
    /* After a NULL reserve, LINK_HELD, LINK_REFUSED or WEFT_ERR_AGAIN: all held frames have left,
     * and it is worth trying again. */
    void (*writable)(struct link *link);
    /* A native access has taken effect at the target, or failed. `old` is an atomic's result. */
    void (*accessed)(struct link *link, void *token, weft_status status, uint64_t old);
    /* The link is dead, and every frame that had arrived has been given. Sent once; no event
     * follows. A peer that only makes no call is not dead. Use WEFT_ERR_PEER_LOST when the other
     * side has gone or disconnected, WEFT_ERR_TIMEOUT for a silent host, and while connecting
     * WEFT_ERR_REFUSED, WEFT_ERR_UNREACHABLE, or WEFT_ERR_AGAIN to be tried again shortly. */
    void (*failed)(struct link *link, const struct cause *cause);
};

/* What a worker lends to its transports. It outlives them. */
struct transport_host {
    const struct link_events *events;
    struct loop *loop;
    const struct settings *settings;
    struct log *log;
    uint64_t worker_id; /* random and public */
};

/* A transport embeds this in its own struct, zeroed, and fills in the first two fields. */
struct transport {
    const struct transport_class *class;
    const struct transport_host *host;
    uint64_t dropped; /* malformed, stale or foreign packets */
};

typedef void device_visitor(void *context, weft_device_info *device);

/* A function with a `cause` returns its status and, on failure, leaves nothing behind. */
struct transport_class {
    size_t eager_limit; /* longer tagged messages go by rendezvous */

    /* Fails with WEFT_ERR_UNREACHABLE if there is no device, and says why. */
    weft_status (*open)(const struct transport_host *host, struct transport **transport,
                        struct cause *cause);
    /* Starts to take links by the worker's address, and adds to `locator` what peers need for that.
     * Not called if the transport is only opened for a listener's sake. The locator is the
     * worker's own: it outlives the transport, and is complete before the first link. */
    weft_status (*serve)(struct transport *transport, struct locator *locator, struct cause *cause);
    /* All links, ports and registrations are gone by now. May wait some milliseconds, no more. */
    void (*close)(struct transport *transport);
    /* Visits each device with device, detail, usable, native and frame_limit filled in. */
    void (*devices)(struct transport *transport, device_visitor *visit, void *context);

    /* How many ways there are to try for this peer; 0 if it does not offer this transport. */
    unsigned (*routes)(struct transport *transport, const struct locator *peer);
    /* Starts to connect; `connected` or `failed` follows, or neither: the core keeps the deadline.
     * May return the statuses listed for `failed`. */
    weft_status (*connect)(struct transport *transport, const struct locator *peer, unsigned route,
                           struct link **link, struct cause *cause);

    /* The connection manager, for a transport that has a scheme in the table. */
    weft_status (*listen)(struct transport *transport, const struct net_address *address,
                          struct link_port **port, struct cause *cause);
    void (*unlisten)(struct transport *transport, struct link_port *port);
    weft_status (*dial)(struct transport *transport, const struct net_address *address,
                        struct link **link, struct cause *cause);

    /* Frees the link, in any state, with no further event. On return no device touches a buffer of
     * an access. Committed frames still go out if they can, and then the other side gets `failed`.
     */
    void (*disconnect)(struct link *link);
    /* Optional: writes where the other side is, such as "10.0.0.7:4000". */
    void (*name)(struct link *link, char *text, size_t size);

    /* Returns room for a frame of `length` bytes, at most frame_limit and never 0, or NULL if the
     * link is full, dead, or would have to hold a LINK_NOW frame. Commit follows at once. A link
     * that has just connected has room for a few frames of LINK_FRAME_MIN bytes. */
    void *(*reserve)(struct link *link, size_t length, enum link_mode mode);
    /* Sends the first `length` reserved bytes. */
    enum link_result (*commit)(struct link *link, size_t length, enum link_mode mode);
    /* Optional, for a link that can take a long frame without the copy into reserved room.
     * As reserve and commit with LINK_MAY_HOLD, but returns LINK_REFUSED when full. */
    enum link_result (*write)(struct link *link, const void *head, size_t head_length,
                              const void *body, size_t body_length);
    /* Optional: sends the held frames now, as far as there is room. */
    void (*push)(struct link *link);
    /* Optional: true while a disconnect could still lose committed frames. No event tells its end,
     * so ask again after more rounds. */
    bool (*in_transit)(struct link *link);
    /* For a link whose peer can map regions: asks the kernel whether the other side has gone. */
    bool (*is_gone)(struct link *link);

    /* Native remote access; all optional. Memory is registered when a link first needs it, and
     * deregistering ends all remote access to it before it returns. */
    weft_status (*memory_register)(struct link *link, const struct link_memory *memory,
                                   void **registration, struct cause *cause);
    void (*memory_deregister)(struct transport *transport, void *registration);
    /* At the owner: writes the descriptor for this link's peer and returns its length, or 0 to have
     * accesses emulated. `registration` is NULL if the class has no memory_register. */
    size_t (*share)(struct link *link, const struct link_memory *memory, void *registration,
                    uint8_t descriptor[LINK_DESCRIPTOR_MAX]);
    /* At the peer: takes in a descriptor, which is untrusted. False has accesses emulated. */
    bool (*attach)(struct link *link, struct link_remote *remote);
    /* Returns WEFT_PENDING, and `accessed` follows; WEFT_ERR_AGAIN if there is no room now; or
     * WEFT_ERR_UNSUPPORTED to have this access emulated, as for a long unregistered buffer. */
    weft_status (*access)(struct link *link, const struct link_access *access);
};

static inline void link_init(struct link *link, struct transport *transport, size_t frame_limit)
{
    link->class = transport->class;
    link->transport = transport;
    link->frame_limit = frame_limit;
}

/* True if the link will have a chance to send a frame before the program gets control back. */
static inline bool link_may_gather(const struct link *link, enum link_mode mode)
{
    return mode == LINK_MORE || (mode != LINK_NOW && link->transport->host->loop->gathering);
}

static inline const struct link_events *link_events(const struct link *link)
{
    return link->transport->host->events;
}

#endif
