/* The uGNI transport, for Cray's Gemini and Aries networks.
 *
 * Datagrams set a link up, an SMSG mailbox on each side carries its frames, and FMA and BTE posts
 * do remote access. Taking a completion only notes it and marks its link; events go up when the
 * poller then attends to that link. So completions can also be taken inside a call of the core's.
 */
#ifndef WEFT_LINK_UGNI_UGNI_H
#define WEFT_LINK_UGNI_UGNI_H

#include "base/ids.h"
#include "link/driver.h"
#include "link/memory.h"
#include "link/ugni/notice.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>

enum {
    MAILBOX_CREDITS = 16,
    MESSAGE_SIZE = 8192,
    MESSAGE_HEADER = 8, /* the frame's length, padded to keep the frame aligned */
    FRAME_LIMIT = MESSAGE_SIZE - MESSAGE_HEADER,
    QUEUE_ENTRIES = 4096,
    BEACON_WORDS = 512,        /* the first two are for the watchers' knock, the rest for letters */
    EVENT_DATA_MAX = 0xffffff, /* Aries cuts event data to 24 bits */
};

struct place {
    uint32_t address, instance;
};

/* Memory of our own that the NIC may read and write. Zeroed, it is closed. */
struct pages {
    uint8_t *bytes;
    gni_mem_handle_t handle;
    bool registered;
};

/* One FMA or BTE operation. */
struct post {
    gni_post_descriptor_t descriptor;
    enum { POST_IDLE, POST_IN_FLIGHT, POST_LANDED } state;
    struct ugni_link *link;
    gni_return_t code;    /* once landed */
    gni_cq_entry_t event; /* if the code is GNI_RC_TRANSACTION_ERROR */
};

/* A thread that waits on one source of events in place of a sleeping worker. */
struct watcher {
    struct ugni *ugni;
    gni_cq_handle_t queue; /* NULL for datagrams */
    _Atomic enum { WATCHER_IDLE, WATCHER_WAITING, WATCHER_FOUND } state;
    gni_return_t code;
    gni_cq_entry_t event;
    bool started;
    pthread_t thread;
    sem_t go;
};

struct ugni {
    struct transport transport;
    uint32_t device;
    gni_nic_device_t type;
    struct place place;
    uint16_t job; /* tells whether a peer has our credentials */
    bool serving;
    gni_cdm_handle_t domain;
    gni_nic_handle_t nic;
    struct pages beacon;

    struct poller poller;
    struct watcher local, remote, datagrams;
    struct watch bell; /* rung by the watchers */
    struct timer nap;  /* stands in for a watcher that could not start */
    struct post knock;
    atomic_bool stopping;
    unsigned in_flight; /* local events to come */
    bool overrun;       /* remote events were lost */

    struct ids links;
    unsigned link_count;
    struct list marked;  /* links with work to do */
    struct list stalled; /* links that hold frames */
    struct timer pulse;

    struct ids letters;
    unsigned bound_letters, idle_rounds;
    uint64_t probed_tick, last_ticket;

    unsigned mailbox_size;
    struct ids messages;
    struct list spare_messages;
    unsigned spare_count;

    struct transfer *transfers; /* made, with their bounce buffers, for the first access */
    struct pages bounce;
    struct list spare_transfers;
};

enum link_state {
    STATE_REQUESTING,
    STATE_AWAITING, /* the peer's NIC has the request; frames are held until the answer */
    STATE_OPEN,
    STATE_DOOMED,  /* the core gets the frames that have arrived, and then `failed` */
    STATE_FAILED,  /* it has, and will disconnect */
    STATE_LEAVING, /* disconnected: last frames and farewells are on their way */
    STATE_GONE,    /* freed once the NIC has let go */
};

struct ugni_link {
    struct link link;
    struct ugni *ugni;
    enum link_state state;
    uint64_t id;
    struct place peer;
    gni_ep_handle_t endpoint;
    struct letter *letter;
    struct cause cause;
    struct list marked, stalled;
    unsigned in_flight;
    unsigned unacknowledged; /* frames that are not known to be in the peer's mailbox */

    struct timer retry;
    uint64_t waiting_since;
    bool owes_writable, has_room;

    struct pages mailbox;
    struct list held;
    unsigned held_count;
    bool receiving; /* the mailbox is set up, and neither a farewell nor nonsense has come */
    bool readable;  /* it may hold a message */
    bool heard_farewell;

    struct list transfers;
    unsigned transfer_count;

    struct post probe;
    struct target probe_target;
    uint64_t ticket; /* in the peer's beacon while it has not looked at our request; else 0 */
    uint64_t probes_wanted, probes_started, probes_answered;
    bool heard; /* since the last pulse */
    unsigned silent_pulses;
    unsigned waiting_pulses; /* for an answer that is due, or for a farewell */
};

static inline struct ugni *ugni_of(struct transport *transport)
{
    return container_of(transport, struct ugni, transport);
}

static inline struct ugni_link *ugni_link_of(struct link *link)
{
    return container_of(link, struct ugni_link, link);
}

static inline struct loop *loop_of(const struct ugni *ugni)
{
    return ugni->transport.host->loop;
}

/* An event has room for an id's index, but not for its generation. */
static inline void *find_by_number(const struct ids *ids, uint64_t number)
{
    return number - 1 < ids->used ? ids->slots[number - 1].value : NULL;
}

/* Has the poller attend to the link. */
static inline void link_mark(struct ugni_link *link)
{
    if (!list_linked(&link->marked))
        list_append(&link->ugni->marked, &link->marked);
}

/* The core gets `writable` once there is room again. */
static inline void link_owe_writable(struct ugni_link *link)
{
    link->owes_writable = true;
    link->has_room = false;
}

static inline bool link_takes_work(const struct ugni_link *link)
{
    return link->state == STATE_OPEN && !link->heard_farewell;
}

/* ---- transport.c ---- */

extern const struct driver weft_ugni_driver;

/* Returns WEFT_OK for GNI_RC_SUCCESS, and otherwise sets the cause. */
weft_status ugni_check(gni_return_t code, const char *call, struct cause *cause);

/* Makes zeroed pages, whose remote events go to `queue`. On failure, close them. */
weft_status pages_open(struct ugni *ugni, struct pages *pages, size_t size, gni_cq_handle_t queue,
                       struct cause *cause);
void pages_close(struct ugni *ugni, struct pages *pages);

/* ---- progress.c ---- */

void progress_start(struct ugni *ugni);

/* Gives last frames a moment to leave, and stops. */
void progress_stop(struct ugni *ugni);

/* Sleeps a moment, then takes local completions. Sends no event. */
void progress_pause(struct ugni *ugni);

/* Posts the descriptor. The post stays idle if there is no room now. */
void post_start(struct ugni *ugni, gni_ep_handle_t endpoint, struct post *post);
bool post_is_recoverable(const struct post *post);

/* Writes why an operation failed, and returns `text`. */
const char *fault_text(gni_return_t code, gni_cq_entry_t event, char *text, size_t size);

/* ---- watcher.c ---- */

weft_status watchers_open(struct ugni *ugni, struct cause *cause);
void watchers_close(struct ugni *ugni);

/* Returns false if a watcher has found work already. */
bool watchers_arm(struct ugni *ugni);

/* GNI_CqGetEvent(), for a queue that the watcher may have taken over. */
gni_return_t watcher_next(struct watcher *watcher, gni_cq_entry_t *event);

/* ---- datagram.c ---- */

weft_status wildcards_post(struct ugni *ugni, struct cause *cause);

/* Starts to deliver a notice. A link, if given, is doomed if that fails. An answer has the peer
 * timeout for it; a request has the core's deadline. */
weft_status letter_send(struct ugni *ugni, struct place to, const struct notice *notice,
                        struct ugni_link *link, struct cause *cause);
void letter_cancel(struct letter *letter);
unsigned letters_poll(struct ugni *ugni);

/* Cancels every post. The letters go with letters_free(), once no watcher waits for them. */
void letters_cancel(struct ugni *ugni);
void letters_free(struct ugni *ugni);

/* ---- link.c ---- */

weft_status link_request(struct ugni *ugni, struct place peer, uint64_t worker_id,
                         struct link **link, struct cause *cause);
void link_notice(struct ugni *ugni, struct place from, const struct notice *notice);

/* The peer's NIC took the request, in exchange for `reply`. */
void link_request_delivered(struct ugni_link *link, const struct notice *reply);
void link_attend(struct ugni_link *link);
void link_disconnect(struct link *base);
void link_free(struct ugni_link *link);

/* The first cause wins. */
__attribute__((format(printf, 3, 4))) void link_doom(struct ugni_link *link, weft_status status,
                                                     const char *format, ...);

/* Has the link attended to again soon, for a shortage whose end raises no event. */
void link_retry(struct ugni_link *link);

/* ---- liveness.c ---- */

void liveness_start(struct ugni *ugni);
void liveness_advance(struct ugni_link *link);

/* Asks for a probe that starts after now, and returns what `probes_answered` will then reach. */
uint64_t liveness_ask(struct ugni_link *link);

/* ---- mailbox.c ---- */

weft_status mailboxes_open(struct ugni *ugni, struct cause *cause);
void mailboxes_close(struct ugni *ugni);

/* Makes the link's mailbox and describes it in `notice`. */
weft_status mailbox_open(struct ugni_link *link, struct notice *notice, struct cause *cause);
bool mailbox_matches(const struct ugni *ugni, const struct notice *notice);
weft_status mailbox_join(struct ugni_link *link, const struct notice *notice, struct cause *cause);

/* A word beside the mailbox, for a probe to land in. */
uint64_t *mailbox_scratch(const struct ugni_link *link);

void mailbox_receive(struct ugni_link *link);

/* Sends held messages, and returns true if any left. */
bool mailbox_flush(struct ugni_link *link);
void mailbox_push(struct link *base);
bool mailbox_in_transit(struct link *base);
void mailbox_drop_held(struct ugni_link *link);
bool mailbox_say_farewell(struct ugni_link *link);
void mailbox_sent(struct ugni *ugni, gni_cq_entry_t event);
void *mailbox_reserve(struct link *base, size_t length, enum link_mode mode);
enum link_result mailbox_commit(struct link *base, size_t length, enum link_mode mode);

/* ---- access.c ---- */

weft_status access_register(struct link *base, const struct link_memory *memory, void **result,
                            struct cause *cause);
void access_deregister(struct transport *transport, void *handle);
size_t access_share(struct link *base, const struct link_memory *memory, void *handle,
                    uint8_t descriptor[LINK_DESCRIPTOR_MAX]);
bool access_attach(struct link *base, struct link_remote *remote);
weft_status access_start(struct link *base, const struct link_access *access);
void transfers_advance(struct ugni_link *link);

/* Waits until the NIC has let go of the caller's buffers, and drops what is not in flight. */
void transfers_abandon(struct ugni_link *link);

#endif
