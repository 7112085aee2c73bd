/* The program's calls that connect to a listener. */
#include "core/connector.h"
#include "core/listener.h"
#include "core/wait.h"

#include <stdlib.h>

static weft_status start_dial(weft_worker *worker, struct where *where, const struct cause *lookup,
                              const weft_dial_options *options, weft_endpoint **result)
{
    struct endpoint *endpoint = endpoint_new(worker, 0);
    if (!endpoint || !endpoint_details(endpoint) || !(endpoint->name = strdup(where->text)) ||
        !peer_new(endpoint)) {
        if (endpoint)
            endpoint_check_unused(endpoint);
        free(where);
        return cause_no_memory(last_error());
    }
    endpoint->handles = 1;
    endpoint->owned = true;
    *result = endpoint->handle;
    if (lookup->status == WEFT_OK) {
        connector_dial(endpoint->peer, where, options);
    } else {
        endpoint_fail(endpoint, lookup->status, "%s", lookup->text);
        free(where);
    }
    return WEFT_OK;
}

weft_status weft_dial(weft_worker *worker, const char *where, const weft_dial_options *options,
                      weft_endpoint **endpoint)
{
    static const weft_dial_options defaults;
    if (!endpoint)
        return api_null("the place for the endpoint");
    *endpoint = NULL;
    if (!worker || !where)
        return api_null(worker ? "the address to dial" : "the worker");
    if (!options)
        options = &defaults;
    if (private_data_check(options->data, options->length) != WEFT_OK)
        return WEFT_ERR_INVALID;

    /* A host that cannot be looked up fails the endpoint, like one that cannot be reached. */
    struct cause lookup = {WEFT_OK, ""};
    struct where *parsed = malloc(sizeof *parsed);
    if (!parsed)
        return cause_no_memory(last_error());
    if (where_parse(where, false, parsed, &lookup) == WEFT_ERR_INVALID) {
        cause_set(last_error(), lookup.status, "\"%s\": %s", parsed->text, lookup.text);
        free(parsed);
        return WEFT_ERR_INVALID;
    }
    worker_enter(worker);
    weft_status status = worker_check_open(worker);
    if (status == WEFT_OK)
        status = start_dial(worker, parsed, &lookup, options, endpoint);
    else
        free(parsed);
    worker_leave(worker);
    return status;
}

static bool has_outcome(void *context)
{
    const struct endpoint *endpoint = context;
    return endpoint->failure || endpoint->peer->link;
}

weft_status weft_dial_wait(weft_worker *worker, const char *where, const weft_dial_options *options,
                           weft_endpoint **endpoint)
{
    if (!worker)
        return weft_dial(worker, where, options, endpoint);
    worker_enter(worker);
    weft_status status = worker->in_round ? api_error(WEFT_ERR_INVALID, "a callback must not block")
                                          : weft_dial(worker, where, options, endpoint);
    if (status == WEFT_OK) {
        /* The program has not seen this endpoint, so no callback hears of its failure. */
        struct endpoint *dialed = endpoint_at(*endpoint);
        dialed->dismissed = true;
        status = worker_block(worker, has_outcome, dialed, WEFT_FOREVER);
        /* One that was accepted may hold messages, even if its peer has already gone. */
        if (status == WEFT_OK && dialed->rank == TRANSPORT_COUNT)
            status = dialed->failure;
        if (status == WEFT_OK)
            status = worker_check_open(worker);
        dialed->dismissed = status != WEFT_OK;
        if (status != WEFT_OK) {
            weft_endpoint_close(*endpoint, NULL);
            endpoint_explain(dialed, status);
            *endpoint = NULL;
        }
    }
    worker_unblock(worker);
    return status;
}
