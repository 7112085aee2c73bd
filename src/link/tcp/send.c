/* The sending half of a tcp link. */
#include "base/bytes.h"
#include "link/tcp/tcp.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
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
    link->error = (uint16_t)error;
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

static size_t send_once(struct tcp_link *link, struct iovec *pieces, size_t count)
{
    ssize_t sent =
        count == 1
            ? send(link->socket.fd, pieces->iov_base, pieces->iov_len, MSG_DONTWAIT | MSG_NOSIGNAL)
            : sendmsg(link->socket.fd, &(struct msghdr){.msg_iov = pieces, .msg_iovlen = count},
                      MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN && errno != EINTR)
        tcp_break(link, errno);
    return sent < 0 ? 0 : (size_t)sent;
}

/* Returns how many bytes the kernel took, and leaves the rest in the pieces. */
static size_t transmit(struct tcp_link *link, struct iovec *pieces, size_t count)
{
    size_t total = 0;
    do {
        size_t sent = send_once(link, pieces, count);
        total += sent;
        for (struct iovec *piece = pieces; piece < pieces + count; piece++) {
            size_t part = min_size(sent, piece->iov_len);
            *piece = (struct iovec){(uint8_t *)piece->iov_base + part, piece->iov_len - part};
            sent -= part;
        }
    } while (pieces[count - 1].iov_len && !link->broken && tcp_widen(link));
    tcp_spend_room(link, total);
    if (!link->nagle) /* they have carried the acknowledgement */
        list_remove(&link->unanswered);
    if (!link->silence.deadline)
        tcp_silence_watch(link);
    return total;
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

/* Turning it off sends what the kernel has gathered. */
static void set_nagle(struct tcp_link *link, bool on)
{
    if (link->nagle != on)
        tcp_set_option(link, IPPROTO_TCP, TCP_NODELAY, !on);
    link->nagle = on;
}

static bool gathers(const struct tcp_link *link, enum link_mode mode)
{
    return link->in_burst && link_may_gather(&link->link, mode);
}

/* Comes before the write of a new frame. */
static void join_burst(struct tcp_link *link, enum link_mode mode)
{
    if (link->in_burst && !gathers(link, mode))
        set_nagle(link, true);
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
    set_nagle(link, false);
    link->in_burst = false;
    task_cancel(task);
}

void tcp_push(struct link *base)
{
    struct tcp_link *link = tcp_link_of(base);
    if (link->state == TCP_LINK_RUNNING && !link->jammed)
        send_outbox(link);
    set_nagle(link, false);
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

/* Once a frame has begun it cannot be refused, so all of it must be known to fit. */
static bool can_send_now(struct tcp_link *link, size_t length)
{
    if (!send_outbox(link))
        return false;
    if (!tcp_takes_whole(link, TCP_PREFIX + length))
        jam(link);
    return !link->jammed;
}

void *tcp_reserve(struct link *base, size_t length, enum link_mode mode)
{
    struct tcp_link *link = tcp_link_of(base);
    if (!can_take(link) || (mode == LINK_NOW && !can_send_now(link, length))) {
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
    if (gathers(link, mode) && outbox->end < GATHER) {
        link->owed = true;
        return LINK_HELD;
    }
    join_burst(link, mode);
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
    if (gathers(link, LINK_MAY_HOLD) && length <= GATHER_FRAME)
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
    join_burst(link, LINK_MAY_HOLD);
    size_t before = held(link);
    struct iovec pieces[] = {{outbox->bytes + outbox->start, before}, {(void *)body, body_length}};
    size_t sent = transmit(link, pieces, 2);
    outbox->start += min_size(sent, before);
    size_t unsent = pieces[1].iov_len;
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
        memcpy(room, pieces[1].iov_base, unsent);
        link->outbox->end += unsent;
    }
    return LINK_HELD;
}
