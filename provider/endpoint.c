/* The life of an endpoint: open, bind, enable, options, cancel and close. */
#include "request.h"

#include <inttypes.h>
#include <limits.h>
#include <rdma/fi_collective.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_MIN_MULTI_RECEIVE = 16384 };

static const uint64_t outlet_flags[OUTLETS] = {[OUTLET_SEND] = FI_SEND,
                                               [OUTLET_RECEIVE] = FI_RECV,
                                               [OUTLET_READ] = FI_READ,
                                               [OUTLET_WRITE] = FI_WRITE};

static int bind_queue(struct endpoint *endpoint, struct queue *queue, uint64_t flags)
{
    if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) ||
        !(flags & (FI_TRANSMIT | FI_RECV)))
        return -FI_EBADFLAGS;
    if (flags & FI_TRANSMIT)
        flags |= FI_READ | FI_WRITE;
    for (int kind = 0; kind < OUTLETS; kind++)
        if ((flags & outlet_flags[kind]) && endpoint->outlets[kind].queue)
            return -FI_EINVAL;
    int error = waiter_attach(&queue->waiter, endpoint);
    for (int kind = 0; kind < OUTLETS && !error; kind++) {
        if (flags & outlet_flags[kind]) {
            endpoint->outlets[kind].queue = queue;
            endpoint->outlets[kind].always = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
        }
    }
    return error;
}

static int bind_counter(struct endpoint *endpoint, struct counter *counter, uint64_t flags)
{
    /* We cannot count the accesses of peers, except on an endpoint that serves none. */
    flags &= ~((FI_REMOTE_READ | FI_REMOTE_WRITE) & ~endpoint->caps);
    if (flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE))
        return -FI_EBADFLAGS;
    for (int kind = 0; kind < OUTLETS; kind++)
        if ((flags & outlet_flags[kind]) && endpoint->outlets[kind].counter)
            return -FI_EINVAL;
    int error = flags ? waiter_attach(&counter->waiter, endpoint) : 0;
    for (int kind = 0; kind < OUTLETS && !error; kind++)
        if (flags & outlet_flags[kind])
            endpoint->outlets[kind].counter = counter;
    return error;
}

static int bind_vector(struct endpoint *endpoint, struct vector *vector, uint64_t flags)
{
    if (flags)
        return -FI_EBADFLAGS;
    if (endpoint->vector)
        return -FI_EINVAL;
    endpoint->vector = vector;
    vector->users++;
    return 0;
}

static int bind_object(struct endpoint *endpoint, struct fid *other, uint64_t flags)
{
    struct queue *queue = (struct queue *)other;
    struct counter *counter = (struct counter *)other;
    struct vector *vector = (struct vector *)other;
    if (endpoint->state != ENDPOINT_NEW)
        return -FI_EOPBADSTATE;
    switch (other->fclass) {
    case FI_CLASS_CQ:
        return queue->waiter.domain == endpoint->domain ? bind_queue(endpoint, queue, flags)
                                                        : -FI_EDOMAIN;
    case FI_CLASS_CNTR:
        return counter->waiter.domain == endpoint->domain ? bind_counter(endpoint, counter, flags)
                                                          : -FI_EDOMAIN;
    case FI_CLASS_AV:
        return vector->domain == endpoint->domain ? bind_vector(endpoint, vector, flags)
                                                  : -FI_EDOMAIN;
    case FI_CLASS_EQ:
        return 0;
    default:
        return -FI_EINVAL;
    }
}

static int endpoint_bind(struct fid *handle, struct fid *other, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)handle;
    domain_enter(endpoint->domain);
    int error = bind_object(endpoint, other, flags);
    domain_leave(endpoint->domain);
    return error;
}

static bool can_make_progress(const struct endpoint *endpoint)
{
    for (int kind = 0; kind < OUTLETS; kind++)
        if (endpoint->outlets[kind].queue || endpoint->outlets[kind].counter)
            return true;
    return false;
}

static int enable(struct endpoint *endpoint)
{
    if (endpoint->state == ENDPOINT_ENABLED)
        return 0;
    if (!endpoint->vector)
        return -FI_ENOAV;
    if (!can_make_progress(endpoint))
        return -FI_ENOCQ;
    endpoint->state = ENDPOINT_ENABLED;
    LIST_INSERT_HEAD(&endpoint->domain->endpoints, endpoint, link);

    int error = memories_expose(endpoint);
    for (fi_addr_t address = 0; address < endpoint->vector->count && !error; address++)
        if (vector_holds(endpoint->vector, address))
            error = peer_inserted(endpoint, address);
    return error;
}

static int default_flags(struct endpoint *endpoint, uint64_t *flags, bool set)
{
    uint64_t side = *flags & (FI_TRANSMIT | FI_RECV);
    if (side != FI_TRANSMIT && side != FI_RECV)
        return -FI_EINVAL;
    uint64_t *defaults = side == FI_RECV ? &endpoint->receive_flags : &endpoint->transmit_flags;
    if (!set)
        *flags = *defaults;
    else if (*flags & ~side & ~(side == FI_RECV ? RECEIVE_DEFAULTS : TRANSMIT_DEFAULTS))
        return -FI_EBADFLAGS;
    else
        *defaults = *flags & ~side;
    return 0;
}

static int endpoint_control(struct fid *handle, int command, void *argument)
{
    struct endpoint *endpoint = (struct endpoint *)handle;
    int result = -FI_ENOSYS;
    domain_enter(endpoint->domain);
    if (command == FI_ENABLE)
        result = enable(endpoint);
    else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
        result = default_flags(endpoint, argument, command == FI_SETOPSFLAG);
    domain_leave(endpoint->domain);
    return result;
}

static int check_option(int level, int name, size_t size)
{
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    return size < sizeof(size_t) ? -FI_ETOOSMALL : 0;
}

static int endpoint_get_option(fid_t handle, int level, int name, void *value, size_t *size)
{
    int error = check_option(level, name, *size);
    if (error != -FI_ENOPROTOOPT)
        *size = sizeof(size_t);
    if (!error)
        *(size_t *)value = ((struct endpoint *)handle)->min_multi_receive;
    return error;
}

static int endpoint_set_option(fid_t handle, int level, int name, const void *value, size_t size)
{
    int error = check_option(level, name, size);
    if (!error)
        ((struct endpoint *)handle)->min_multi_receive = *(const size_t *)value;
    return error;
}

static int endpoint_get_name(fid_t handle, void *buffer, size_t *length)
{
    struct endpoint *endpoint = (struct endpoint *)handle;
    union name name;
    domain_enter(endpoint->domain);
    weft_status status = weft_worker_address(endpoint->worker, &name.address);
    domain_leave(endpoint->domain);
    if (status != WEFT_OK)
        return error_logged(status);
    return name_export(&name, buffer, length) ? 0 : -FI_ETOOSMALL;
}

/* A receive that has matched must complete, or its message would be lost. */
static bool cancel_request(struct request *request)
{
    return !request->op.received.sender && weft_cancel(request->endpoint->worker, &request->op);
}

/* An operation that has already ended is no error: its completion tells. */
static ssize_t endpoint_cancel(fid_t handle, void *context)
{
    struct endpoint *endpoint = (struct endpoint *)handle;
    domain_enter(endpoint->domain);
    struct request *request = context ? TAILQ_FIRST(&endpoint->open) : NULL;
    while (request && !(request->entry.op_context == context && cancel_request(request)))
        request = TAILQ_NEXT(request, link);
    if (request)
        weft_progress(endpoint->worker);
    domain_leave(endpoint->domain);
    return 0;
}

struct traffic_report {
    weft_worker *worker;
    const char *previous;
};

static void report_transport(void *context, const weft_device_info *device)
{
    struct traffic_report *report = context;
    weft_counters counters;
    if (strcmp(device->transport, report->previous) == 0 ||
        weft_worker_counters(report->worker, device->transport, &counters) != WEFT_OK)
        return;
    report->previous = device->transport;
    if (counters.messages_sent || counters.messages_received || counters.accesses)
        fprintf(stderr,
                "weft counters: pid=%d transport=%s sent=%" PRIu64 " received=%" PRIu64
                " accesses=%" PRIu64 " bytes_sent=%" PRIu64 " bytes_received=%" PRIu64 "\n",
                getpid(), device->transport, counters.messages_sent, counters.messages_received,
                counters.accesses, counters.bytes_sent, counters.bytes_received);
}

static void report_traffic(weft_worker *worker)
{
    int wanted = false;
    fi_param_get_bool(&provider, "counters", &wanted);
    if (wanted)
        weft_worker_devices(worker, report_transport, &(struct traffic_report){worker, ""});
}

/* From here on operations end without a trace, as libfabric demands of a closed endpoint. */
static void unbind_outlets(struct endpoint *endpoint)
{
    for (int kind = 0; kind < OUTLETS; kind++) {
        struct outlet *outlet = &endpoint->outlets[kind];
        if (outlet->queue)
            waiter_detach(&outlet->queue->waiter, endpoint);
        if (outlet->counter)
            waiter_detach(&outlet->counter->waiter, endpoint);
        *outlet = (struct outlet){0};
    }
}

/* What is left to drain is what the program takes as sent, or would never have heard of. */
static void abandon_requests(struct endpoint *endpoint)
{
    struct request *request;
    for (request = TAILQ_FIRST(&endpoint->open); request; request = TAILQ_NEXT(request, link))
        if (request->reported || (request->entry.flags & FI_RECV))
            weft_cancel(endpoint->worker, &request->op);
    while ((request = TAILQ_FIRST(&endpoint->claimed))) {
        TAILQ_REMOVE(&endpoint->claimed, request, link);
        weft_message_release(request->claim);
        request_free(endpoint->domain, request);
    }
}

static int endpoint_close(struct fid *handle)
{
    struct endpoint *endpoint = (struct endpoint *)handle;
    struct domain *domain = endpoint->domain;
    domain_enter(domain);
    if (endpoint->state == ENDPOINT_ENABLED)
        LIST_REMOVE(endpoint, link);
    unbind_outlets(endpoint);
    abandon_requests(endpoint);
    memories_withdraw(endpoint);
    if (endpoint->listener)
        weft_listener_close(endpoint->listener);
    weft_status status = weft_worker_drain(endpoint->worker);
    if (status != WEFT_OK)
        error_logged(status);
    report_traffic(endpoint->worker);
    weft_worker_close(endpoint->worker);
    domain_leave(domain);

    if (endpoint->vector)
        endpoint->vector->users--;
    free(endpoint->peers);
    free(endpoint->clients);
    free(endpoint);
    domain->users--;
    return 0;
}

static struct fi_ops object = OBJECT_OPERATIONS(endpoint_close, endpoint_bind, endpoint_control);

static struct fi_ops_ep operations = {
    .size = sizeof operations,
    .cancel = endpoint_cancel,
    .getopt = endpoint_get_option,
    .setopt = endpoint_set_option,
    .tx_ctx = UNSUPPORTED,
    .rx_ctx = UNSUPPORTED,
    .rx_size_left = UNSUPPORTED,
    .tx_size_left = UNSUPPORTED,
};

static struct fi_ops_cm connection_operations = {
    .size = sizeof connection_operations,
    .setname = UNSUPPORTED,
    .getname = endpoint_get_name,
    .getpeer = UNSUPPORTED,
    .connect = UNSUPPORTED,
    .listen = UNSUPPORTED,
    .accept = UNSUPPORTED,
    .reject = UNSUPPORTED,
    .shutdown = UNSUPPORTED,
    .join = UNSUPPORTED,
};

static struct fi_ops_collective collective_operations = {
    .size = sizeof collective_operations,
    .barrier = UNSUPPORTED,
    .broadcast = UNSUPPORTED,
    .alltoall = UNSUPPORTED,
    .allreduce = UNSUPPORTED,
    .allgather = UNSUPPORTED,
    .reduce_scatter = UNSUPPORTED,
    .reduce = UNSUPPORTED,
    .scatter = UNSUPPORTED,
    .gather = UNSUPPORTED,
    .msg = UNSUPPORTED,
    .barrier2 = UNSUPPORTED,
};

static int open_worker(struct endpoint *endpoint, const union name *source)
{
    /* A worker's address is new at each start, so no endpoint can be given one. */
    if (source && !name_is_listener(source))
        return -FI_EADDRNOTAVAIL;
    weft_status status = weft_worker_open(NULL, &endpoint->worker);
    if (status != WEFT_OK)
        return error_logged(status);
    int error =
        source && name_is_reachable(source) ? peers_listen(endpoint, source->listener.where) : 0;
    if (error)
        weft_worker_close(endpoint->worker);
    return error;
}

int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **result,
                  void *context)
{
    if (!info || !info_acceptable(info))
        return -FI_EINVAL;
    struct endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return -FI_ENOMEM;
    int error = open_worker(endpoint, info->src_addr);
    if (error) {
        free(endpoint);
        return error;
    }
    endpoint->handle = (struct fid_ep){.fid = {FI_CLASS_EP, context, &object},
                                       .ops = &operations,
                                       .cm = &connection_operations,
                                       .msg = &untagged_operations,
                                       .rma = &access_operations,
                                       .tagged = &tagged_operations,
                                       .atomic = &atomic_operations,
                                       .collective = &collective_operations};
    endpoint->caps = info_complete_caps(info->caps);
    endpoint->transmit_flags = info->tx_attr ? info->tx_attr->op_flags : 0;
    endpoint->receive_flags = info->rx_attr ? info->rx_attr->op_flags : 0;
    endpoint->min_multi_receive = DEFAULT_MIN_MULTI_RECEIVE;
    TAILQ_INIT(&endpoint->open);
    TAILQ_INIT(&endpoint->claimed);
    endpoint->domain = (struct domain *)domain;
    endpoint->domain->users++;
    *result = &endpoint->handle;
    return 0;
}
