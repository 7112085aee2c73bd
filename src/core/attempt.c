/* One attempt to connect: a link, and the client's steps of the greeting on it. */
#include "core/connector.h"

#include "core/backlog.h"
#include "core/transports.h"

#include <stdlib.h>

#define REST_MIN (500 * MICROSECOND)
#define REST_MAX (100 * MILLISECOND)

static weft_worker *worker_of(const struct attempt *attempt)
{
    return attempt->connector->peer->worker;
}

void attempt_hang_up(struct attempt *attempt, enum attempt_state state)
{
    worker_retire_link(worker_of(attempt), attempt->link);
    attempt->link = NULL;
    attempt->state = state;
}

static void stop(struct attempt *attempt, const struct cause *cause)
{
    connector_note_failure(attempt->connector, attempt, cause);
    attempt_hang_up(attempt, cause->status == WEFT_ERR_AGAIN ? ATTEMPT_RESTING : ATTEMPT_FAILED);
    attempt->rest = attempt->rest ? min_size(2 * attempt->rest, REST_MAX) : REST_MIN;
    attempt->resume_at = clock_now() + attempt->rest;
}

void attempt_start(struct attempt *attempt)
{
    struct connector *connector = attempt->connector;
    struct cause cause;
    struct transport *transport = transports_get(worker_of(attempt), attempt->rank, &cause);
    struct link *link = NULL;
    weft_status status =
        !transport ? cause.status
        : attempt->to_port
            ? transport->driver->dial(transport, &connector->where->addresses[attempt->route],
                                      &link, &cause)
            : transport->driver->connect(transport, &connector->locator, attempt->route, &link,
                                         &cause);
    if (status != WEFT_OK || !link) {
        stop(attempt, &cause);
        return;
    }
    link->role = LINK_OF_ATTEMPT;
    link->owner = attempt;
    attempt->link = link;
    attempt->state = ATTEMPT_CONNECTING;
}

void attempt_connected(struct attempt *attempt)
{
    struct connector *connector = attempt->connector;
    if (attempt->rank == TRANSPORT_SELF) {
        connector_succeed(connector, attempt);
        return;
    }
    attempt->greeting = (struct greeting){.client_id = worker_of(attempt)->host.worker_id};
    if (!attempt->to_port) {
        attempt->greeting.server_id = connector->locator.worker_id;
        attempt->greeting.listener = connector->listener;
    }
    uint8_t frame[GREETING_FRAME_MAX];
    link_send(attempt->link, frame, greeting_write_hello(&attempt->greeting, frame));
    attempt->state = ATTEMPT_GREETING;
}

static const struct secret *pass_of(const struct attempt *attempt)
{
    const struct connector *connector = attempt->connector;
    return connector->where ? &worker_of(attempt)->key : &connector->secret;
}

void attempt_prove(struct attempt *attempt)
{
    const struct connector *connector = attempt->connector;
    struct private_data data = {connector->data, connector->data_length};
    uint8_t frame[GREETING_FRAME_MAX];
    link_send(attempt->link, frame,
              greeting_write_proof(&attempt->greeting, &worker_of(attempt)->secret,
                                   pass_of(attempt), data, frame));
    attempt->state = ATTEMPT_PROVING;
}

static weft_status take_challenge(struct attempt *attempt, const void *frame, size_t length,
                                  struct cause *cause)
{
    struct connector *connector = attempt->connector;
    struct locator locator;
    if (greeting_read_challenge(&attempt->greeting, frame, length, &locator, cause) != WEFT_OK)
        return cause->status;
    if (!connector->where && !identity_fits(&attempt->greeting.other, &connector->secret))
        return cause_set(cause, WEFT_ERR_DENIED, "the process there does not own this address");
    attempt->state = ATTEMPT_CHALLENGED;
    connector_learn(connector, attempt, &locator);
    if (!attempt->greeting.carries_data || !worker_of(attempt)->transports[attempt->rank].serves)
        return cause_set(cause, WEFT_ERR_UNREACHABLE, "not in %s WEFT_TRANSPORTS",
                         attempt->greeting.carries_data ? "this worker's" : "the peer's");
    return WEFT_OK;
}

/* A dial that waits has no endpoint left to ask for the data, so a reason is told here. */
static void add_reason(struct private_data data, struct cause *cause)
{
    const char *text = (const char *)data.bytes;
    size_t length = data.length - (data.length && !text[data.length - 1]);
    for (size_t i = 0; i < length; i++)
        if (text[i] < ' ' || text[i] > '~')
            return;
    if (length)
        cause_set(cause, cause->status, "%s: %.*s", cause->text, (int)length, text);
}

static weft_status take_verdict(struct attempt *attempt, const void *frame, size_t length,
                                struct cause *cause)
{
    struct private_data data;
    weft_status status =
        greeting_read_verdict(&attempt->greeting, pass_of(attempt), frame, length, &data, cause);
    if (status == WEFT_OK && attempt->state != ATTEMPT_PROVING)
        return cause_set(cause, WEFT_ERR_PROTOCOL, "a welcome before the proof");
    struct endpoint *endpoint = attempt->connector->peer->endpoint;
    struct endpoint_details *details = endpoint->details; /* which a dial has */
    if (data.length && details && !details->data &&
        (status == WEFT_OK || status == WEFT_ERR_REJECTED)) {
        details->data = malloc(data.length);
        if (!details->data)
            return cause_no_memory(cause);
        memcpy(details->data, data.bytes, data.length);
        details->data_length = data.length;
    }
    if (status == WEFT_ERR_REJECTED)
        add_reason(data, cause);
    return status;
}

void attempt_frame(struct attempt *attempt, const void *frame, size_t length)
{
    struct cause cause;
    bool first = attempt->state < ATTEMPT_CHALLENGED;
    weft_status status = first ? take_challenge(attempt, frame, length, &cause)
                               : take_verdict(attempt, frame, length, &cause);
    if (status != WEFT_OK)
        attempt_failed(attempt, &cause);
    else if (first)
        connector_advance(attempt->connector);
    else
        connector_succeed(attempt->connector, attempt);
}

void attempt_failed(struct attempt *attempt, const struct cause *cause)
{
    /* The listener's owner may have seen the request, and must not get it twice. */
    struct connector *connector = attempt->connector;
    if (attempt->state == ATTEMPT_PROVING && connector->where && cause->status != WEFT_ERR_AGAIN) {
        endpoint_fail(connector->peer->endpoint, cause->status, "%s", cause->text);
        return;
    }
    stop(attempt, cause);
    connector_advance(connector);
}
