#include "core/admit.h"

#include "core/address.h"
#include "core/backlog.h"
#include "core/connector.h"
#include "core/listener.h"
#include "core/transports.h"

#include <stdio.h>
#include <stdlib.h>

/* A real client that is turned away for either is told to try again. */
enum { STRANGER_LIMIT = 1024 };
#define GREETING_TIMEOUT (10 * SECOND)

static const struct private_data no_data;

static void leave_strangers(weft_request *request)
{
    if (request->state != STRANGER_REQUESTING)
        request->worker->stranger_count--;
    list_remove(&request->node);
    loop_stop_timer(&request->worker->loop, &request->deadline);
}

static void request_free(weft_request *request)
{
    listener_unqueue(request);
    leave_strangers(request);
    worker_retire_link(request->worker, request->link);
    free(request);
}

static const struct secret *pass_of(const weft_request *request)
{
    return request->greeting.listener ? &request->worker->key : &request->worker->secret;
}

static void send_verdict(weft_request *request, enum verdict verdict, struct private_data data)
{
    uint8_t frame[GREETING_FRAME_MAX];
    if (request->link)
        link_send(
            request->link, frame,
            greeting_write_verdict(&request->greeting, verdict, pass_of(request), data, frame));
}

void admit_refuse(weft_request *request, enum verdict verdict, struct private_data data)
{
    send_verdict(request, verdict, data);
    link_push(request->link);
    request_free(request);
}

static void turn_away(weft_request *stranger, enum verdict verdict, const char *reason)
{
    stranger->worker->dropped++;
    log_line(&stranger->worker->log, LOG_LEVEL_ERROR, "%s: turned away: %s", stranger->name,
             reason);
    admit_refuse(stranger, verdict, no_data);
}

static void deadline_passed(struct timer *timer)
{
    turn_away(container_of(timer, weft_request, deadline), VERDICT_BUSY,
              "it did not finish the greeting in time");
}

void admit_link(struct link *link, struct link_port *port)
{
    weft_worker *worker = worker_of_link(link);
    if (worker->stranger_count == STRANGER_LIMIT)
        turn_away(container_of(worker->strangers.next, weft_request, node), VERDICT_BUSY,
                  "too many greetings at once");
    weft_request *stranger = calloc(1, sizeof *stranger);
    if (!stranger) {
        uint8_t frame[GREETING_FRAME_MAX];
        link_send(link, frame, greeting_write_verdict(NULL, VERDICT_FAILED, NULL, no_data, frame));
        worker_retire_link(worker, link);
        return;
    }
    stranger->worker = worker;
    stranger->link = link;
    stranger->greeting = (struct greeting){
        .server_id = worker->host.worker_id,
        .listener = port ? ((const weft_listener *)port->owner)->token : 0,
        .carries_data = worker->transports[transports_rank(worker, link)].serves,
        .keyed = worker->keyed,
    };
    snprintf(stranger->name, sizeof stranger->name, "a client");
    if (link->transport->driver->name)
        link->transport->driver->name(link, stranger->name, sizeof stranger->name);
    link->role = LINK_OF_STRANGER;
    link->owner = stranger;
    list_append(&worker->strangers, &stranger->node);
    worker->stranger_count++;
    stranger->deadline.fire = deadline_passed;
    loop_start_timer(&worker->loop, &stranger->deadline,
                     min_size(GREETING_TIMEOUT, worker->settings.peer_timeout));
}

/* Welcomes the client into `endpoint`, or into a new one if that is NULL. Returns NULL, having
 * refused, if memory ran out. */
static struct endpoint *welcome(weft_request *request, struct endpoint *endpoint,
                                struct private_data data)
{
    bool fresh = !endpoint;
    if (fresh)
        endpoint = endpoint_new(request->worker, request->greeting.client_id);
    bool dialed = request->greeting.listener != 0;
    if (!endpoint || (fresh && !dialed && !endpoint_register(endpoint, NULL)) ||
        (!endpoint->peer && !peer_new(endpoint))) {
        if (endpoint)
            endpoint_check_unused(endpoint);
        admit_refuse(request, VERDICT_FAILED, no_data);
        return NULL;
    }
    if (fresh && dialed) {
        endpoint->name = strdup(request->name);
        endpoint_register_if_first(endpoint);
    }
    if (!endpoint->has_address)
        endpoint->identity = request->greeting.other;
    endpoint->peer->dialed = endpoint->peer->heard = dialed;

    send_verdict(request, VERDICT_WELCOME, data);
    struct link *link = request->link;
    request->link = NULL;
    request_free(request);
    peer_connected(endpoint->peer, link);
    link_push(link);
    return endpoint;
}

/* Returns the endpoint that we have for the client, unless the client only claims to be that. */
static struct endpoint *known_endpoint(const weft_request *request, bool *impostor)
{
    struct endpoint *endpoint = endpoint_find(request->worker, request->greeting.client_id);
    *impostor = endpoint && endpoint->has_address &&
                !address_made(&endpoint->address, &request->greeting.other);
    return *impostor ? NULL : endpoint;
}

weft_status admit_accept(weft_request *request, struct private_data data, weft_endpoint **endpoint)
{
    if (!request->link) {
        cause_set(last_error(), WEFT_ERR_PEER_LOST, "%s: the client has gone", request->name);
        request_free(request);
        return WEFT_ERR_PEER_LOST;
    }
    /* A handle from weft_connect() that was never used takes this connection. */
    bool impostor;
    struct endpoint *known = known_endpoint(request, &impostor);
    bool reuse = known && known->addressed && !known->peer &&
                 known->worker_id != known->worker->host.worker_id;
    struct endpoint *accepted = welcome(request, reuse ? known : NULL, data);
    if (!accepted)
        return cause_no_memory(last_error());
    accepted->handles++;
    accepted->owned = true;
    *endpoint = accepted->handle;
    return WEFT_OK;
}

/* Two workers have one connection by address. If both have sent a proof, the lower id's counts. */
static void admit_worker(weft_request *stranger)
{
    bool impostor;
    struct endpoint *known = known_endpoint(stranger, &impostor);
    const struct peer *peer = known ? known->peer : NULL;
    if (impostor) {
        turn_away(stranger, VERDICT_DENIED, "it claims the id of another worker");
    } else if (peer && peer->dialed) {
        welcome(stranger, NULL, no_data);
    } else if (peer && (!peer->connector ||
                        (connector_is_proving(peer->connector) &&
                         stranger->greeting.server_id < stranger->greeting.client_id))) {
        admit_refuse(stranger, VERDICT_BUSY, no_data);
    } else {
        welcome(stranger, known, no_data);
    }
}

static void take_hello(weft_request *stranger, const void *frame, size_t length)
{
    weft_worker *worker = stranger->worker;
    struct cause cause;
    weft_status status = greeting_read_hello(&stranger->greeting, frame, length, &cause);
    if (status != WEFT_OK) {
        turn_away(stranger, status == WEFT_ERR_VERSION ? VERDICT_VERSION : VERDICT_NOBODY,
                  cause.text);
    } else if (stranger->greeting.listener && !listener_find(worker, stranger->greeting.listener)) {
        turn_away(stranger, VERDICT_NOBODY, "it wants a listener that is not here");
    } else {
        uint8_t answer[GREETING_FRAME_MAX];
        link_send(stranger->link, answer,
                  greeting_write_challenge(&stranger->greeting, &worker->secret, &worker->locator,
                                           answer));
        stranger->state = STRANGER_CHALLENGED;
    }
}

static void take_proof(weft_request *stranger, const void *frame, size_t length)
{
    struct cause cause;
    struct private_data data;
    if (greeting_read_proof(&stranger->greeting, pass_of(stranger), frame, length, &data, &cause) !=
        WEFT_OK) {
        turn_away(stranger, VERDICT_DENIED, cause.text);
    } else if (!stranger->greeting.carries_data) {
        turn_away(stranger, VERDICT_WRONG_TRANSPORT, "its transport is not in WEFT_TRANSPORTS");
    } else if (!stranger->greeting.listener) {
        admit_worker(stranger);
    } else {
        leave_strangers(stranger);
        stranger->state = STRANGER_REQUESTING;
        stranger->data_length = data.length;
        copy_bytes(stranger->data, data.bytes, data.length);
        listener_offer(stranger);
    }
}

void admit_frame(weft_request *stranger, const void *frame, size_t length)
{
    if (stranger->worker->closing)
        return;
    if (stranger->state == STRANGER_NEW)
        take_hello(stranger, frame, length);
    else if (stranger->state == STRANGER_CHALLENGED)
        take_proof(stranger, frame, length);
    else
        admit_failed(stranger, &(struct cause){WEFT_ERR_PROTOCOL, "it spoke before the verdict"});
}

void admit_failed(weft_request *stranger, const struct cause *cause)
{
    weft_worker *worker = stranger->worker;
    bool ordinary = cause->status == WEFT_ERR_PEER_LOST; /* a client drops the routes that lost */
    worker->dropped += !ordinary || stranger->state == STRANGER_NEW;
    log_line(&worker->log, ordinary ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR, "%s: %s", stranger->name,
             cause->text);
    if (stranger->state == STRANGER_REQUESTING && !stranger->queued_on) {
        worker_retire_link(worker, stranger->link); /* the program has it, and frees it */
        stranger->link = NULL;
    } else {
        admit_refuse(stranger, VERDICT_FAILED, no_data);
    }
}

void admit_close_all(weft_worker *worker)
{
    list_splice(&worker->strangers, &worker->requests);
    for (struct list *node; (node = list_pop(&worker->strangers));)
        admit_refuse(container_of(node, weft_request, node), VERDICT_NOBODY, no_data);
}
