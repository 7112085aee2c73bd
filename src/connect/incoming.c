#include "connect/incoming.h"

#include "connect/address.h"
#include "connect/connector.h"
#include "connect/registry.h"
#include "connect/transports.h"
#include "connection/links.h"
#include "flow/credit.h"

#include <stdio.h>
#include <stdlib.h>

/* A real client that is turned away for any of these is told to try again. */
enum { INCOMING_LIMIT = 1024, QUEUE_LIMIT = 4096 };
#define GREETING_TIMEOUT (10 * SECOND)

static const struct private_data no_data;

static void turn_away(weft_request *incoming, enum verdict verdict, const char *reason)
{
    incoming->worker->connect->dropped++;
    log_line(&incoming->worker->log, LOG_LEVEL_ERROR, "%s: turned away: %s", incoming->name,
             reason);
    request_refuse(incoming, verdict, no_data);
}

static void deadline_passed(struct timer *timer)
{
    turn_away(container_of(timer, weft_request, deadline), VERDICT_BUSY,
              "it did not finish the greeting in time");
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
        (!endpoint->conn && !flow_open(endpoint))) {
        if (endpoint)
            endpoint_check_unused(endpoint);
        request_refuse(request, VERDICT_FAILED, no_data);
        return NULL;
    }
    if (fresh && dialed) {
        endpoint->name = strdup(request->name);
        endpoint_register_if_first(endpoint);
    }
    if (!endpoint->has_address)
        endpoint->identity = request->greeting.other;
    endpoint->conn->dialed = dialed;

    request_send_verdict(request, VERDICT_WELCOME, data);
    struct link *link = request->link;
    request->link = NULL;
    request_free(request);
    connector_hand_over(endpoint->conn, link, dialed ? EVENT_CONNECTED : EVENT_WELCOMED);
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

weft_status incoming_accept(weft_request *request, struct private_data data,
                            weft_endpoint **endpoint)
{
    if (!request->link) {
        cause_set(last_error(), WEFT_ERR_PEER_LOST, "%s: the client has gone", request->name);
        request_free(request);
        return WEFT_ERR_PEER_LOST;
    }
    /* A handle from weft_connect() that was never used takes this connection. */
    bool impostor;
    struct endpoint *known = known_endpoint(request, &impostor);
    bool reuse = known && known->addressed && !known->conn &&
                 known->worker_id != known->worker->connect->host.worker_id;
    struct endpoint *accepted = welcome(request, reuse ? known : NULL, data);
    if (!accepted)
        return cause_no_memory(last_error());
    accepted->handles++;
    accepted->owned = true;
    *endpoint = accepted->handle;
    return WEFT_OK;
}

/* Two workers have one connection by address. If both have sent a proof, the lower id's counts. */
static void accept_worker(weft_request *incoming)
{
    bool impostor;
    struct endpoint *known = known_endpoint(incoming, &impostor);
    const struct connection *conn = known ? known->conn : NULL;
    if (impostor) {
        turn_away(incoming, VERDICT_DENIED, "it claims the id of another worker");
    } else if (conn && conn->dialed) {
        welcome(incoming, NULL, no_data);
    } else if (conn && (!conn->connector ||
                        (connector_is_proving(conn->connector) &&
                         incoming->greeting.server_id < incoming->greeting.client_id))) {
        request_refuse(incoming, VERDICT_BUSY, no_data);
    } else {
        welcome(incoming, known, no_data);
    }
}

/* Gives a request that has passed the greeting to its listener. */
static void listener_offer(weft_request *request)
{
    weft_listener *listener = listener_find(request->worker, request->greeting.listener);
    if (!listener || listener->queued == QUEUE_LIMIT) {
        request_refuse(request, listener ? VERDICT_BUSY : VERDICT_NOBODY, (struct private_data){0});
    } else if (listener->on_request) {
        list_append(&request->worker->connect->requests, &request->node);
        listener->on_request(listener->context, request);
    } else {
        list_append(&listener->queue, &request->node);
        request->queued_on = listener;
        listener->queued++;
    }
}

static void take_hello(weft_request *incoming, const void *frame, size_t length)
{
    weft_worker *worker = incoming->worker;
    struct cause cause;
    weft_status status = greeting_read_hello(&incoming->greeting, frame, length, &cause);
    if (status != WEFT_OK) {
        turn_away(incoming, status == WEFT_ERR_VERSION ? VERDICT_VERSION : VERDICT_NOBODY,
                  cause.text);
    } else if (incoming->greeting.listener && !listener_find(worker, incoming->greeting.listener)) {
        turn_away(incoming, VERDICT_NOBODY, "it wants a listener that is not here");
    } else {
        uint8_t answer[GREETING_FRAME_MAX];
        link_send(incoming->link, answer,
                  greeting_write_challenge(&incoming->greeting, &worker->connect->secret,
                                           &worker->connect->locator, answer),
                  LINK_ASIDE);
        incoming->state = REQUEST_CHALLENGED;
    }
}

static void take_proof(weft_request *incoming, const void *frame, size_t length)
{
    struct cause cause;
    struct private_data data;
    if (greeting_read_proof(&incoming->greeting, request_pass(incoming), frame, length, &data,
                            &cause) != WEFT_OK) {
        turn_away(incoming, VERDICT_DENIED, cause.text);
    } else if (!incoming->greeting.carries_data) {
        turn_away(incoming, VERDICT_WRONG_TRANSPORT, "its transport is not in WEFT_TRANSPORTS");
    } else if (!incoming->greeting.listener) {
        accept_worker(incoming);
    } else {
        request_unlist(incoming);
        incoming->state = REQUEST_ASKING;
        incoming->data_length = data.length;
        copy_bytes(incoming->data, data.bytes, data.length);
        listener_offer(incoming);
    }
}

static void on_failed(struct link *link, const struct cause *cause)
{
    weft_request *incoming = link->owner;
    weft_worker *worker = incoming->worker;
    bool ordinary = cause->status == WEFT_ERR_PEER_LOST; /* a client drops the routes that lost */
    worker->connect->dropped += !ordinary || incoming->state == REQUEST_NEW;
    log_line(&worker->log, ordinary ? LOG_LEVEL_DEBUG : LOG_LEVEL_ERROR, "%s: %s", incoming->name,
             cause->text);
    if (incoming->state == REQUEST_ASKING && !incoming->queued_on) {
        link_retire(worker, incoming->link); /* the program has it, and frees it */
        incoming->link = NULL;
    } else {
        request_refuse(incoming, VERDICT_FAILED, no_data);
    }
}

static void on_frame(struct link *link, const void *frame, size_t length)
{
    weft_request *incoming = link->owner;
    if (incoming->worker->closing)
        return;
    if (incoming->state == REQUEST_NEW)
        take_hello(incoming, frame, length);
    else if (incoming->state == REQUEST_CHALLENGED)
        take_proof(incoming, frame, length);
    else
        on_failed(link, &(struct cause){WEFT_ERR_PROTOCOL, "it spoke before the verdict"});
}

static const struct link_events incoming_events = {
    .frame = on_frame,
    .place = no_place,
    .body = ignore_bytes,
    .writable = ignore_event,
    .failed = on_failed,
};

void incoming_link(struct link *link, struct link_port *port)
{
    weft_worker *worker = worker_of_link(link);
    if (worker->connect->incoming_count == INCOMING_LIMIT)
        turn_away(container_of(worker->connect->incoming.next, weft_request, node), VERDICT_BUSY,
                  "too many greetings at once");
    weft_request *incoming = calloc(1, sizeof *incoming);
    if (!incoming) {
        uint8_t frame[GREETING_FRAME_MAX];
        link_send(link, frame, greeting_write_verdict(NULL, VERDICT_FAILED, NULL, no_data, frame),
                  LINK_ASIDE);
        link_retire(worker, link);
        return;
    }
    incoming->worker = worker;
    incoming->link = link;
    incoming->greeting = (struct greeting){
        .server_id = worker->connect->host.worker_id,
        .listener = port ? ((const weft_listener *)port->owner)->token : 0,
        .carries_data = worker->connect->transports[transports_id(worker, link)].serves,
        .keyed = worker->connect->keyed,
    };
    snprintf(incoming->name, sizeof incoming->name, "a client");
    if (link->transport->driver->name)
        link->transport->driver->name(link, incoming->name, sizeof incoming->name);
    link->events = &incoming_events;
    link->owner = incoming;
    list_append(&worker->connect->incoming, &incoming->node);
    worker->connect->incoming_count++;
    incoming->deadline.fire = deadline_passed;
    loop_start_timer(&worker->loop, &incoming->deadline,
                     min_size(GREETING_TIMEOUT, worker->settings.peer_timeout));
}
