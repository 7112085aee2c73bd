#include "core/endpoint.h"

#include "core/address.h"
#include "core/credit.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define GENERATION (UINT64_C(1) << ENDPOINT_ADDRESS_BITS)

static struct endpoint *take_struct(weft_worker *worker)
{
    struct list *spare = list_pop(&worker->spare_endpoints);
    if (spare)
        return endpoint_in(spare);
    struct endpoint *endpoint = malloc(sizeof *endpoint);
    if (endpoint) {
        endpoint->worker = worker;
        endpoint->handle = (weft_endpoint *)endpoint;
    }
    return endpoint;
}

struct endpoint *endpoint_new(weft_worker *worker, uint64_t worker_id)
{
    struct endpoint *endpoint = take_struct(worker);
    if (!endpoint)
        return NULL;
    memset(&endpoint->peer, 0, sizeof *endpoint - offsetof(struct endpoint, peer));
    endpoint->source = ++worker->sources;
    endpoint->worker_id = worker_id;
    endpoint->rank = TRANSPORT_COUNT;
    list_append(&worker->endpoints, &endpoint->node);
    return endpoint;
}

struct endpoint_details *endpoint_details(struct endpoint *endpoint)
{
    if (!endpoint->details)
        endpoint->details = calloc(1, sizeof *endpoint->details);
    return endpoint->details;
}

bool endpoints_start(weft_worker *worker)
{
    struct endpoint *departed = worker->departed = endpoint_new(worker, 0);
    if (!departed)
        return false;
    departed->references = 1;
    departed->failure = WEFT_ERR_CLOSED;
    departed->closed_cleanly = true;
    return true;
}

/* A failure that the program has been told of may still be waiting for its link's event. */
static bool is_doomed(const struct endpoint *endpoint)
{
    return endpoint->failure || (endpoint->peer && endpoint->peer->verdict);
}

bool endpoint_register(struct endpoint *endpoint, const weft_address *address)
{
    struct map *by_id = &endpoint->worker->endpoints_by_id;
    struct endpoint *old = map_find(by_id, endpoint->worker_id);
    if (old && (is_doomed(old) || (!old->handles && !old->references)) &&
        (!address || old->has_address || address_made(address, &old->identity))) {
        if (!endpoint_details(old) || !endpoint_details(endpoint))
            return false;
        endpoint->source = old->source;
        endpoint->details->older = old;
        old->details->newer = endpoint;
    }
    return map_put(by_id, endpoint->worker_id, endpoint);
}

void endpoint_register_if_first(struct endpoint *endpoint)
{
    weft_worker *worker = endpoint->worker;
    const struct endpoint *other = map_find(&worker->endpoints_by_id, endpoint->worker_id);
    bool taken = other && (other->failure ? other->held && (other->has_address || !other->name)
                                          : other->handles || other->peer);
    if (!taken && endpoint->worker_id != worker->host.worker_id)
        map_put(&worker->endpoints_by_id, endpoint->worker_id, endpoint);
}

static void forget_failure(struct endpoint *endpoint)
{
    struct endpoint_details *details = endpoint->details;
    if (details) {
        free(details->error);
        free(details->counters);
        details->error = NULL;
        details->counters = NULL;
    }
    endpoint->failure = WEFT_OK;
    endpoint->closed_cleanly = endpoint->dismissed = false;
    endpoint->on_failure = NULL;
    endpoint->context = NULL;
}

struct endpoint *endpoint_find(weft_worker *worker, uint64_t worker_id)
{
    struct endpoint *endpoint = map_find(&worker->endpoints_by_id, worker_id);
    if (!endpoint || (!endpoint->handles && !endpoint->references))
        return NULL;
    if (is_doomed(endpoint)) {
        if (endpoint->handles || endpoint->peer || endpoint->reporting)
            return NULL;
        forget_failure(endpoint);
        credit_review(endpoint);
    }
    return endpoint;
}

void endpoint_check_unused(struct endpoint *endpoint)
{
    if (endpoint->handles || endpoint->references)
        return;
    list_remove(&endpoint->node);
    list_append(&endpoint->worker->unused, &endpoint->node);
}

void endpoint_drop(struct endpoint *endpoint)
{
    if (--endpoint->references == 0)
        endpoint_check_unused(endpoint);
}

static void free_details(struct endpoint *endpoint)
{
    struct endpoint_details *details = endpoint->details;
    free(endpoint->name);
    endpoint->name = NULL;
    if (!details)
        return;
    forget_failure(endpoint);
    free(details->path);
    free(details->data);
    free(details);
    endpoint->details = NULL;
}

/* An older endpoint for the same worker may still hold messages, which the next must inherit. */
static void unregister(struct endpoint *endpoint)
{
    struct map *by_id = &endpoint->worker->endpoints_by_id;
    struct endpoint *older = endpoint->details ? endpoint->details->older : NULL;
    struct endpoint *newer = endpoint->details ? endpoint->details->newer : NULL;
    if (older)
        older->details->newer = newer;
    if (newer)
        newer->details->older = older;
    if (map_find(by_id, endpoint->worker_id) == endpoint &&
        !(older && map_put(by_id, endpoint->worker_id, older)))
        map_remove(by_id, endpoint->worker_id);
}

void endpoints_retire_unused(weft_worker *worker)
{
    for (struct list *node; (node = list_pop(&worker->unused));) {
        struct endpoint *endpoint = endpoint_in(node);
        unregister(endpoint);
        free_details(endpoint);
        uintptr_t next = (uintptr_t)endpoint->handle + GENERATION;
        bool worn_out = next < GENERATION;
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        endpoint->handle = worn_out ? NULL : (weft_endpoint *)next;
        list_append(worn_out ? &worker->worn_endpoints : &worker->spare_endpoints, node);
    }
}

void endpoints_free_all(weft_worker *worker)
{
    map_free(&worker->endpoints_by_id);
    list_splice(&worker->endpoints, &worker->unused);
    list_splice(&worker->endpoints, &worker->spare_endpoints);
    list_splice(&worker->endpoints, &worker->worn_endpoints);
    for (struct list *node; (node = list_pop(&worker->endpoints));) {
        free_details(endpoint_in(node));
        free(endpoint_in(node));
    }
}

void endpoint_name(const struct endpoint *endpoint, char *text, size_t size)
{
    if (endpoint->name)
        snprintf(text, size, "%s", endpoint->name);
    else if (endpoint == endpoint->worker->departed)
        snprintf(text, size, "a peer that has gone");
    else
        snprintf(text, size, "worker %016" PRIx64, endpoint->worker_id);
}

void endpoint_fail(struct endpoint *endpoint, weft_status status, const char *format, ...)
{
    if (endpoint->failure)
        return;
    struct cause cause;
    va_list arguments;
    va_start(arguments, format);
    cause_set_list(&cause, status, format, arguments);
    va_end(arguments);
    struct peer *peer = endpoint->peer;
    if (peer)
        peer_stop(peer, &cause);
    if (peer && peer->verdict)
        status = peer->verdict;

    char name[128];
    endpoint_name(endpoint, name, sizeof name);
    cause_set(&cause, status, "%s: %s", name, cause.text);
    endpoint->failure = (int16_t)status;
    if (endpoint_details(endpoint))
        endpoint->details->error = strdup(cause.text);
    bool orderly = status == WEFT_ERR_CLOSED || status == WEFT_ERR_CANCELED;
    if (peer)
        log_line(&endpoint->worker->log, orderly ? LOG_LEVEL_INFO : LOG_LEVEL_ERROR, "%s",
                 cause.text);
}

weft_status endpoint_explain(const struct endpoint *endpoint, weft_status status)
{
    if (!endpoint)
        return api_error(status, "%s", weft_status_text(status));
    if (endpoint->details && endpoint->details->error && endpoint->failure == status)
        return api_error(status, "%s", endpoint->details->error);
    char name[128];
    endpoint_name(endpoint, name, sizeof name);
    return api_error(status, "%s: %s", name, weft_status_text(status));
}
