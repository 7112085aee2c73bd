/* The sending half of a tcp link. */
#include "base/bytes.h"
#include "link/tcp/tcp.h"

#include <errno.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>

enum {
    GATHER = 256 << 10, /* bytes gathered before they leave without waiting for the round's end */
    GATHER_FRAME = 80 << 10, /* a longer frame is worth a call of its own */
    OUTBOX_SMALL = 1000,
};

static size_t held(const struct tcp_link *link)
{
    return link->outbox ? link->outbox->end - link->outbox->start : 0;
}

void tcp_drop_outbox(struct tcp_link *link)
{
    struct tcp_transport *tcp = tcp_of(link->link.transport);
    struct outbox *outbox = link->outbox;
    if (outbox && (!tcp->spare || tcp->spare->capacity < outbox->capacity)) {
        outbox = tcp->spare; /* the largest is kept for the next link that needs one */
        tcp->spare = link->outbox;
    }
    free(outbox);
    link->outbox = NULL;
}

/* A failure is reported from the loop, and only after the frames that have arrived. */
void tcp_break(struct tcp_link *link, int error)
{
    link->broken = true;
    link->error = error;
    shutdown(link->socket.fd, SHUT_RD);
}

/* Returns room for `length` more bytes at the end of the outbox, or NULL. */
static uint8_t *extend(struct tcp_link *link, size_t length)
{
    struct tcp_transport *tcp = tcp_of(link->link.transport);
    if (!link->outbox && tcp->spare) {
        link->outbox = tcp->spare;
        link->outbox->start = link->outbox->end = 0;
        tcp->spare = NULL;
    }
    struct outbox *outbox = link->outbox;
    size_t end = outbox ? outbox->end : 0;
    if (!outbox || end + length > outbox->capacity) {
        size_t capacity = max_size(OUTBOX_SMALL, 2 * end + length);
        struct outbox *grown = realloc(outbox, sizeof *grown + capacity);
        if (!grown) {
            tcp_break(link, ENOMEM);
            return NULL;
        }
        *grown = (struct outbox){capacity, outbox ? grown->start : 0, end};
        link->outbox = grown;
    }
    return link->outbox->bytes + end;
}

static void jam(struct tcp_link *link)
{
    link->jammed = link->owed = true;
    int error = loop_watch(tcp_loop(link), &link->socket, EPOLLIN | EPOLLOUT);
    if (error)
        tcp_break(link, error);
}

/* Returns how many bytes the kernel took. */
static size_t transmit(struct tcp_link *link, struct iovec *pieces, size_t count)
{
    ssize_t sent =
        count == 1
            ? send(link->socket.fd, pieces->iov_base, pieces->iov_len, MSG_DONTWAIT | MSG_NOSIGNAL)
            : sendmsg(link->socket.fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = count},
                      MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        tcp_break(link, errno);
    if (!link->silence.deadline)
        tcp_silence_watch(link);
    return sent < 0 ? 0 : (size_t)sent;
}

/* Returns true if the outbox is empty afterwards. */
static bool send_outbox(struct tcp_link *link)
{
    struct outbox *outbox = link->outbox;
    if (held(link) && !link->broken)
        outbox->start +=
            transmit(link, &(struct iovec){outbox->bytes + outbox->start, held(link)}, 1);
    if (held(link)) {
        jam(link);
        return false;
    }
    tcp_drop_outbox(link);
    return true;
}

static void start_burst(struct tcp_link *link)
{
    link->in_burst = true;
    loop_defer(tcp_loop(link), &link->flush);
}

void tcp_flush(struct task *task)
{
    struct tcp_link *link = container_of(task, struct tcp_link, flush);
    /* What the core sends when it hears of room must not wait for yet another round. */
    while (link->state == TCP_LINK_RUNNING && !link->broken && send_outbox(link)) {
        if (link->jammed)
            loop_watch(tcp_loop(link), &link->socket, EPOLLIN);
        link->jammed = false;
        if (!link->owed)
            break;
        link->owed = false;
        link_events(&link->link)->writable(&link->link);
        if (link->jammed)
            break;
    }
    link->in_burst = false;
    task_cancel(task);
}

void tcp_push(struct link *base)
{
    struct tcp_link *link = tcp_link_of(base);
    if (link->state == TCP_LINK_RUNNING && !link->jammed)
        send_outbox(link);
}

/* The kernel drops what it still holds as soon as the peer writes to a socket that we have closed.
 */
bool tcp_in_transit(struct link *base)
{
    struct tcp_link *link = tcp_link_of(base);
    int unacknowledged = 0;
    return link->state == TCP_LINK_RUNNING && !link->broken &&
           (held(link) ||
            (ioctl(link->socket.fd, SIOCOUTQ, &unacknowledged) == 0 && unacknowledged));
}

static bool can_take(struct tcp_link *link)
{
    return link->state == TCP_LINK_RUNNING && !link->jammed && !link->broken;
}

void *tcp_reserve(struct link *base, size_t length, enum link_mode mode)
{
    struct tcp_link *link = tcp_link_of(base);
    if (!can_take(link) || (mode == LINK_NOW && link->in_burst)) {
        link->owed = true;
        return NULL;
    }
    uint8_t *room = extend(link, TCP_PREFIX + length);
    return room ? room + TCP_PREFIX : NULL;
}

enum link_result tcp_commit(struct link *base, size_t length, enum link_mode mode)
{
    struct tcp_link *link = tcp_link_of(base);
    struct outbox *outbox = link->outbox;
    write_u32(outbox->bytes + outbox->end, (uint32_t)length);
    outbox->end += TCP_PREFIX + length;
    if (link->in_burst && outbox->end < GATHER) {
        link->owed = true;
        return LINK_HELD;
    }
    start_burst(link);
    if (send_outbox(link))
        return LINK_SENT;
    if (mode != LINK_NOW || outbox->start)
        return LINK_HELD;
    tcp_drop_outbox(link);
    return LINK_REFUSED;
}

/* The kernel copies a call's bytes to the start of a page with `rep movsb`. AMD's processors do
 * that at a third of the speed if it moves them 1 to 31 bytes further into a page. */
static size_t padding_before(const void *body, size_t offset_in_call)
{
    return (offset_in_call - (uintptr_t)body - 1) % 4096 < TCP_PADDING - 1 ? TCP_PADDING : 0;
}

static enum link_result gather(struct link *base, const void *head, size_t head_length,
                               const void *body, size_t body_length)
{
    uint8_t *room = tcp_reserve(base, head_length + body_length, LINK_MAY_HOLD);
    if (!room)
        return LINK_REFUSED;
    write_bytes(write_bytes(room, head, head_length), body, body_length);
    return tcp_commit(base, head_length + body_length, LINK_MAY_HOLD);
}

enum link_result tcp_write(struct link *base, const void *head, size_t head_length,
                           const void *body, size_t body_length)
{
    struct tcp_link *link = tcp_link_of(base);
    size_t length = head_length + body_length;
    if (link->in_burst && length <= GATHER_FRAME)
        return gather(base, head, head_length, body, body_length);

    size_t padding = padding_before(body, held(link) + TCP_PREFIX + head_length);
    uint8_t *room = tcp_reserve(base, padding + head_length, LINK_MAY_HOLD);
    if (!room)
        return LINK_REFUSED;
    memset(room, 0, padding);
    memcpy(room + padding, head, head_length);

    struct outbox *outbox = link->outbox;
    write_u32(room - TCP_PREFIX, (uint32_t)length | (padding ? TCP_PADDED : 0));
    outbox->end += TCP_PREFIX + padding + head_length;
    start_burst(link);
    size_t before = held(link);
    struct iovec pieces[] = {{outbox->bytes + outbox->start, before}, {(void *)body, body_length}};
    size_t sent = transmit(link, pieces, 2);
    outbox->start += min_size(sent, before);
    size_t unsent = body_length - (sent - min_size(sent, before));
    if (!unsent) {
        tcp_drop_outbox(link);
        return LINK_SENT;
    }

    /* The frame has begun, so it must end, whatever becomes of the caller's buffer. */
    jam(link);
    if (!sent) {
        outbox->end -= TCP_PREFIX + padding + head_length;
        return LINK_REFUSED;
    }
    room = extend(link, unsent);
    if (room) {
        memcpy(room, (const uint8_t *)body + body_length - unsent, unsent);
        link->outbox->end += unsent;
    }
    return LINK_HELD;
}
