/* The tcp transport: frames on a byte stream, each after its length in 4 bytes.
 *
 * A packet costs microseconds whatever its size, so the first frame since the last round leaves at
 * once, and the rest of a burst is gathered. Inside a round we gather, until it ends. Outside, the
 * program may not call again, so the kernel does, by Nagle's rule: until our next round or the
 * peer's acknowledgement, which the peer hastens once it has nothing to do.
 *
 * Long bodies go from and to the user's buffer. socket.c makes and ends links, send.c and receive.c
 * move frames, room.c looks after the kernel's send buffer, and silence.c notices a lost host. */
#ifndef WEFT_LINK_TCP_TCP_H
#define WEFT_LINK_TCP_TCP_H

#include "link/acceptor.h"

enum {
    TCP_PREFIX = 4,
    TCP_PADDED = 1 << 30, /* added to the length if TCP_PADDING bytes come before the frame */
    TCP_PADDING = 32,
    TCP_FRAME_LIMIT = (1 << 20) + 64,
    TCP_INBOX = 64 << 10,
    TCP_HOT_LINKS = 2,
};

enum tcp_state { TCP_LINK_CONNECTING, TCP_LINK_RUNNING, TCP_LINK_DEAD };

/* Bytes on their way out. A link has one only while it holds some. */
struct outbox {
    size_t capacity, start, end;
    uint8_t bytes[];
};

struct tcp_link {
    struct link link;
    struct watch socket;
    enum tcp_state state;
    bool in_burst; /* it has sent since the last round */
    bool jammed;   /* the kernel has no room */
    bool owed;     /* the core waits for `writable` */
    bool broken;   /* a write failed; reading will tell why, after what has arrived */
    bool nagle;    /* the kernel may be gathering */
    bool widened;  /* see tcp_widen() */
    uint16_t error;
    uint32_t sure_room; /* see tcp_takes_whole() */
    struct outbox *outbox;
    struct task flush;

    uint32_t frame_left; /* of a frame whose start has been delivered */
    uint32_t stub_length;
    uint8_t *stub;      /* the start of one that is too short for that yet */
    uint32_t last_read; /* in the transport's ticks */
    uint32_t reads;     /* since the worker last slept */
    struct list unanswered;

    struct timer silence;
    uint32_t segments_in; /* at the last look */
    bool was_waiting;
};

struct tcp_transport {
    struct transport transport;
    struct acceptor *acceptor;
    struct outbox *spare;
    uint8_t *inbox; /* shared by all links */

    /* The few links that were lately read are read again without asking epoll first. */
    struct poller poller;
    struct tcp_link *hot[TCP_HOT_LINKS];
    uint64_t tick;
    uint32_t ticks;

    struct list unanswered; /* links that have sent nothing since they were read */
    unsigned idle_polls;
    int widest; /* the send buffer that the kernel grants, or 0 if it has not been asked */
};

static inline struct tcp_link *tcp_link_of(struct link *link)
{
    return container_of(link, struct tcp_link, link);
}

static inline struct tcp_transport *tcp_of(struct transport *transport)
{
    return container_of(transport, struct tcp_transport, transport);
}

static inline struct loop *tcp_loop(const struct tcp_link *link)
{
    return link->link.transport->host->loop;
}

static inline void tcp_set_option(const struct tcp_link *link, int level, int name, int value)
{
    setsockopt(link->socket.fd, level, name, &value, sizeof value);
}

/* send.c */
void *tcp_reserve(struct link *base, size_t length, enum link_mode mode);
enum link_result tcp_commit(struct link *base, size_t length, enum link_mode mode);
enum link_result tcp_write(struct link *base, const void *head, size_t head_length,
                           const void *body, size_t body_length);
void tcp_push(struct link *base);
bool tcp_in_transit(struct link *link);
void tcp_flush(struct task *task);
void tcp_break(struct tcp_link *link, int error);
void tcp_drop_outbox(struct tcp_link *link);

/* room.c */

/* Gives a full send buffer, once, the size that it would only grow to in time. True if it grew. */
bool tcp_widen(struct tcp_link *link);
/* True if the kernel has room for all of a short write. */
bool tcp_takes_whole(struct tcp_link *link, size_t length);
void tcp_spend_room(struct tcp_link *link, size_t length);

/* receive.c */
void tcp_readable(struct tcp_link *link);
unsigned tcp_poll(struct poller *poller);
bool tcp_arm(struct poller *poller);
void tcp_cool(struct tcp_link *link);

/* silence.c */
void tcp_silence_start(struct tcp_link *link);
void tcp_silence_watch(struct tcp_link *link);

/* socket.c */
void tcp_fail(struct tcp_link *link, const struct cause *cause);
void tcp_fail_errno(struct tcp_link *link, int error);

#endif
