#include "core/endpoint.h"

#include "core/address.h"
#include "core/close.h"
#include "core/peer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

weft_endpoint *endpoint_new(weft_worker *worker, uint64_t worker_id)
{
    weft_endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return NULL;
    *endpoint = (weft_endpoint){.worker = worker, .worker_id = worker_id, .rank = TRANSPORT_COUNT};
    list_append(&worker->endpoints, &endpoint->node);
    return endpoint;
}

bool endpoint_register(weft_endpoint *endpoint)
{
    return map_put(&endpoint->worker->endpoints_by_id, endpoint->worker_id, endpoint);
}

void endpoint_register_if_first(weft_endpoint *endpoint)
{
    weft_worker *worker = endpoint->worker;
    const weft_endpoint *other = map_find(&worker->endpoints_by_id, endpoint->worker_id);
    bool taken = other && !other->failure && (other->handles || other->peer);
    if (!taken && endpoint->worker_id != worker->host.worker_id)
        endpoint_register(endpoint);
}

static void mark_used(weft_endpoint *endpoint)
{
    if (endpoint->handles || endpoint->references)
        return;
    list_remove(&endpoint->node);
    list_append(&endpoint->worker->endpoints, &endpoint->node);
}

void endpoint_revive(weft_endpoint *endpoint)
{
    free(endpoint->error);
    endpoint->error = NULL;
    endpoint->failure = WEFT_OK;
    endpoint->closed_cleanly = false;
}

weft_endpoint *endpoint_find(weft_worker *worker, uint64_t worker_id)
{
    weft_endpoint *endpoint = map_find(&worker->endpoints_by_id, worker_id);
    if (!endpoint || (!endpoint->handles && !endpoint->references))
        return NULL;
    if (endpoint->failure) {
        if (endpoint->handles || endpoint->peer || endpoint->reporting)
            return NULL;
        endpoint->on_failure = NULL;
        endpoint->context = NULL;
        endpoint_revive(endpoint);
    }
    return endpoint;
}

void endpoint_check_unused(weft_endpoint *endpoint)
{
    if (endpoint->handles || endpoint->references)
        return;
    list_remove(&endpoint->node);
    list_append(&endpoint->worker->unused, &endpoint->node);
}

void endpoint_drop(weft_endpoint *endpoint)
{
    if (--endpoint->references == 0)
        endpoint_check_unused(endpoint);
}

static void free_list(weft_worker *worker, struct list *endpoints)
{
    for (struct list *node; (node = list_pop(endpoints));) {
        weft_endpoint *endpoint = container_of(node, weft_endpoint, node);
        if (map_find(&worker->endpoints_by_id, endpoint->worker_id) == endpoint)
            map_remove(&worker->endpoints_by_id, endpoint->worker_id);
        free(endpoint->name);
        free(endpoint->error);
        free(endpoint->path);
        free(endpoint->data);
        free(endpoint);
    }
}

void endpoints_free_unused(weft_worker *worker)
{
    free_list(worker, &worker->unused);
}

void endpoints_free_all(weft_worker *worker)
{
    map_free(&worker->endpoints_by_id);
    free_list(worker, &worker->unused);
    free_list(worker, &worker->endpoints);
}

void endpoint_name(const weft_endpoint *endpoint, char *text, size_t size)
{
    if (endpoint->name)
        snprintf(text, size, "%s", endpoint->name);
    else
        snprintf(text, size, "worker %016" PRIx64, endpoint->worker_id);
}

void endpoint_fail(weft_endpoint *endpoint, weft_status status, const char *format, ...)
{
    if (endpoint->failure)
        return;
    struct cause cause;
    va_list arguments;
    va_start(arguments, format);
    cause_set_list(&cause, status, format, arguments);
    va_end(arguments);
    if (endpoint->peer)
        peer_stop(endpoint->peer, &cause);

    char name[128];
    endpoint_name(endpoint, name, sizeof name);
    cause_set(&cause, status, "%s: %s", name, cause.text);
    endpoint->failure = (int16_t)status;
    endpoint->error = strdup(cause.text);
    bool orderly = status == WEFT_ERR_CLOSED || status == WEFT_ERR_CANCELED;
    if (endpoint->peer)
        log_line(&endpoint->worker->log, orderly ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR, "%s",
                 cause.text);
}

weft_status endpoint_explain(const weft_endpoint *endpoint, weft_status status)
{
    if (!endpoint)
        return api_error(status, "%s", weft_status_text(status));
    if (endpoint->error && endpoint->failure == status)
        return api_error(status, "%s", endpoint->error);
    char name[128];
    endpoint_name(endpoint, name, sizeof name);
    return api_error(status, "%s: %s", name, weft_status_text(status));
}

static weft_status connect_to(weft_worker *worker, const weft_address *address,
                              weft_endpoint **result)
{
    struct secret secret;
    struct locator locator;
    if (address_read(address, &secret, &locator, last_error()) != WEFT_OK)
        return last_error()->status;

    /* Anyone can claim an id, so a connection is reused only if its greeting fits this secret. */
    weft_endpoint *endpoint = endpoint_find(worker, locator.worker_id);
    if (!endpoint || (!endpoint->has_address && !address_made(address, &endpoint->identity))) {
        endpoint = endpoint_new(worker, locator.worker_id);
        if (!endpoint)
            return cause_no_memory(last_error());
        if (!endpoint_register(endpoint)) {
            endpoint_check_unused(endpoint);
            return cause_no_memory(last_error());
        }
    }
    endpoint->address = *address;
    endpoint->has_address = endpoint->addressed = endpoint->owned = true;
    endpoint->handles++;
    if (endpoint->peer)
        close_call_off(endpoint->peer);
    *result = endpoint;
    return WEFT_OK;
}

weft_status weft_connect(weft_worker *worker, const weft_address *address, weft_endpoint **endpoint)
{
    if (!endpoint)
        return api_null("the place for the endpoint");
    *endpoint = NULL;
    if (!worker || !address)
        return api_null(worker ? "the address" : "the worker");
    worker_enter(worker);
    weft_status status = worker_check_open(worker);
    if (status == WEFT_OK)
        status = connect_to(worker, address, endpoint);
    worker_leave(worker);
    return status;
}

weft_endpoint *weft_endpoint_retain(weft_endpoint *endpoint)
{
    if (!endpoint)
        return NULL;
    worker_enter(endpoint->worker);
    mark_used(endpoint);
    endpoint->handles++;
    worker_leave(endpoint->worker);
    return endpoint;
}

void weft_endpoint_abort(weft_endpoint *endpoint)
{
    if (!endpoint)
        return;
    worker_enter(endpoint->worker);
    /* One that was never used gets a peer all the same, through which its callback runs. */
    if (!endpoint->failure && !endpoint->peer && endpoint->handles)
        peer_new(endpoint);
    endpoint_fail(endpoint, WEFT_ERR_CANCELED, "the endpoint was aborted");
    worker_leave(endpoint->worker);
}

void weft_endpoint_on_failure(weft_endpoint *endpoint, weft_failure_callback *callback,
                              void *context)
{
    if (!endpoint)
        return;
    worker_enter(endpoint->worker);
    endpoint->on_failure = callback;
    endpoint->context = context;
    worker_leave(endpoint->worker);
}

void *weft_endpoint_context(const weft_endpoint *endpoint)
{
    return endpoint ? endpoint->context : NULL;
}

weft_status weft_endpoint_status(weft_endpoint *endpoint)
{
    if (!endpoint)
        return api_null("the endpoint");
    worker_enter(endpoint->worker);
    weft_status status = endpoint->peer && endpoint->peer->link ? WEFT_OK : WEFT_PENDING;
    if (endpoint->failure)
        status = endpoint_explain(endpoint, endpoint->failure);
    worker_leave(endpoint->worker);
    return status;
}

const char *weft_endpoint_error(weft_endpoint *endpoint)
{
    if (!endpoint)
        return "the endpoint is NULL";
    worker_enter(endpoint->worker);
    const char *text = endpoint->failure ? weft_status_text(endpoint->failure) : "";
    if (endpoint->error)
        text = endpoint->error;
    worker_leave(endpoint->worker);
    return text;
}

const void *weft_endpoint_data(weft_endpoint *endpoint, size_t *length)
{
    const void *data = NULL;
    size_t data_length = 0;
    if (endpoint) {
        worker_enter(endpoint->worker);
        data = endpoint->data;
        data_length = endpoint->data_length;
        worker_leave(endpoint->worker);
    }
    if (length)
        *length = data_length;
    return data;
}

void weft_endpoint_query(weft_endpoint *endpoint, weft_endpoint_info *info)
{
    if (!info)
        return;
    *info = (weft_endpoint_info){.transport = ""};
    if (!endpoint)
        return;
    worker_enter(endpoint->worker);
    if (endpoint->rank < TRANSPORT_COUNT)
        info->transport = transport_table[endpoint->rank].name;
    endpoint_name(endpoint, info->peer, sizeof info->peer);
    if (endpoint->path)
        snprintf(info->path, sizeof info->path, "%s", endpoint->path);
    else if (endpoint->rank < TRANSPORT_COUNT && endpoint->rank != TRANSPORT_SELF)
        snprintf(info->path, sizeof info->path, "the peer connected, and chose the transport");
    if (endpoint->peer && endpoint->peer->link)
        peer_add_counters(endpoint->peer, &info->counters);
    worker_leave(endpoint->worker);
}
