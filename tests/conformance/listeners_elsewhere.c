/* Accepting a listener's client onto another worker. One process has all three workers, so that a
 * test decides which of them runs when. */
#include "support/company.h"
#include "support/faults.h"
#include "support/mix.h"
#include "support/usage.h"

#include <string.h>

#define ALONE .sides = 1, .needs = PROCESSES

struct scene {
    struct side *side, *front, *target, *client; /* `front` listens */
    weft_listener *listener;
    weft_request *request;
    unsigned requests;
    weft_endpoint *dialed, *accepted;
};

static void note_request(void *context, weft_request *request)
{
    struct scene *scene = context;
    scene->request = request;
    scene->requests++;
}

/* Ends with the request handed out. */
static void scene_open(struct scene *scene, struct side *side, const weft_worker_options *target)
{
    *scene = (struct scene){.side = side,
                            .front = companion_open(side, NULL),
                            .target = companion_open(side, target),
                            .client = companion_open(side, NULL)};
    scene->listener =
        side_listen(scene->front, NULL, &(weft_listen_options){note_request, .context = scene});
    CHECK_OK(weft_dial(scene->client->worker, published_listener(),
                       &(weft_dial_options){"knock", 5, .timeout_ms = WEFT_FOREVER},
                       &scene->dialed));
    while (!scene->request)
        step(side);
}

static void scene_accept(struct scene *scene)
{
    uint8_t answer[WEFT_PRIVATE_DATA_MAX];
    fill(answer, sizeof answer, 2);
    CHECK_OK(weft_accept_on(scene->target->worker, scene->request, answer, sizeof answer,
                            &scene->accepted));
    memset(answer, 0, sizeof answer);
    CHECK(weft_endpoint_worker(scene->accepted) == scene->target->worker);
}

static void scene_close(struct scene *scene)
{
    CHECK_EQUAL(scene->requests, 1);
    while (scene->side->companion)
        companion_dismiss(scene->side->companion);
}

static void check_answer(const struct scene *scene)
{
    size_t length;
    const void *data = weft_endpoint_data(scene->dialed, &length);
    CHECK_EQUAL(length, WEFT_PRIVATE_DATA_MAX);
    CHECK_FILLED(data, length, 2);
}

static void check_joined(struct scene *scene)
{
    CHECK_OK(send_message(scene->client, scene->dialed, 1, 100));
    CHECK_OK(recv_message(scene->target, scene->accepted, 1, 100));
    CHECK_OK(send_message(scene->target, scene->accepted, 2, 100));
    CHECK_OK(recv_message(scene->client, scene->dialed, 2, 100));
    check_answer(scene);
}

TEST(operations_queue_until_the_client_has_come_over, ALONE)
{
    struct scene scene;
    scene_open(&scene, side, NULL);
    CHECK_STATUS(weft_accept_on(NULL, scene.request, NULL, 0, &scene.accepted), WEFT_ERR_INVALID);
    CHECK_STATUS(weft_accept_on(scene.target->worker, scene.request, NULL, 1, &scene.accepted),
                 WEFT_ERR_INVALID);
    scene_accept(&scene);
    CHECK_STATUS(weft_endpoint_status(scene.accepted), WEFT_PENDING);

    struct sink sinks[2];
    struct burst burst;
    sink_open(&sinks[0], scene.client);
    sink_open(&sinks[1], scene.target);
    burst_start(&burst, scene.target, scene.accepted);
    CHECK_OK(burst_settle(&burst, scene.target));
    CHECK_OK(burst_run(scene.client, scene.dialed));
    while (sinks[0].received + sinks[1].received < 6)
        step(side);
    check_answer(&scene);

    weft_endpoint_info info;
    weft_endpoint_query(scene.accepted, &info);
    CHECK(transport_is(info.transport));
    weft_counters counters;
    CHECK_OK(weft_worker_counters(scene.front->worker, NULL, &counters));
    CHECK_EQUAL(counters.connections, 0);
    sink_check(&sinks[0], 1);
    sink_check(&sinks[1], 1);
    sink_close(&sinks[0], scene.client);
    sink_close(&sinks[1], scene.target);
    scene_close(&scene);
}

TEST(the_clients_peer_is_the_worker_that_took_it, ALONE)
{
    for (int early = 0; early < 2; early++) {
        struct scene scene;
        scene_open(&scene, side, NULL);
        weft_endpoint *unused = early ? connect_to(scene.target, scene.client) : NULL;
        scene_accept(&scene);
        CHECK(!early || unused == scene.accepted);
        check_joined(&scene);
        CHECK(connect_to(scene.client, scene.target) == scene.dialed);
        CHECK(connect_to(scene.target, scene.client) == scene.accepted);
        CHECK(connect_to(scene.client, scene.front) != scene.dialed);
        scene_close(&scene);
    }
}

TEST(the_listener_may_close_at_once_and_its_worker_once_the_client_has_come, ALONE)
{
    struct scene scene;
    scene_open(&scene, side, NULL);
    scene_accept(&scene);
    weft_listener_close(scene.listener);
    while (weft_endpoint_status(scene.accepted) == WEFT_PENDING) {
        turn(scene.front);
        turn(scene.client);
        turn(scene.target);
    }
    side_close(scene.front);
    check_joined(&scene);
    scene_close(&scene);
}

TEST(an_endpoint_that_is_closed_at_once_still_answers_the_dial, ALONE)
{
    struct scene scene;
    scene_open(&scene, side, NULL);
    scene_accept(&scene);
    CHECK_OK(close_endpoint(scene.target, scene.accepted));
    CHECK_STATUS(await_failure(scene.client, scene.dialed), WEFT_ERR_CLOSED);
    check_answer(&scene);
    scene_close(&scene);
}

TEST(an_accepted_client_may_compute_for_longer_than_any_timeout, .sides = 1,
     .needs = PROCESSES | HOST_KERNEL)
{
    struct scene scene;
    scene_open(&scene, side, &(weft_worker_options){.peer_timeout_ms = 100});
    scene_accept(&scene);
    scene.client->computing = true;
    run_for(side, 250);
    scene.client->computing = false;
    check_joined(&scene);
    scene_close(&scene);
}

TEST(a_client_that_had_gone_fails_the_endpoint, ALONE, .unconnected = true, .short_timeout = true)
{
    struct scene scene;
    scene_open(&scene, side, NULL);
    side_close(scene.client);
    run_until_quiet(side);
    scene_accept(&scene);
    CHECK_STATUS(recv_message(scene.target, scene.accepted, 1, 8), WEFT_ERR_PEER_LOST);
    CHECK_CONTAINS(weft_endpoint_error(scene.accepted), "the client has gone");
    scene_close(&scene);
}

/* ---- An end at every step ---- */

/* Gives turns until so many have done work. Returns false if the client was through before that. */
static bool take_steps(struct scene *scene, unsigned steps)
{
    struct side *order[3] = {scene->front, scene->client, scene->target};
    for (unsigned i = 0; steps; i++) {
        if (weft_endpoint_status(scene->dialed) != WEFT_PENDING)
            return false;
        steps -= turn(order[i % 3]) != 0;
    }
    return true;
}

static void end_at_every_step(struct side *side, void (*end)(struct scene *scene, bool at_once))
{
    struct usage before = usage_baseline(side);
    bool more = side->rank == 0; /* the other is there for the baseline */
    for (unsigned steps = 0; more; steps += 1 + slowdown() / 20) {
        struct scene scene;
        note("after %u steps", steps);
        side_open(side, NULL);
        scene_open(&scene, side, NULL);
        scene_accept(&scene);
        more = take_steps(&scene, steps);
        CHECK(more || weft_endpoint_status(scene.dialed) == WEFT_OK);
        end(&scene, !steps);
        scene_close(&scene);
        side_close(side);
        check_nothing_held(before);
    }
}

static void check_client_fails(struct scene *scene, bool at_once)
{
    weft_status status = await_failure(scene->client, scene->dialed);
    /* The verdict is the last packet on its link, and is not sent again if it is lost. */
    if (at_once && !transport_is_datagram()) {
        CHECK_STATUS(status, WEFT_ERR_REFUSED);
        CHECK_CONTAINS(weft_endpoint_error(scene->dialed), "accepted, but the server closed");
    }
}

static void close_front(struct scene *scene, bool at_once)
{
    side_close(scene->front);
    if (transport_is("shm") || transport_is("tcp")) { /* the link has moved within the accept */
        CHECK_OK(flush_endpoint(scene->client, scene->dialed));
        check_joined(scene);
        return;
    }
    if (!at_once && flush_endpoint(scene->client, scene->dialed) == WEFT_OK) {
        check_joined(scene);
        return;
    }
    check_client_fails(scene, at_once);
    CHECK_STATUS(await_failure(scene->target, scene->accepted), WEFT_ERR_CANCELED);
    CHECK_CONTAINS(weft_endpoint_error(scene->accepted), "the listener's worker was closed");
}

static void close_target(struct scene *scene, bool at_once)
{
    side_close(scene->target);
    check_client_fails(scene, at_once);
}

static void abort_endpoint(struct scene *scene, bool at_once)
{
    weft_endpoint_abort(scene->accepted);
    check_client_fails(scene, at_once);
}

static void close_client(struct scene *scene, bool at_once)
{
    side_close(scene->client);
    weft_status status = await_failure(scene->target, scene->accepted);
    if (at_once)
        CHECK_STATUS(status, WEFT_ERR_PEER_LOST);
}

#define STEPWISE .manual = true, .short_timeout = true

TEST(the_listeners_worker_closes_at_every_step, STEPWISE)
{
    end_at_every_step(side, close_front);
}

TEST(the_accepting_worker_closes_at_every_step, STEPWISE)
{
    end_at_every_step(side, close_target);
}

TEST(the_endpoint_is_aborted_at_every_step, STEPWISE)
{
    end_at_every_step(side, abort_endpoint);
}

TEST(the_client_closes_at_every_step, STEPWISE)
{
    end_at_every_step(side, close_client);
}

TEST(each_allocation_and_system_call_fails_in_turn, STEPWISE, .needs = HOST_KERNEL)
{
    struct usage before = usage_baseline(side);
    if (side->rank)
        return;
    unsigned nth = 1;
    for (bool happened = true; happened; nth++) {
        struct scene scene;
        note("call %u", nth);
        side_open(side, NULL);
        scene_open(&scene, side, NULL);
        fault_plan(nth);
        weft_status accepted =
            weft_accept_on(scene.target->worker, scene.request, NULL, 0, &scene.accepted);
        while (weft_endpoint_status(scene.dialed) == WEFT_PENDING)
            step(side);
        happened = fault_seen().call;
        fault_plan(0);
        if (weft_endpoint_status(scene.dialed) != WEFT_OK && accepted == WEFT_OK)
            await_failure(scene.target, scene.accepted);
        CHECK(happened || weft_endpoint_status(scene.dialed) == WEFT_OK);
        scene_close(&scene);
        side_close(side);
        check_nothing_held(before);
    }
    CHECK(nth > 4);
}

TEST(the_client_finds_a_worker_that_lacks_the_listeners_transport, .sides = 1, .manual = true,
     .needs = HOST_KERNEL, .unconnected = true)
{
    static const char *const names[] = {"shm", "tcp", "udp"};
    weft_worker_options all = {.transports = "shm,tcp,udp"};
    side_open(side, NULL);
    weft_listener *listener = side_listen(side, NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct side *target = companion_open(side, &(weft_worker_options){.transports = names[i]});
        struct side *client = companion_open(side, &all);
        weft_endpoint *dialed, *accepted;
        weft_request *request;
        CHECK_OK(weft_dial(client->worker, published_listener(), NULL, &dialed));
        while (weft_listener_next(listener, 0, &request) != WEFT_OK)
            turn(client);
        CHECK_OK(weft_accept_on(target->worker, request, NULL, 0, &accepted));
        CHECK_OK(flush_endpoint(client, dialed));
        weft_endpoint_info info;
        weft_endpoint_query(dialed, &info);
        CHECK_CONTAINS(info.transport, names[i]);
    }
}
