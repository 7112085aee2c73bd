/* The program's calls that wait for a client, or for the answer to a dial. */
#include "connect/request.h"
#include "connection/connection.h"
#include "worker/block.h"
#include "worker/teardown.h"

#include <stdlib.h>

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
        request_hand_out(*request);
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

static bool has_outcome(void *context)
{
    const struct endpoint *endpoint = context;
    return endpoint->failure || endpoint->conn->link;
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
        if (status == WEFT_OK && dialed->transport_id == TRANSPORT_COUNT)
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
