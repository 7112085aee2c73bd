/* Event queues. The provider's control operations are synchronous and it has no connections to
 * announce, so a queue holds only what the program writes to it. */
#include "provider.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct event {
    STAILQ_ENTRY(event) link;
    uint32_t kind;
    size_t length;
    char bytes[];
};

struct events {
    struct fid_eq handle;
    struct fabric *fabric;
    pthread_mutex_t lock;
    STAILQ_HEAD(, event) list;
    int fd; /* readable while the list is not empty */
};

static void drop_first(struct events *events)
{
    struct event *event = STAILQ_FIRST(&events->list);
    STAILQ_REMOVE_HEAD(&events->list, link);
    free(event);
    eventfd_t count;
    if (STAILQ_EMPTY(&events->list))
        eventfd_read(events->fd, &count);
}

static ssize_t events_read(struct fid_eq *handle, uint32_t *kind, void *buffer, size_t length,
                           uint64_t flags)
{
    struct events *events = (struct events *)handle;
    if (flags & ~FI_PEEK)
        return -FI_EBADFLAGS;
    pthread_mutex_lock(&events->lock);
    struct event *event = STAILQ_FIRST(&events->list);
    ssize_t result = event ? -FI_ETOOSMALL : -FI_EAGAIN;
    if (event && event->length <= length) {
        *kind = event->kind;
        memcpy(buffer, event->bytes, event->length);
        result = (ssize_t)event->length;
        if (!(flags & FI_PEEK))
            drop_first(events);
    }
    pthread_mutex_unlock(&events->lock);
    return result;
}

static ssize_t events_wait(struct fid_eq *handle, uint32_t *kind, void *buffer, size_t length,
                           int timeout, uint64_t flags)
{
    int64_t deadline = deadline_after(timeout);
    ssize_t result;
    sigset_t mask;
    signals_defer(&mask);
    do
        result = events_read(handle, kind, buffer, length, flags);
    while (result == -FI_EAGAIN && (timeout = deadline_remaining(deadline)) != 0 &&
           signals_poll(((struct events *)handle)->fd, timeout, &mask));
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return result;
}

static ssize_t events_read_error(struct fid_eq *handle UNUSED,
                                 struct fi_eq_err_entry *failure UNUSED, uint64_t flags UNUSED)
{
    return -FI_EAGAIN;
}

static ssize_t events_write(struct fid_eq *handle, uint32_t kind, const void *buffer, size_t length,
                            uint64_t flags)
{
    struct events *events = (struct events *)handle;
    if (flags)
        return -FI_EBADFLAGS;
    if (!buffer || length > INT32_MAX)
        return -FI_EINVAL;
    struct event *event = malloc(sizeof *event + length);
    if (!event)
        return -FI_ENOMEM;
    event->kind = kind;
    event->length = length;
    memcpy(event->bytes, buffer, length);

    pthread_mutex_lock(&events->lock);
    STAILQ_INSERT_TAIL(&events->list, event, link);
    eventfd_write(events->fd, 1);
    pthread_mutex_unlock(&events->lock);
    return (ssize_t)length;
}

int events_try_wait(struct fid *handle)
{
    struct events *events = (struct events *)handle;
    pthread_mutex_lock(&events->lock);
    bool empty = STAILQ_EMPTY(&events->list);
    pthread_mutex_unlock(&events->lock);
    return empty ? 0 : -FI_EAGAIN;
}

static const char *events_describe_error(struct fid_eq *handle UNUSED, int status,
                                         const void *detail, char *buffer, size_t size)
{
    return error_describe(status, detail, buffer, size);
}

static int events_control(struct fid *handle, int command, void *argument)
{
    if (command == FI_GETWAITOBJ)
        *(enum fi_wait_obj *)argument = FI_WAIT_FD;
    else if (command == FI_GETWAIT)
        *(int *)argument = ((struct events *)handle)->fd;
    else
        return -FI_ENOSYS;
    return 0;
}

static int events_close(struct fid *handle)
{
    struct events *events = (struct events *)handle;
    while (!STAILQ_EMPTY(&events->list))
        drop_first(events);
    close(events->fd);
    pthread_mutex_destroy(&events->lock);
    events->fabric->users--;
    free(events);
    return 0;
}

int events_open(struct fid_fabric *fabric, struct fi_eq_attr *attributes, struct fid_eq **result,
                void *context)
{
    static struct fi_ops object = OBJECT_OPERATIONS(events_close, UNSUPPORTED, events_control);
    static struct fi_ops_eq operations = {
        .size = sizeof operations,
        .read = events_read,
        .readerr = events_read_error,
        .write = events_write,
        .sread = events_wait,
        .strerror = events_describe_error,
    };
    if (!attributes)
        return -FI_EINVAL;
    if (!waiter_offers(attributes->wait_obj))
        return -FI_ENOSYS;
    if (attributes->flags & ~(FI_WRITE | FI_AFFINITY))
        return -FI_EBADFLAGS;
    struct events *events = calloc(1, sizeof *events);
    if (!events)
        return -FI_ENOMEM;
    if ((events->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0) {
        int error = -errno;
        free(events);
        return error;
    }
    events->handle = (struct fid_eq){.fid = {FI_CLASS_EQ, context, &object}, .ops = &operations};
    pthread_mutex_init(&events->lock, NULL);
    STAILQ_INIT(&events->list);
    events->fabric = (struct fabric *)fabric;
    events->fabric->users++;
    *result = &events->handle;
    return 0;
}
