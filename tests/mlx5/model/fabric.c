/* The adapter's thread, and the abstract Unix sockets that join it to other processes' adapters.
 * Binding a name claims the adapter's number. Nothing here ever blocks on a peer. */
#include "model.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { NODES = 1 << (24 - NODE_SHIFT), CONNECTION_LIMIT = 1024, READ_SIZE = 256 * 1024 };

/* Requests go out on a connection that we made, and their replies come back on it. */
struct connection {
    int fd;
    uint32_t node; /* 0 if the other side made it */
    struct buffer in, out;
};

static struct {
    pthread_t thread;
    bool stopping;
    int listener;
    struct connection *connections[CONNECTION_LIMIT];
    size_t count;
} fabric;

static socklen_t node_name(uint32_t node, struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = sprintf(name->sun_path + 1, "weft-mlx5-model-%u-%u", getuid(), node);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static struct connection *connection_add(int fd, uint32_t node)
{
    REQUIRE(fabric.count < CONNECTION_LIMIT, "too many adapters");
    struct connection *connection = allocate(sizeof *connection);
    connection->fd = fd;
    connection->node = node;
    fabric.connections[fabric.count++] = connection;
    return connection;
}

static void connection_remove(size_t place)
{
    struct connection *connection = fabric.connections[place];
    fabric.connections[place] = fabric.connections[--fabric.count];
    close(connection->fd);
    free(connection->in.bytes);
    free(connection->out.bytes);
    free(connection);
}

struct connection *fabric_connect(uint32_t node)
{
    for (size_t i = 0; node && i < fabric.count; i++)
        if (fabric.connections[i]->node == node)
            return fabric.connections[i];
    struct sockaddr_un name;
    socklen_t length = node_name(node, &name);
    int fd = new_socket();
    if (connect(fd, (struct sockaddr *)&name, length) == 0)
        return connection_add(fd, node);
    close(fd);
    return NULL;
}

size_t fabric_backlog(const struct connection *connection)
{
    return connection->out.end - connection->out.start;
}

void fabric_send(struct connection *connection, const struct packet *packet, const void *body)
{
    uint8_t *at = buffer_extend(&connection->out, sizeof *packet + packet->length);
    write_bytes(write_bytes(at, packet, sizeof *packet), body, packet->length);
}

static void flush(struct connection *connection)
{
    struct buffer *out = &connection->out;
    if (out->start == out->end)
        return;
    ssize_t sent = send(connection->fd, out->bytes + out->start, out->end - out->start,
                        MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent > 0)
        out->start += (size_t)sent;
}

/* Returns false once the other side has gone. */
static bool take_packets(struct connection *connection)
{
    struct buffer *in = &connection->in;
    ssize_t got = recv(connection->fd, buffer_extend(in, READ_SIZE), READ_SIZE, MSG_DONTWAIT);
    in->end -= READ_SIZE - (got > 0 ? (size_t)got : 0);
    if (got <= 0)
        return got < 0 && errno == EAGAIN;

    struct packet packet;
    while (in->end - in->start >= sizeof packet) {
        memcpy(&packet, in->bytes + in->start, sizeof packet);
        if (in->end - in->start - sizeof packet < packet.length)
            break;
        const uint8_t *body = in->bytes + in->start + sizeof packet;
        in->start += sizeof packet + packet.length;
        if (packet.kind == PACKET_DATAGRAM)
            responder_take_datagram(&packet, body);
        else if (packet.kind == PACKET_REQUEST)
            responder_take_request(connection, &packet, body);
        else
            requester_take_reply(&packet, body);
    }
    return true;
}

/* The listener comes after the connections. */
static void serve_sockets(const struct pollfd *watched, size_t count)
{
    for (size_t i = count; i-- > 0;) {
        if (!(watched[i].revents & ~POLLOUT) || take_packets(fabric.connections[i]))
            continue;
        requester_lose(fabric.connections[i]);
        connection_remove(i);
    }
    if (watched[count].revents) {
        int fd = accept4(fabric.listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            connection_add(fd, 0);
    }
}

static bool run_queues(uint64_t now)
{
    bool worked = false;
    for (struct list *node = model.queues.next; node != &model.queues; node = node->next) {
        struct queue *queue = container_of(node, struct queue, object.node);
        worked |= doorbell_poll(queue, now);
        worked |= requester_run(queue, now);
        if (queue->state == IBV_QPS_ERR)
            responder_flush(queue);
    }
    /* Packets leave before events wake a program that might then close the device. */
    for (size_t i = 0; i < fabric.count; i++)
        flush(fabric.connections[i]);
    struct list *all = &model.completions;
    for (struct list *node = all->next; node != all; node = node->next)
        worked |= completions_poll(container_of(node, struct completions, object.node));
    return worked;
}

/* A doorbell wakes nobody, so the thread naps: briefly after work, then longer and longer. */
static void *run_adapter(void *unused)
{
    static struct pollfd watched[CONNECTION_LIMIT + 1];
    prctl(PR_SET_TIMERSLACK, 5 * MICROSECOND);
    uint64_t last_work = clock_now();
    pthread_mutex_lock(&model.lock);
    while (!fabric.stopping) {
        uint64_t now = clock_now();
        if (run_queues(now))
            last_work = now;
        size_t count = fabric.count;
        for (size_t i = 0; i < count; i++) {
            const struct connection *connection = fabric.connections[i];
            short events = fabric_backlog(connection) ? POLLIN | POLLOUT : POLLIN;
            watched[i] = (struct pollfd){.fd = connection->fd, .events = events};
        }
        watched[count] = (struct pollfd){.fd = fabric.listener, .events = POLLIN};
        uint64_t nap = min_size(20 * MICROSECOND + (now - last_work) / 8, 2 * MILLISECOND);

        pthread_mutex_unlock(&model.lock);
        int ready = ppoll(watched, count + 1, &(struct timespec){.tv_nsec = (long)nap}, NULL);
        pthread_mutex_lock(&model.lock);
        if (ready > 0) {
            serve_sockets(watched, count);
            last_work = clock_now();
        }
    }
    pthread_mutex_unlock(&model.lock);
    return unused;
}

void fabric_start(void)
{
    switches_read();
    list_init(&model.queues);
    list_init(&model.completions);
    fabric.stopping = false;
    fabric.listener = new_socket();
    for (uint64_t attempt = clock_now();; attempt++) {
        struct sockaddr_un name;
        model.node = 1 + hash_mix(attempt) % (NODES - 1);
        socklen_t length = node_name(model.node, &name);
        if (bind(fabric.listener, (struct sockaddr *)&name, length) == 0)
            break;
        REQUIRE(errno == EADDRINUSE, "cannot bind: %s", strerror(errno));
    }
    REQUIRE(listen(fabric.listener, CONNECTION_LIMIT) == 0, "cannot listen");

    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    REQUIRE(pthread_create(&fabric.thread, NULL, run_adapter, NULL) == 0, "cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void fabric_abandon(void)
{
    while (fabric.count)
        connection_remove(0);
    close(fabric.listener);
    map_free(&model.numbers);
}

void fabric_stop(void)
{
    pthread_mutex_lock(&model.lock);
    fabric.stopping = true;
    pthread_mutex_unlock(&model.lock);
    pthread_join(fabric.thread, NULL);
    for (size_t i = 0; i < fabric.count; i++)
        flush(fabric.connections[i]);
    fabric_abandon();
}
