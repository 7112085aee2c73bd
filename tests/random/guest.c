/* A guest: a worker that lives for one round, and the calls that only it makes. */
#include "random/actor.h"

#include <string.h>

static void ignore_failure(void *context, weft_endpoint *endpoint, weft_status cause)
{
    (void)context, (void)endpoint, (void)cause;
}

static void check_private_data(const void *data, size_t length, const char *expected)
{
    EXPECT(length == strlen(expected) && (!length || memcmp(data, expected, length) == 0),
           "the private data is not \"%s\"", expected);
}

static void check_answer(struct actor *actor, weft_endpoint *dialed, weft_status expected,
                         const char *answer)
{
    weft_op flush = {0};
    weft_flush(dialed, &flush);
    expect_status("a dial", weft_wait(actor->home->worker, &flush, WEFT_FOREVER), expected);
    size_t length;
    const void *data = weft_endpoint_data(dialed, &length);
    check_private_data(data, length, answer);
}

void call_dial_rejected(struct actor *actor)
{
    weft_endpoint *dialed;
    weft_dial_options options = {.data = "no", .length = 2};
    EXPECT_OK(
        weft_dial(actor->home->worker, model->hosts[pick_rank(actor)].listener, &options, &dialed));
    if (!one_in(actor, 3))
        check_answer(actor, dialed, WEFT_ERR_REJECTED, "no");
    weft_endpoint_close(dialed, NULL);
}

/* The calls that block for a request need a client that is sure to come. */
void call_dial_self(struct actor *actor)
{
    weft_worker *worker = actor->home->worker;
    weft_listener *listener;
    weft_endpoint *dialed, *accepted;
    weft_dial_options options = {.data = "it is I", .length = 7};
    EXPECT_OK(weft_listen(worker, "127.0.0.1:0", NULL, &listener));
    EXPECT_OK(weft_dial(worker, weft_listener_address(listener), &options, &dialed));
    const char *answer = one_in(actor, 2) ? "come in" : "";
    if (*answer) {
        weft_request *request;
        size_t length;
        EXPECT_OK(weft_listener_next(listener, WEFT_FOREVER, &request));
        const void *data = weft_request_data(request, &length);
        check_private_data(data, length, options.data);
        EXPECT(*weft_request_peer(request), "a request comes from nowhere");
        EXPECT_OK(weft_accept(request, answer, strlen(answer), &accepted));
    } else {
        EXPECT_OK(weft_accept_wait(listener, WEFT_FOREVER, &accepted));
    }
    weft_listener_close(listener);
    check_answer(actor, dialed, WEFT_OK, answer);
    weft_endpoint_on_failure(accepted, ignore_failure, actor);
    EXPECT(weft_endpoint_context(accepted) == actor, "an endpoint lost its context");
    weft_endpoint_close(dialed, NULL);
    weft_endpoint_close(accepted, NULL);
}

/* A second worker takes the client, and serves it a region of a domain that it alone has joined. */
void call_accept_elsewhere(struct actor *actor)
{
    weft_worker *worker = actor->home->worker, *other;
    weft_worker_options options = {.transports = transport_name(), .progress_thread = true};
    weft_region *region;
    EXPECT_OK(weft_domain_open(&options.domain));
    EXPECT_OK(weft_domain_allocate(options.domain, 8, WEFT_ACCESS_ALL, NULL, &region));
    EXPECT_OK(weft_worker_open(&options, &other));

    weft_listener *listener;
    weft_request *request;
    weft_endpoint *dialed, *accepted;
    EXPECT_OK(weft_listen(worker, "127.0.0.1:0", NULL, &listener));
    EXPECT_OK(weft_dial(worker, weft_listener_address(listener), NULL, &dialed));
    uint64_t old = 1;
    weft_op op = {0};
    weft_atomic64(dialed, weft_region_key(region), 0, WEFT_ATOMIC_ADD, 1, 0, &old, &op);
    EXPECT_OK(weft_listener_next(listener, WEFT_FOREVER, &request));
    EXPECT_OK(weft_accept_on(other, request, "next door", 9, &accepted));
    EXPECT(weft_endpoint_worker(accepted) == other, "a client was accepted on the wrong worker");
    check_answer(actor, dialed, WEFT_OK, "next door");
    EXPECT_OK(weft_wait(worker, &op, WEFT_FOREVER));
    EXPECT(old == 0, "a new region is not zeroed");

    weft_listener_close(listener);
    weft_domain_close(options.domain);
    weft_endpoint_close(dialed, &op);
    EXPECT_OK(weft_wait(worker, &op, WEFT_FOREVER));
    weft_worker_close(other);
}

static void leave_politely(struct actor *actor)
{
    for (int rank = 0; rank < model->plan.ranks; rank++)
        if (one_in(actor, 3))
            route_close(actor, rank);
    jobs_finish(actor);
    routes_check(actor);
    bool drains = one_in(actor, 3);
    if (drains) {
        doing("drains its worker");
        EXPECT_OK(weft_worker_drain(actor->home->worker));
    }
    worker_leave(actor, drains && one_in(actor, 2) ? weft_worker_abort : weft_worker_close);
}

void *guest_main(void *context)
{
    struct actor *actor = context;
    int round = (actor->number - HOST_ACTORS) / RANKS_MAX;
    act_as(actor->number);
    doing("opens its worker");
    worker_open(actor->home, actor->guest);
    play(actor);
    if (actor->guest->manner == POLITE) {
        jobs_give_up(actor);
        arrive(2 * round);
        leave_politely(actor);
    } else {
        if (one_in(actor, 2))
            weft_cancel_receives(actor->home->worker);
        worker_leave(actor, actor->guest->manner == RASH ? weft_worker_abort : weft_worker_close);
        arrive(2 * round);
    }
    actor_free(actor);
    arrive(2 * round + 1);
    return NULL;
}
