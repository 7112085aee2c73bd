/* Completion queues. */
#include "request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Entries that are waiting are handed out first, but a queue that never empties must not keep its
 * endpoints from progress. */
enum { READS_PER_PROGRESS = 16 };

static struct request *take_first(struct queue *queue)
{
    struct request *request = queue->first;
    if (!(queue->first = request->next))
        queue->last = &queue->first;
    return request;
}

static inline ssize_t take_entries(struct queue *queue, char *buffer, size_t count,
                                   fi_addr_t *sources)
{
    if (!queue->first || ++queue->reads_without_progress == READS_PER_PROGRESS || count == 0) {
        queue->reads_without_progress = 0;
        waiter_progress(&queue->waiter);
        if (!queue->first)
            return queue->overrun ? -FI_EOVERRUN : -FI_EAGAIN;
    }
    if (queue->first->op.status != WEFT_OK)
        return -FI_EAVAIL;

    size_t taken = 0;
    for (; taken < count && queue->first && queue->first->op.status == WEFT_OK; taken++) {
        struct request *request = take_first(queue);
        if (queue->entry_size == sizeof request->entry)
            memcpy(buffer, &request->entry, sizeof request->entry);
        else
            memcpy(buffer, &request->entry, queue->entry_size);
        buffer += queue->entry_size;
        if (sources)
            sources[taken] = request->entry.flags & (FI_RECV | FI_REMOTE_WRITE) ? request->address
                                                                                : FI_ADDR_NOTAVAIL;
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
    bool found = queue->first && queue->first->op.status != WEFT_OK;
    if (found) {
        struct request *request = take_first(queue);
        describe_failure(queue, request, failure);
        free(request->detail);
        request_free(queue->waiter.domain, request);
    }
    domain_leave(queue->waiter.domain);
    return found ? 1 : -FI_EAGAIN;
}

static bool queue_has_news(struct waiter *waiter)
{
    struct queue *queue = (struct queue *)((char *)waiter - offsetof(struct queue, waiter));
    return queue->first || queue->overrun || queue->interrupted;
}

/* A threshold is only a hint, which we do not take. */
static ssize_t queue_wait_from(struct fid_cq *handle, void *buffer, size_t count,
                               fi_addr_t *sources, const void *threshold UNUSED, int timeout)
{
    struct queue *queue = (struct queue *)handle;
    if (queue->waiter.epoll_fd < 0)
        return -FI_ENOSYS;
    int64_t deadline = deadline_after(timeout);
    ssize_t result;
    domain_enter(queue->waiter.domain);
    do
        result = take_entries(queue, buffer, count, sources);
    while (result == -FI_EAGAIN && !atomic_exchange(&queue->interrupted, false) &&
           waiter_sleep(&queue->waiter, deadline));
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
    queue->interrupted = true;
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
    domain_enter(domain);
    int error = waiter_close(&queue->waiter);
    while (!error && queue->first) {
        struct request *request = take_first(queue);
        if (request->op.status != WEFT_OK)
            free(request->detail);
        request_free(domain, request);
    }
    domain_leave(domain);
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
