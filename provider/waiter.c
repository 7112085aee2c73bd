/* Sleeping on a completion queue or a counter.
 *
 * The wait descriptor is an epoll set of the workers' descriptors and one eventfd. Any call on a
 * worker disarms it, and any thread may make the progress that a sleeper waits for. So while a
 * waiter is armed, whoever leaves the domain arms its workers again or wakes it. */
#include "provider.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

int64_t deadline_after(int timeout_ms)
{
    if (timeout_ms < 0)
        return -1;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    /* Part of this millisecond has gone, and a wait must not end early. */
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000 + timeout_ms + (timeout_ms > 0);
}

int deadline_remaining(int64_t deadline)
{
    if (deadline < 0)
        return -1;
    int64_t left = deadline - deadline_after(0);
    return left <= 0 ? 0 : left > INT32_MAX ? INT32_MAX : (int)left;
}

void signals_defer(sigset_t *mask)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGTRAP};
    sigset_t deferred;
    sigfillset(&deferred);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        sigdelset(&deferred, faults[i]);
    pthread_sigmask(SIG_BLOCK, &deferred, mask);
}

bool signals_poll(int fd, int timeout_ms, const sigset_t *mask)
{
    struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L};
    struct pollfd readable = {.fd = fd, .events = POLLIN};
    return ppoll(&readable, 1, timeout_ms < 0 ? NULL : &timeout, mask) >= 0 || errno != EINTR;
}

static int watch(struct waiter *waiter, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};
    return epoll_ctl(waiter->epoll_fd, EPOLL_CTL_ADD, fd, &event) == 0 ? 0 : -errno;
}

static void close_descriptors(struct waiter *waiter)
{
    if (waiter->epoll_fd >= 0)
        close(waiter->epoll_fd);
    if (waiter->wake_fd >= 0)
        close(waiter->wake_fd);
}

static int open_descriptors(struct waiter *waiter)
{
    if ((waiter->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (waiter->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return -errno;
    return watch(waiter, waiter->wake_fd);
}

bool waiter_offers(enum fi_wait_obj kind)
{
    return kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_FD ||
           kind == FI_WAIT_YIELD;
}

int waiter_open(struct waiter *waiter, struct domain *domain, enum fi_wait_obj kind,
                bool (*has_news)(struct waiter *waiter))
{
    if (!waiter_offers(kind))
        return -FI_ENOSYS;
    *waiter =
        (struct waiter){.domain = domain, .has_news = has_news, .epoll_fd = -1, .wake_fd = -1};
    int error = kind == FI_WAIT_NONE ? 0 : open_descriptors(waiter);
    if (error)
        close_descriptors(waiter);
    else
        domain->users++;
    return error;
}

static void disarm(struct waiter *waiter)
{
    if (waiter->armed)
        LIST_REMOVE(waiter, link);
    waiter->armed = false;
}

int waiter_close(struct waiter *waiter)
{
    if (waiter->endpoint_count > 0)
        return -FI_EBUSY;
    disarm(waiter);
    close_descriptors(waiter);
    free(waiter->endpoints);
    waiter->domain->users--;
    return 0;
}

int waiter_control(struct waiter *waiter, int command, void *argument)
{
    if (command == FI_GETWAITOBJ) {
        *(enum fi_wait_obj *)argument = waiter->epoll_fd < 0 ? FI_WAIT_NONE : FI_WAIT_FD;
        return 0;
    }
    if (command != FI_GETWAIT)
        return -FI_ENOSYS;
    if (waiter->epoll_fd < 0)
        return -FI_ENODATA;
    *(int *)argument = waiter->epoll_fd;
    return 0;
}

static size_t index_of(const struct waiter *waiter, const struct endpoint *endpoint)
{
    size_t index = 0;
    while (index < waiter->endpoint_count && waiter->endpoints[index] != endpoint)
        index++;
    return index;
}

int waiter_attach(struct waiter *waiter, struct endpoint *endpoint)
{
    size_t count = waiter->endpoint_count;
    if (index_of(waiter, endpoint) < count)
        return 0;
    struct endpoint **endpoints =
        reallocarray(waiter->endpoints, count + 1, sizeof(struct endpoint *));
    if (!endpoints)
        return -FI_ENOMEM;
    waiter->endpoints = endpoints;
    int error = waiter->epoll_fd < 0 ? 0 : watch(waiter, weft_worker_fd(endpoint->worker));
    if (!error)
        endpoints[waiter->endpoint_count++] = endpoint;
    return error;
}

void waiter_detach(struct waiter *waiter, struct endpoint *endpoint)
{
    size_t index = index_of(waiter, endpoint);
    if (index == waiter->endpoint_count)
        return;
    waiter->endpoints[index] = waiter->endpoints[--waiter->endpoint_count];
    if (waiter->epoll_fd >= 0)
        epoll_ctl(waiter->epoll_fd, EPOLL_CTL_DEL, weft_worker_fd(endpoint->worker), NULL);
}

static bool may_sleep(struct waiter *waiter)
{
    if (waiter->has_news(waiter))
        return false;
    for (size_t i = 0; i < waiter->endpoint_count; i++)
        if (weft_worker_arm(waiter->endpoints[i]->worker) != WEFT_OK)
            return false;
    return true;
}

void waiter_wake(struct waiter *waiter)
{
    eventfd_write(waiter->wake_fd, 1);
}

void waiters_review(struct domain *domain)
{
    for (struct waiter *waiter = LIST_FIRST(&domain->armed), *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, link);
        if (!may_sleep(waiter)) {
            disarm(waiter);
            waiter_wake(waiter);
        }
    }
}

int waiter_arm(struct waiter *waiter)
{
    eventfd_t wakes;
    if (waiter->sleepers == 0)
        eventfd_read(waiter->wake_fd, &wakes);
    else if (!waiter->armed)
        return -FI_EAGAIN; /* other threads have yet to see their wake-up */
    if (!may_sleep(waiter))
        return -FI_EAGAIN;
    if (!waiter->armed)
        LIST_INSERT_HEAD(&waiter->domain->armed, waiter, link);
    waiter->armed = true;
    return 0;
}

bool waiter_sleep(struct waiter *waiter, int64_t deadline, const sigset_t *mask)
{
    int timeout = deadline_remaining(deadline);
    if (timeout == 0)
        return false;

    bool was_armed = waiter->armed && waiter->sleepers == 0; /* by fi_trywait() */
    bool armed = waiter_arm(waiter) == 0;
    waiter->sleepers += armed;
    domain_leave(waiter->domain);
    bool undisturbed = true;
    if (armed || mask)
        undisturbed = signals_poll(armed ? waiter->epoll_fd : -1, armed ? timeout : 0, mask);
    if (!armed && waiter->domain->locking)
        sched_yield();
    domain_enter(waiter->domain);
    waiter->sleepers -= armed;
    if (waiter->sleepers == 0 && !was_armed)
        disarm(waiter);
    return undisturbed || !mask;
}
