/* Completion queues. */
#include "request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Entries that are waiting are handed out first, but a queue that never empties must not keep its
 * endpoints from progress. While it is far behind with the writes of peers it does, since nothing
 * else would slow them down. */
enum { READS_PER_PROGRESS = 16, NOTICES_FAR_BEHIND = 1024 };

enum { NOTICE_LIMIT = 128 };

/* Writes with data. The sender has no reason to wait for their entries, so these are kept small. */
struct notices {
    size_t read, count;
    struct notice {
        size_t length;
        uint64_t data;
        fi_addr_t source;
    } at[NOTICE_LIMIT];
};

/* In a queue, the status of a request that holds notices. */
#define NOTICES WEFT_PENDING

static struct request *take_first(struct queue *queue)
{
    struct request *request = queue->first;
    if (!(queue->first = request->next))
        queue->last = &queue->first;
    return request;
}

/* Returns those of the last request if they have room, or else of a new one. */
static struct notices *room_for_notice(struct queue *queue, struct endpoint *endpoint)
{
    if (queue->first) {
        struct request *last = (void *)((char *)queue->last - offsetof(struct request, next));
        if (last->op.status == NOTICES && last->notices->count < NOTICE_LIMIT)
            return last->notices;
    }
    struct notices *notices = malloc(sizeof *notices);
    struct request *request = notices ? request_new(endpoint, OUTLET_RECEIVE, 0, 0, 0, NULL) : NULL;
    if (!request) {
        free(notices);
        return NULL;
    }
    notices->read = notices->count = 0;
    request->notices = notices;
    request->op.status = NOTICES;
    queue_append(queue, request);
    return notices;
}

void queue_notify(struct endpoint *endpoint, const weft_envelope *put)
{
    struct queue *queue = endpoint->outlets[OUTLET_RECEIVE].queue;
    if (!queue)
        return;
    struct notices *notices = room_for_notice(queue, endpoint);
    if (!notices) {
        queue->overrun = true;
        return;
    }
    notices->at[notices->count++] =
        (struct notice){put->length, put->data, peer_source(endpoint, put)};
    queue->notices++;
}

static void drop_first(struct queue *queue)
{
    struct request *request = take_first(queue);
    if (request->op.status == NOTICES)
        free(request->notices);
    else if (request->op.status != WEFT_OK)
        free(request->detail);
    request->op.status = WEFT_OK; /* or Weft might take the op for one that is still open */
    request_free(queue->waiter.domain, request);
}

__attribute__((noinline)) static ssize_t take_notices(struct queue *queue, char *buffer,
                                                      size_t count, fi_addr_t *sources)
{
    size_t taken = 0;
    for (; taken < count && queue->first && queue->first->op.status == NOTICES; taken++) {
        struct notices *notices = queue->first->notices;
        const struct notice *notice = &notices->at[notices->read++];
        struct fi_cq_tagged_entry entry = {.flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA,
                                           .len = notice->length,
                                           .data = notice->data};
        memcpy(buffer + taken * queue->entry_size, &entry, queue->entry_size);
        if (sources)
            sources[taken] = notice->source;
        if (notices->read == notices->count)
            drop_first(queue);
    }
    queue->notices -= taken;
    return (ssize_t)taken;
}

static fi_addr_t source_of(const struct request *request)
{
    return request->entry.flags & FI_RECV ? request->address : FI_ADDR_NOTAVAIL;
}

static inline ssize_t take_entries(struct queue *queue, char *buffer, size_t count,
                                   fi_addr_t *sources)
{
    if (!queue->first || ++queue->reads_without_progress == READS_PER_PROGRESS || count == 0) {
        queue->reads_without_progress = 0;
        if (queue->notices < NOTICES_FAR_BEHIND || count == 0)
            waiter_progress(&queue->waiter);
        if (!queue->first)
            return queue->overrun ? -FI_EOVERRUN : -FI_EAGAIN;
    }
    if (queue->first->op.status != WEFT_OK)
        return queue->first->op.status == NOTICES ? take_notices(queue, buffer, count, sources)
                                                  : -FI_EAVAIL;

    size_t taken = 0;
    for (; taken < count && queue->first && queue->first->op.status == WEFT_OK; taken++) {
        struct request *request = take_first(queue);
        if (queue->entry_size == sizeof request->entry)
            memcpy(buffer, &request->entry, sizeof request->entry);
        else
            memcpy(buffer, &request->entry, queue->entry_size);
        buffer += queue->entry_size;
        if (sources)
            sources[taken] = source_of(request);
        request_free(queue->waiter.domain, request);
    }
    return (ssize_t)taken;
}

static inline ssize_t queue_read_from(struct fid_cq *handle, void *buffer, size_t count,
                                      fi_addr_t *sources)
{
    struct queue *queue = (struct queue *)handle;
    domain_enter(queue->waiter.domain);
    ssize_t result = take_entries(queue, buffer, count, sources);
    domain_leave(queue->waiter.domain);
    return result;
}

__attribute__((flatten)) static ssize_t queue_read(struct fid_cq *handle, void *buffer,
                                                   size_t count)
{
    return queue_read_from(handle, buffer, count, NULL);
}

static void describe_failure(struct queue *queue, const struct request *request,
                             struct fi_cq_err_entry *failure)
{
    memcpy(failure, &request->entry, sizeof request->entry);
    failure->olen = request->overflow;
    failure->err = error_number(request->op.status);
    failure->prov_errno = request->op.status;

    /* From libfabric 1.20 on, the source follows the fields that older headers know. */
    if (queue->waiter.domain->fabric->handle.api_version >= FI_VERSION(1, 20))
        *(fi_addr_t *)((char *)failure + offsetof(struct fi_cq_err_entry, err_data_size) +
                       sizeof failure->err_data_size) = source_of(request);

    /* Since libfabric 1.5 the program may bring its own buffer for the text. */
    if (queue->waiter.domain->fabric->handle.api_version < FI_VERSION(1, 5) ||
        failure->err_data_size == 0 || !failure->err_data) {
        failure->err_data = queue->error_text;
        failure->err_data_size = sizeof queue->error_text;
    }
    error_describe(request->op.status, request->detail, failure->err_data, failure->err_data_size);
    /* A program that passes the entry again unchanged must not shrink the next text. */
    failure->err_data_size =
        failure->err_data == queue->error_text ? 0 : strlen(failure->err_data) + 1;
}

static ssize_t queue_read_error(struct fid_cq *handle, struct fi_cq_err_entry *failure,
                                uint64_t flags UNUSED)
{
    struct queue *queue = (struct queue *)handle;
    domain_enter(queue->waiter.domain);
    bool found = queue->first && queue->first->op.status < 0;
    if (found) {
        describe_failure(queue, queue->first, failure);
        drop_first(queue);
    }
    domain_leave(queue->waiter.domain);
    return found ? 1 : -FI_EAGAIN;
}

static bool queue_has_news(struct waiter *waiter)
{
    struct queue *queue = (struct queue *)((char *)waiter - offsetof(struct queue, waiter));
    return queue->first || queue->overrun || queue->signals != queue->signals_seen;
}

/* Goes on after a read that found nothing, and leaves the domain. fi_cq_signal() ends the wait of
 * every thread that is here. */
static ssize_t await_entries(struct queue *queue, void *buffer, size_t count, fi_addr_t *sources,
                             int64_t deadline)
{
    unsigned seen = queue->signals_seen;
    ssize_t result = -FI_EAGAIN;
    sigset_t mask;
    signals_defer(&mask);
    while (result == -FI_EAGAIN && queue->signals == seen &&
           waiter_sleep(&queue->waiter, deadline, &mask))
        result = take_entries(queue, buffer, count, sources);
    if (result == -FI_EAGAIN)
        queue->signals_seen = queue->signals;
    domain_leave(queue->waiter.domain);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return result;
}

/* A threshold is only a hint, which we do not take. */
static ssize_t queue_wait_from(struct fid_cq *handle, void *buffer, size_t count,
                               fi_addr_t *sources, const void *threshold UNUSED, int timeout)
{
    struct queue *queue = (struct queue *)handle;
    if (queue->waiter.epoll_fd < 0)
        return -FI_ENOSYS;
    int64_t deadline = deadline_after(timeout);
    domain_enter(queue->waiter.domain);
    ssize_t result = take_entries(queue, buffer, count, sources);
    if (result == -FI_EAGAIN)
        return await_entries(queue, buffer, count, sources, deadline);
    domain_leave(queue->waiter.domain);
    return result;
}

static ssize_t queue_wait(struct fid_cq *handle, void *buffer, size_t count, const void *threshold,
                          int timeout)
{
    return queue_wait_from(handle, buffer, count, NULL, threshold, timeout);
}

/* Comes from another thread even under FI_THREAD_DOMAIN, so it touches nothing else. */
static int queue_signal(struct fid_cq *handle)
{
    struct queue *queue = (struct queue *)handle;
    if (queue->waiter.epoll_fd < 0)
        return -FI_ENOSYS;
    queue->signals++;
    waiter_wake(&queue->waiter);
    return 0;
}

static const char *queue_describe_error(struct fid_cq *handle UNUSED, int status,
                                        const void *detail, char *buffer, size_t size)
{
    return error_describe(status, detail, buffer, size);
}

static int queue_control(struct fid *handle, int command, void *argument)
{
    return waiter_control(&((struct queue *)handle)->waiter, command, argument);
}

static int queue_close(struct fid *handle)
{
    struct queue *queue = (struct queue *)handle;
    struct domain *domain = queue->waiter.domain;
    domain_enter_control(domain);
    int error = waiter_close(&queue->waiter);
    while (!error && queue->first)
        drop_first(queue);
    domain_leave_control(domain);
    if (!error)
        free(queue);
    return error;
}

int queue_open(struct fid_domain *domain, struct fi_cq_attr *attributes, struct fid_cq **result,
               void *context)
{
    static struct fi_ops object = OBJECT_OPERATIONS(queue_close, UNSUPPORTED, queue_control);
    static struct fi_ops_cq operations = {
        .size = sizeof operations,
        .read = queue_read,
        .readfrom = queue_read_from,
        .readerr = queue_read_error,
        .sread = queue_wait,
        .sreadfrom = queue_wait_from,
        .signal = queue_signal,
        .strerror = queue_describe_error,
    };
    static const size_t entry_sizes[] = {
        [FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
        [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
        [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
    };
    if (!attributes || attributes->format > FI_CQ_FORMAT_TAGGED)
        return -FI_EINVAL;
    if (attributes->flags & ~FI_AFFINITY)
        return -FI_EBADFLAGS;
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return -FI_ENOMEM;
    int error =
        waiter_open(&queue->waiter, (struct domain *)domain, attributes->wait_obj, queue_has_news);
    if (error) {
        free(queue);
        return error;
    }
    if (attributes->format == FI_CQ_FORMAT_UNSPEC)
        attributes->format = FI_CQ_FORMAT_CONTEXT;
    queue->handle = (struct fid_cq){.fid = {FI_CLASS_CQ, context, &object}, .ops = &operations};
    queue->last = &queue->first;
    queue->entry_size = entry_sizes[attributes->format];
    *result = &queue->handle;
    return 0;
}
