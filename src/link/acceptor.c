#include "link/acceptor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define PAUSE (50 * MILLISECOND)

/* Not a copy of the socket, which would keep the port open after loop_disown(). */
static int take_spare(const struct acceptor *acceptor)
{
    return fcntl(acceptor->transport->host->loop->epoll_fd, F_DUPFD_CLOEXEC, 0);
}

static void resume(struct timer *timer)
{
    struct acceptor *acceptor = container_of(timer, struct acceptor, pause);
    struct loop *loop = acceptor->transport->host->loop;
    if (acceptor->spare_fd < 0)
        acceptor->spare_fd = take_spare(acceptor);
    if (loop_watch(loop, &acceptor->watch, EPOLLIN) != 0)
        loop_start_timer(loop, timer, PAUSE);
}

/* A client left in the backlog would wait for ever and keep us spinning. Giving up the spare
 * descriptor makes room to turn it away. */
static bool turn_away(struct acceptor *acceptor)
{
    if (acceptor->spare_fd < 0)
        return false;
    close(acceptor->spare_fd);
    int fd = accept4(acceptor->watch.fd, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        close(fd);
    acceptor->spare_fd = take_spare(acceptor);
    return fd >= 0;
}

static void acceptor_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    struct acceptor *acceptor = container_of(watch, struct acceptor, watch);
    const struct transport_host *host = acceptor->transport->host;
    int fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        acceptor->accepted(acceptor->transport, fd, acceptor->port.owner ? &acceptor->port : NULL);
        return;
    }
    if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)
        return;

    struct cause cause;
    weft_status status = cause_errno(&cause, errno, "cannot accept a connection");
    log_line(host->log, LOG_LEVEL_ERROR, "%s", cause.text);
    if (status == WEFT_ERR_LIMIT && turn_away(acceptor)) {
        acceptor->transport->dropped++;
        return;
    }
    loop_watch(host->loop, watch, 0);
    loop_start_timer(host->loop, &acceptor->pause, PAUSE);
}

struct acceptor *acceptor_open(struct transport *transport, const struct net_address *address,
                               acceptor_callback *accepted, struct cause *cause)
{
    struct acceptor *acceptor = malloc(sizeof *acceptor);
    if (!acceptor) {
        cause_no_memory(cause);
        return NULL;
    }
    *acceptor = (struct acceptor){.port.address = *address,
                                  .transport = transport,
                                  .accepted = accepted,
                                  .watch.ready = acceptor_ready,
                                  .pause.fire = resume,
                                  .spare_fd = -1};
    acceptor->watch.fd = net_bind(&acceptor->port.address, SOCK_STREAM, cause);
    if (acceptor->watch.fd >= 0) {
        int error = listen(acceptor->watch.fd, SOMAXCONN) != 0 ? errno : 0;
        if (!error && (acceptor->spare_fd = take_spare(acceptor)) < 0)
            error = errno;
        if (!error)
            error = loop_watch(transport->host->loop, &acceptor->watch, EPOLLIN);
        if (!error)
            return acceptor;
        cause_errno(cause, error, "cannot listen");
    }
    acceptor_close(acceptor);
    return NULL;
}

void acceptor_close(struct acceptor *acceptor)
{
    if (!acceptor)
        return;
    const struct net_address *address = &acceptor->port.address;
    if (acceptor->watch.fd >= 0) {
        if (address->any.sa_family == AF_UNIX && address->local.sun_path[0])
            unlink(address->local.sun_path);
        shutdown(acceptor->watch.fd, SHUT_RDWR); /* for a forked child's copy too */
    }
    if (acceptor->spare_fd >= 0)
        close(acceptor->spare_fd);
    loop_stop_timer(acceptor->transport->host->loop, &acceptor->pause);
    loop_close_watch(acceptor->transport->host->loop, &acceptor->watch);
    free(acceptor);
}

weft_status acceptor_listen(struct transport *transport, const struct net_address *address,
                            acceptor_callback *accepted, struct link_port **port,
                            struct cause *cause)
{
    struct acceptor *acceptor = acceptor_open(transport, address, accepted, cause);
    if (!acceptor)
        return cause->status;
    loop_count_listeners(transport->host->loop, 1);
    *port = &acceptor->port;
    return WEFT_OK;
}

void acceptor_unlisten(struct transport *transport, struct link_port *port)
{
    loop_count_listeners(transport->host->loop, -1);
    acceptor_close(container_of(port, struct acceptor, port));
}
