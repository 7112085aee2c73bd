/* The model's network and its device thread.
 *
 * A NIC listens on an abstract Unix socket named after its cookie, address and instance id. All it
 * sends to another NIC goes over one connection that it made, in order; the switches disturb that
 * order at the receiver. A connection that cannot be made or that breaks means a dead peer. */
#include "model.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <unistd.h>

enum { DELAY_MAX = 200000 /* nanoseconds */, READ_BATCH = 64 };

struct connection {
    struct list node;
    int fd;
    bool outgoing;
    struct place peer;   /* outgoing only */
    struct list parcels; /* not yet written */
    bool blocked;
    struct packet header; /* incoming, until it is whole and becomes `partial` */
    size_t header_length;
    struct parcel *partial;
};

struct parcel *parcel_new(const struct packet *packet, const void *payload, size_t length)
{
    struct parcel *parcel = allocate(sizeof *parcel + length);
    parcel->packet = *packet;
    parcel->packet.payload_length = length;
    if (payload)
        memcpy(parcel->payload, payload, length);
    return parcel;
}

void parcels_free(struct list *parcels)
{
    for (struct list *node; (node = list_pop(parcels));)
        free(container_of(node, struct parcel, node));
}

static socklen_t name_socket(const struct model_nic *nic, struct place place,
                             struct sockaddr_un *name)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "weft-ugni-model/%x/%x/%x",
                          nic->cookie, place.address, place.instance);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static int new_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static bool watch(struct model_nic *nic, int change, int fd, uint32_t events, void *owner)
{
    struct epoll_event event = {.events = events, .data.ptr = owner};
    return epoll_ctl(nic->poller, change, fd, &event) == 0;
}

static struct connection *connection_new(struct model_nic *nic, int fd)
{
    struct connection *connection = allocate(sizeof *connection);
    connection->fd = fd;
    list_init(&connection->parcels);
    list_append(&nic->connections, &connection->node);
    if (!watch(nic, EPOLL_CTL_ADD, fd, EPOLLIN, connection))
        violation("cannot watch a socket: %s", strerror(errno));
    return connection;
}

static void connection_free(struct model_nic *nic, struct connection *connection)
{
    watch(nic, EPOLL_CTL_DEL, connection->fd, 0, NULL);
    close(connection->fd);
    parcels_free(&connection->parcels);
    list_remove(&connection->node);
    free(connection->partial);
    free(connection);
}

/* ---- Sending ---- */

static struct connection *connection_to(struct model_nic *nic, struct place peer)
{
    for (struct list *node = nic->connections.next; node != &nic->connections; node = node->next) {
        struct connection *connection = container_of(node, struct connection, node);
        if (connection->outgoing && same_place(connection->peer, peer))
            return connection;
    }

    struct sockaddr_un name;
    socklen_t length = name_socket(nic, peer, &name);
    int fd = new_socket();
    if (fd < 0)
        violation("cannot make a socket: %s", strerror(errno));
    if (connect(fd, (struct sockaddr *)&name, length) != 0) {
        close(fd);
        return NULL;
    }
    struct connection *connection = connection_new(nic, fd);
    connection->outgoing = true;
    connection->peer = peer;
    return connection;
}

/* An error is left to the thread, which sees the hang-up. */
static void write_parcels(struct model_nic *nic, struct connection *connection)
{
    for (struct list *node; (node = list_pop(&connection->parcels));) {
        struct parcel *parcel = container_of(node, struct parcel, node);
        size_t rest = sizeof parcel->packet + parcel->packet.payload_length - parcel->moved;
        const char *bytes = (char *)parcel + offsetof(struct parcel, packet) + parcel->moved;
        ssize_t written = send(connection->fd, bytes, rest, MSG_NOSIGNAL);
        if (written < (ssize_t)rest) {
            parcel->moved += written > 0 ? (size_t)written : 0;
            list_prepend(&connection->parcels, node);
            break;
        }
        free(parcel);
    }
    bool blocked = !list_empty(&connection->parcels);
    if (blocked != connection->blocked)
        watch(nic, EPOLL_CTL_MOD, connection->fd, EPOLLIN | (blocked ? EPOLLOUT : 0), connection);
    connection->blocked = blocked;
}

static void peer_is_dead(struct model_nic *nic, struct place peer)
{
    flights_fail(nic, peer);
    datagrams_fail(nic, peer);
}

void wire_send(struct model_nic *nic, struct place to, struct parcel *parcel)
{
    struct connection *connection = connection_to(nic, to);
    if (!connection) {
        free(parcel);
        peer_is_dead(nic, to);
        return;
    }
    parcel->packet.from = nic->place;
    list_append(&connection->parcels, &parcel->node);
    if (!connection->blocked)
        write_parcels(nic, connection);
}

void wire_reply(struct model_nic *nic, const struct packet *request, enum fault fault,
                const void *payload, size_t length)
{
    struct packet reply = {.kind = PACKET_REPLY, .serial = request->serial, .fault = fault};
    wire_send(nic, request->from, parcel_new(&reply, payload, length));
}

/* ---- Receiving ---- */

static void land(struct model_nic *nic, struct parcel *parcel)
{
    switch (parcel->packet.kind) {
    case PACKET_PUT:
    case PACKET_GET:
    case PACKET_ATOMIC:
        post_serve(nic, parcel);
        break;
    case PACKET_MESSAGE:
        message_land(nic, parcel);
        break;
    case PACKET_REPLY:
        flight_reply(nic, parcel);
        break;
    case PACKET_CREDIT:
        credit_land(nic, &parcel->packet);
        break;
    default:
        datagram_land(nic, parcel);
        return;
    }
    free(parcel);
}

static bool is_delayed(struct model_nic *nic, enum packet_kind kind)
{
    switch (kind) {
    case PACKET_PUT:
    case PACKET_GET:
    case PACKET_ATOMIC:
    case PACKET_REPLY:
        return nic_chance(nic, SWITCH_REORDER, 4);
    case PACKET_MESSAGE:
        return nic_chance(nic, SWITCH_EARLY_EVENTS, 4);
    case PACKET_CREDIT:
        return nic_chance(nic, SWITCH_LATE_CREDITS, 2);
    default:
        return false;
    }
}

static void arrive(struct model_nic *nic, struct parcel *parcel)
{
    if (!is_delayed(nic, parcel->packet.kind)) {
        land(nic, parcel);
        return;
    }
    if (parcel->packet.kind == PACKET_MESSAGE)
        message_announce(nic, &parcel->packet);
    parcel->due = model_now() + nic_random(nic, DELAY_MAX);
    list_append(&nic->delayed, &parcel->node);
}

/* Lands what is due, and returns the time of the next. */
static uint64_t land_delayed(struct model_nic *nic)
{
    uint64_t now = model_now(), next = UINT64_MAX;
    struct list waiting;
    list_init(&waiting);
    list_splice(&waiting, &nic->delayed);
    for (struct list *node; (node = list_pop(&waiting));) {
        struct parcel *parcel = container_of(node, struct parcel, node);
        if (parcel->due <= now) {
            land(nic, parcel);
        } else {
            next = parcel->due < next ? parcel->due : next;
            list_append(&nic->delayed, node);
        }
    }
    return next;
}

enum reading { READ_WHOLE, READ_LATER, READ_ENDED };

static enum reading fill(int fd, void *buffer, size_t length, size_t *filled)
{
    while (*filled < length) {
        ssize_t count = recv(fd, (char *)buffer + *filled, length - *filled, 0);
        if (count <= 0)
            return count < 0 && errno == EAGAIN ? READ_LATER : READ_ENDED;
        *filled += (size_t)count;
    }
    return READ_WHOLE;
}

static enum reading read_parcel(struct model_nic *nic, struct connection *connection)
{
    struct packet *header = &connection->header;
    enum reading result = fill(connection->fd, header, sizeof *header, &connection->header_length);
    if (result != READ_WHOLE)
        return result;
    if (!connection->partial)
        connection->partial = parcel_new(header, NULL, header->payload_length);

    struct parcel *parcel = connection->partial;
    result = fill(connection->fd, parcel->payload, header->payload_length, &parcel->moved);
    if (result == READ_WHOLE) {
        connection->partial = NULL;
        connection->header_length = 0;
        arrive(nic, parcel);
    }
    return result;
}

static void accept_connections(struct model_nic *nic)
{
    for (int fd; (fd = accept4(nic->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;)
        connection_new(nic, fd);
    if (errno != EAGAIN)
        violation("cannot accept a socket: %s", strerror(errno));
}

/* What the peer sent before it died still counts. */
static void hang_up(struct model_nic *nic, struct connection *connection)
{
    accept_connections(nic);
    for (struct list *node = nic->connections.next; node != &nic->connections; node = node->next) {
        struct connection *other = container_of(node, struct connection, node);
        while (!other->outgoing && read_parcel(nic, other) == READ_WHOLE)
            continue;
    }
    peer_is_dead(nic, connection->peer);
    connection_free(nic, connection);
}

static void serve(struct model_nic *nic, const struct epoll_event *event)
{
    struct connection *connection = event->data.ptr;
    if (event->data.ptr == &nic->alarm) {
        wire_wake_at(nic, 0);
    } else if (event->data.ptr == &nic->listener) {
        accept_connections(nic);
    } else if (!connection->outgoing) {
        enum reading result = READ_WHOLE;
        for (int i = 0; i < READ_BATCH && result == READ_WHOLE; i++)
            result = read_parcel(nic, connection);
        if (result == READ_ENDED)
            connection_free(nic, connection);
    } else if (event->events == EPOLLOUT) {
        write_parcels(nic, connection);
    } else {
        hang_up(nic, connection);
    }
}

/* ---- The thread ---- */

/* Time 0 is never. */
void wire_wake_at(struct model_nic *nic, uint64_t time)
{
    struct itimerspec when = {.it_value = {(time_t)(time / 1000000000), (long)(time % 1000000000)}};
    timerfd_settime(nic->alarm, TFD_TIMER_ABSTIME, &when, NULL);
}

static void *run_device(void *argument)
{
    struct model_nic *nic = argument;
    pthread_mutex_lock(&nic->lock);
    nic->running = true;
    pthread_cond_signal(&nic->datagram_ended);
    while (nic->running) {
        uint64_t landing = land_delayed(nic), pairing = datagrams_pair(nic);
        uint64_t next = landing < pairing ? landing : pairing;
        if (next != UINT64_MAX)
            wire_wake_at(nic, next);

        struct epoll_event events[16];
        pthread_mutex_unlock(&nic->lock);
        int count = epoll_wait(nic->poller, events, 16, -1);
        pthread_mutex_lock(&nic->lock);
        for (int i = 0; i < count; i++)
            serve(nic, &events[i]);
    }
    pthread_mutex_unlock(&nic->lock);
    return NULL;
}

static bool open_descriptors(struct model_nic *nic)
{
    struct sockaddr_un name;
    socklen_t length = name_socket(nic, nic->place, &name);
    nic->listener = new_socket();
    nic->poller = epoll_create1(EPOLL_CLOEXEC);
    nic->alarm = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (nic->listener < 0 || nic->poller < 0 || nic->alarm < 0)
        return false;
    if (bind(nic->listener, (struct sockaddr *)&name, length) != 0) {
        if (errno == EADDRINUSE)
            violation("duplicate instance id %#x", nic->place.instance);
        return false;
    }
    return listen(nic->listener, SOMAXCONN) == 0 &&
           watch(nic, EPOLL_CTL_ADD, nic->listener, EPOLLIN, &nic->listener) &&
           watch(nic, EPOLL_CTL_ADD, nic->alarm, EPOLLIN, &nic->alarm);
}

/* Returns once the thread runs, so that a fork never finds it half made. */
static bool start_thread(struct model_nic *nic)
{
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    bool started = pthread_create(&nic->thread, NULL, run_device, nic) == 0;
    pthread_sigmask(SIG_SETMASK, &saved, NULL);

    pthread_mutex_lock(&nic->lock);
    while (started && !nic->running)
        pthread_cond_wait(&nic->datagram_ended, &nic->lock);
    pthread_mutex_unlock(&nic->lock);
    return started;
}

gni_return_t wire_start(struct model_nic *nic)
{
    if (open_descriptors(nic) && start_thread(nic))
        return GNI_RC_SUCCESS;
    wire_close_descriptors(nic);
    return GNI_RC_ERROR_RESOURCE;
}

void wire_close_descriptors(struct model_nic *nic)
{
    const int own[] = {nic->listener, nic->poller, nic->alarm};
    for (size_t i = 0; i < sizeof own / sizeof *own; i++)
        if (own[i] >= 0)
            close(own[i]);
    for (struct list *node = nic->connections.next; node != &nic->connections; node = node->next)
        close(container_of(node, struct connection, node)->fd);
}

void wire_stop(struct model_nic *nic)
{
    nic_enter(nic);
    nic->running = false;
    wire_wake_at(nic, 1);
    nic_leave(nic, GNI_RC_SUCCESS);
    pthread_join(nic->thread, NULL);

    for (struct list *node; (node = list_pop(&nic->connections));)
        connection_free(nic, container_of(node, struct connection, node));
    parcels_free(&nic->delayed);
    wire_close_descriptors(nic);
}
