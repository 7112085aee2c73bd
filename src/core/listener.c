#include "core/listener.h"

#include "core/transports.h"
#include "core/wait.h"
#include "core/where.h"

#include <sodium.h>
#include <stdlib.h>

enum { QUEUE_LIMIT = 4096 }; /* further clients are told to try again */

weft_listener *listener_find(weft_worker *worker, uint64_t token)
{
    for (struct list *at = worker->listeners.next; at != &worker->listeners; at = at->next) {
        weft_listener *listener = container_of(at, weft_listener, node);
        if (listener->token == token)
            return listener;
    }
    return NULL;
}

void listener_offer(weft_request *request)
{
    weft_listener *listener = listener_find(request->worker, request->greeting.listener);
    if (!listener || listener->queued == QUEUE_LIMIT) {
        admit_refuse(request, listener ? VERDICT_BUSY : VERDICT_NOBODY, (struct private_data){0});
    } else if (listener->on_request) {
        list_append(&request->worker->requests, &request->node);
        listener->on_request(listener->context, request);
    } else {
        list_append(&listener->queue, &request->node);
        request->queued_on = listener;
        listener->queued++;
    }
}

void listener_unqueue(weft_request *request)
{
    if (!request->queued_on)
        return;
    request->queued_on->queued--;
    request->queued_on = NULL;
    list_remove(&request->node);
}

weft_status private_data_check(const void *data, size_t length)
{
    if (!data && length)
        return api_null("the private data");
    if (length > WEFT_PRIVATE_DATA_MAX)
        return api_error(WEFT_ERR_INVALID,
                         "%zu bytes of private data are past WEFT_PRIVATE_DATA_MAX (%d)", length,
                         WEFT_PRIVATE_DATA_MAX);
    return WEFT_OK;
}

static weft_status open_port(weft_listener *listener, const char *text, struct where *where,
                             struct cause *cause)
{
    if (where_parse(text, true, where, cause) != WEFT_OK)
        return cause->status;
    struct transport *transport = transports_get(listener->worker, where->rank, cause);
    if (!transport)
        return cause->status;

    /* A name may resolve to addresses that this host does not have. */
    weft_status status = WEFT_ERR_UNREACHABLE;
    for (unsigned i = 0; i < where->count && status == WEFT_ERR_UNREACHABLE; i++)
        status = transport->driver->listen(transport, &where->addresses[i], &listener->port, cause);
    if (status != WEFT_OK)
        return status;
    listener->transport = transport;
    listener->port->owner = listener;
    where_format(where->rank, &listener->port->address, listener->address,
                 sizeof listener->address);
    return WEFT_OK;
}

weft_status weft_listen(weft_worker *worker, const char *where, const weft_listen_options *options,
                        weft_listener **listener)
{
    if (!listener)
        return api_null("the place for the listener");
    *listener = NULL;
    if (!worker || !where)
        return api_null(worker ? "the listening address" : "the worker");
    weft_listener *opened = calloc(1, sizeof *opened);
    if (!opened)
        return cause_no_memory(last_error());
    opened->worker = worker;
    opened->on_request = options ? options->on_request : NULL;
    opened->context = options ? options->context : NULL;
    list_init(&opened->queue);
    randombytes_buf(&opened->token, sizeof opened->token);
    opened->token |= 1;

    worker_enter(worker);
    struct where parsed;
    struct cause cause;
    weft_status status = worker_check_open(worker);
    if (status == WEFT_OK && (status = open_port(opened, where, &parsed, &cause)) != WEFT_OK)
        cause_set(last_error(), status, "%s: %s", parsed.text, cause.text);
    if (status == WEFT_OK) {
        list_append(&worker->listeners, &opened->node);
        *listener = opened;
    } else {
        free(opened);
    }
    worker_leave(worker);
    return status;
}

const char *weft_listener_address(const weft_listener *listener)
{
    return listener ? listener->address : "";
}

void weft_listener_close(weft_listener *listener)
{
    if (!listener)
        return;
    weft_worker *worker = listener->worker;
    worker_enter(worker);
    for (struct list *node; (node = list_pop(&listener->queue));)
        admit_refuse(container_of(node, weft_request, node), VERDICT_NOBODY,
                     (struct private_data){0});
    list_remove(&listener->node);
    listener->transport->driver->unlisten(listener->transport, listener->port);
    listener->port = NULL;
    if (!listener->waiters)
        free(listener);
    worker_leave(worker);
}

void listeners_close_all(weft_worker *worker)
{
    for (struct list *node; (node = list_pop(&worker->listeners));)
        weft_listener_close(container_of(node, weft_listener, node));
}

static bool has_answer(void *context)
{
    const weft_listener *listener = context;
    return listener->queued || !listener->port;
}

/* The caller has entered the worker. */
static weft_status next_request(weft_listener *listener, int timeout_ms, weft_request **request)
{
    if (listener->on_request)
        return api_error(WEFT_ERR_INVALID, "this listener's requests go to its on_request");
    listener->waiters++;
    weft_status status = worker_block(listener->worker, has_answer, listener, timeout_ms);
    listener->waiters--;
    if (status == WEFT_ERR_TIMEOUT)
        return api_error(status, "%s: no client came in time", listener->address);
    if (!listener->port) {
        if (!listener->waiters)
            free(listener);
        return api_error(WEFT_ERR_CANCELED, "the listener was closed");
    }
    if (status == WEFT_OK && (status = worker_check_open(listener->worker)) == WEFT_OK) {
        *request = container_of(listener->queue.next, weft_request, node);
        listener_unqueue(*request);
        list_append(&listener->worker->requests, &(*request)->node);
    }
    return status;
}

weft_status weft_listener_next(weft_listener *listener, int timeout_ms, weft_request **request)
{
    if (!listener || !request)
        return api_null(listener ? "the place for the request" : "the listener");
    *request = NULL;
    weft_worker *worker = listener->worker;
    worker_enter(worker);
    weft_status status = next_request(listener, timeout_ms, request);
    worker_unblock(worker);
    return status;
}

/* A request whose client has gone leaves the queue, so the first one there can be accepted. */
weft_status weft_accept_wait(weft_listener *listener, int timeout_ms, weft_endpoint **endpoint)
{
    if (!listener || !endpoint)
        return api_null(listener ? "the place for the endpoint" : "the listener");
    *endpoint = NULL;
    weft_worker *worker = listener->worker;
    weft_request *request = NULL;
    worker_enter(worker);
    weft_status status = next_request(listener, timeout_ms, &request);
    if (status == WEFT_OK)
        status = weft_accept(request, NULL, 0, endpoint);
    worker_unblock(worker);
    return status;
}

const void *weft_request_data(const weft_request *request, size_t *length)
{
    if (length)
        *length = request ? request->data_length : 0;
    return request ? request->data : NULL;
}

const char *weft_request_peer(const weft_request *request)
{
    return request ? request->name : "";
}

/* Accepts if `endpoint` is given. */
static weft_status answer(weft_request *request, const void *data, size_t length,
                          weft_endpoint **endpoint)
{
    if (!request)
        return api_null("the request");
    if (private_data_check(data, length) != WEFT_OK)
        return WEFT_ERR_INVALID;
    weft_worker *worker = request->worker;
    worker_enter(worker);
    weft_status status = endpoint ? worker_check_open(worker) : WEFT_OK;
    if (endpoint && status == WEFT_OK)
        status = admit_accept(request, (struct private_data){data, length}, endpoint);
    else
        admit_refuse(request, VERDICT_REJECTED, (struct private_data){data, length});
    worker_leave(worker);
    return status;
}

weft_status weft_accept(weft_request *request, const void *data, size_t length,
                        weft_endpoint **endpoint)
{
    if (!endpoint)
        return api_null("the place for the endpoint");
    *endpoint = NULL;
    return answer(request, data, length, endpoint);
}

weft_status weft_reject(weft_request *request, const void *data, size_t length)
{
    return answer(request, data, length, NULL);
}
