/* The inside of the uGNI model.
 *
 * Each attached domain is a NIC: a thread and a local socket. The thread carries out what other
 * NICs ask, so the process need make no call. One lock guards all of a NIC. A caller that breaks a
 * rule for which the library has no return code is aborted, with a line that names the rule. */
#ifndef WEFT_TESTS_UGNI_MODEL_H
#define WEFT_TESTS_UGNI_MODEL_H

#include "base/list.h"
#include "controls.h"
#include "gni_pub.h"

#include <pthread.h>
#include <stdatomic.h>

enum model_switch {
    SWITCH_REORDER = 1 << 0,      /* posts land, and all completions come, in any order */
    SWITCH_EARLY_EVENTS = 1 << 1, /* remote events precede messages, which land in any order */
    SWITCH_LATE_CREDITS = 1 << 2, /* credits return late and in batches; one is never there */
    SWITCH_OVERRUN = 1 << 3,      /* remote queues lose events */
    SWITCH_SHORT_IDS = 1 << 4,    /* every instance id in an event has 24 bits */
    SWITCH_RESOURCE = 1 << 5,     /* posts are turned down for now */
    SWITCH_RECOVERABLE = 1 << 6,  /* puts and gets fail, before or after they took effect */
    SWITCH_CROSSED = 1 << 7,      /* datagrams are slow to find a wildcard, so bound posts meet */
    SWITCH_RACE = 1 << 8,         /* a wildcard takes a datagram just as a bound post is made */
    SWITCH_GEMINI = 1 << 9,
    SWITCH_UNANSWERED = 1 << 10,  /* a datagram to nobody stays pending */
    SWITCH_LOST_ATOMICS = 1 << 11 /* an atomic takes effect and reports a recoverable error */
};

/* An event's status. */
enum fault { FAULT_NONE, FAULT_HANDLE, FAULT_RIGHTS, FAULT_NO_PEER, FAULT_TRANSIENT };

struct place {
    uint32_t address, instance;
};

enum packet_kind {
    PACKET_PUT,
    PACKET_GET,
    PACKET_ATOMIC,
    PACKET_MESSAGE,
    PACKET_REPLY, /* to any of the above */
    PACKET_CREDIT,
    PACKET_OFFER, /* a bound datagram */
    PACKET_MATCH, /* a wildcard took it */
    PACKET_WITHDRAW,
};

/* What both sides must agree on about a mailbox. */
struct shape {
    uint32_t type, credits, message_size;
};

struct packet {
    enum packet_kind kind;
    enum fault fault;
    struct place from;
    uint64_t serial; /* of the flight or the datagram */
    uint64_t payload_length;
    gni_mem_handle_t handle;
    uint64_t address, length;
    uint64_t operands[2];
    uint32_t command;
    uint32_t event_data;
    bool notify;
    struct shape shape;
    uint32_t sequence; /* of a message, or a number of credits */
    uint32_t tag;
    uint64_t session; /* tells one user of a mailbox from the next */
};

/* A packet in a queue. The payload follows the header directly, as on the wire. */
struct parcel {
    struct list node;
    uint64_t due;
    size_t moved; /* bytes written or read so far */
    struct packet packet;
    uint8_t payload[];
};

struct model_nic {
    pthread_mutex_t lock;
    atomic_bool entered;
    struct list node; /* among the NICs of this process */
    struct place place;
    uint32_t cookie, modes;
    unsigned switches;
    uint64_t random, serial;
    struct list queues, regions, endpoints, flights;
    struct list offers; /* parcels that wait for a datagram post */
    pthread_cond_t datagram_ended;

    pthread_t thread;
    bool running;
    int listener, poller, alarm;
    struct list connections, delayed;
};

struct model_queue {
    struct list node;
    struct model_nic *nic;
    enum { USE_NONE, USE_LOCAL, USE_REMOTE } use;
    bool blocking;
    bool overrun;  /* not yet reported */
    bool dropping; /* from an overrun until the queue is found empty */
    unsigned users, waiters, promised;
    pthread_cond_t filled;
    uint32_t capacity, first, count;
    gni_cq_entry_t events[];
};

struct region {
    struct list node;
    gni_mem_handle_t handle;
    uint64_t address, length;
    bool read_only;
    struct model_queue *queue;
    struct list mailboxes;
};

struct datagram {
    bool posted;
    gni_post_state_t state;
    uint64_t id, serial, digest;
    void *sent, *received;
    uint16_t length, room, answer_length;
    struct place partner;
    uint8_t answer[GNI_DATAGRAM_MAXSIZE];
};

struct model_endpoint {
    struct list node;
    struct model_nic *nic;
    struct model_queue *queue;
    bool bound;
    struct place peer;
    uint32_t local_event, remote_event;
    unsigned flights;
    struct datagram datagram;

    struct mailbox *mailbox;
    gni_smsg_attr_t remote;
    uint64_t session;
    uint32_t credits, owed, sent, released;
    bool reading; /* a message is current */
};

/* A post or a message, from the call until its caller has seen it complete. */
struct flight {
    struct list node;
    struct model_endpoint *endpoint;
    struct model_queue *queue;
    uint64_t serial;
    bool landed;
    uint32_t id;
    gni_post_descriptor_t *descriptor, copy; /* NULL for a message */
    struct region *region;
    struct {
        const void *bytes;
        size_t length;
        uint64_t digest;
    } sources[2];
};

static inline bool same_place(struct place a, struct place b)
{
    return a.address == b.address && a.instance == b.instance;
}

/* domain.c */
__attribute__((noreturn, format(printf, 1, 2))) void violation(const char *format, ...);
void *allocate(size_t size);
void nic_enter(struct model_nic *nic);
gni_return_t nic_leave(struct model_nic *nic, gni_return_t code);
bool nic_wait(struct model_nic *nic, pthread_cond_t *condition, uint64_t deadline);
uint64_t nic_random(struct model_nic *nic, uint64_t bound);
bool nic_chance(struct model_nic *nic, enum model_switch which, unsigned one_in);
bool call_fails(const char *name);
void tally(enum gni_model_counter counter, long change);
uint64_t model_now(void);
uint64_t deadline_after(uint64_t milliseconds);
uint64_t digest_of(const void *bytes, size_t length);

/* wire.c */
gni_return_t wire_start(struct model_nic *nic);
void wire_stop(struct model_nic *nic);
void wire_close_descriptors(struct model_nic *nic);
struct parcel *parcel_new(const struct packet *packet, const void *payload, size_t length);
void parcels_free(struct list *parcels);
void wire_send(struct model_nic *nic, struct place to, struct parcel *parcel);
void wire_reply(struct model_nic *nic, const struct packet *request, enum fault fault,
                const void *payload, size_t length);
void wire_wake_at(struct model_nic *nic, uint64_t time);

/* queue.c */
void queue_use(struct model_queue *queue, bool remote);
void queue_notify(struct model_queue *queue, unsigned type, uint32_t data);
void queue_free(struct model_queue *queue);
struct flight *flight_start(struct model_endpoint *endpoint, struct model_queue *queue);
void flight_borrow(struct flight *flight, unsigned index, const void *bytes, size_t length);
void flight_reply(struct model_nic *nic, const struct parcel *reply);
void flights_fail(struct model_nic *nic, struct place peer);

/* memory.c */
struct region *region_find(struct model_nic *nic, gni_mem_handle_t handle);
bool region_holds(const struct region *region, uint64_t address, uint64_t length);
void region_free(struct region *region);

/* post.c */
void post_serve(struct model_nic *nic, const struct parcel *request);

/* smsg.c */
void message_announce(struct model_nic *nic, const struct packet *message);
void message_land(struct model_nic *nic, const struct parcel *message);
void credit_land(struct model_nic *nic, const struct packet *credit);
void mailbox_leave(struct model_endpoint *endpoint);
bool mailboxes_in_use(const struct region *region);
void mailboxes_free(struct region *region);

/* datagram.c */
void datagram_land(struct model_nic *nic, struct parcel *parcel);
uint64_t datagrams_pair(struct model_nic *nic);
void datagrams_fail(struct model_nic *nic, struct place peer);
void datagram_cancel(struct model_endpoint *endpoint);

#endif
