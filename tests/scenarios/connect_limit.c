/* Many dials at once: the cap on those in flight, and telling their failures apart. */
#include "support/traffic.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum fate { ACCEPTED, REFUSED, REJECTED, IGNORED, ABANDONED };

struct place {
    char text[160];
};

/* The addresses of a listener that is open and of one that has closed, on every side. */
static weft_listener *open_and_closed(struct side *side, const weft_listen_options *options,
                                      struct place places[2])
{
    weft_listener *listeners[2] = {0};
    for (int i = 0; i < 2; i++) {
        if (side->rank == 0)
            listeners[i] = side_listen(side, NULL, options);
        meet(side);
        snprintf(places[i].text, sizeof places[i].text, "%s", published_listener());
        if (i && side->rank == 0)
            weft_listener_close(listeners[1]);
        meet(side);
    }
    return listeners[0];
}

static weft_endpoint *dial(struct side *side, const struct place places[2], enum fate fate,
                           uint32_t number, int timeout_ms)
{
    uint32_t data[] = {fate, number};
    weft_dial_options options = {data, sizeof data, .timeout_ms = timeout_ms};
    weft_endpoint *endpoint;
    CHECK_OK(weft_dial(side->worker, places[fate == REFUSED].text, &options, &endpoint));
    return endpoint;
}

static uint32_t field_of(const weft_request *request, size_t index)
{
    uint32_t data[2];
    size_t length;
    memcpy(data, weft_request_data(request, &length), sizeof data);
    return data[index];
}

TEST(no_more_dials_than_the_cap_are_in_flight, .needs = PROCESSES, .options.connect_limit = 3)
{
    enum { CAP = 3, WAVES = 3 };
    struct place places[2];
    weft_listener *listener = open_and_closed(side, NULL, places);
    weft_endpoint *endpoints[CAP * WAVES];
    for (uint32_t i = 0; side->rank && i < CAP * WAVES; i++)
        endpoints[i] = dial(side, places, ACCEPTED, i, stretched(30000));
    for (size_t i = 0; side->rank && i < CAP * WAVES; i++)
        CHECK_OK(flush_endpoint(side, endpoints[i]));
    for (size_t wave = 0; side->rank == 0 && wave < WAVES; wave++) {
        weft_request *requests[CAP + 1];
        for (size_t i = 0; i < CAP; i++) {
            CHECK_OK(weft_listener_next(listener, WEFT_FOREVER, &requests[i]));
            CHECK_EQUAL(field_of(requests[i], 1) / CAP, wave);
        }
        CHECK_STATUS(weft_listener_next(listener, 50, &requests[CAP]), WEFT_ERR_TIMEOUT);
        for (size_t i = 0; i < CAP; i++)
            CHECK_OK(weft_accept(requests[i], NULL, 0, &endpoints[i]));
    }
}

struct doorman {
    uint32_t last_accepted;
};

static void answer_by_fate(void *context, weft_request *request)
{
    struct doorman *doorman = context;
    weft_endpoint *endpoint;
    enum fate fate = field_of(request, 0);
    if (fate == ACCEPTED) {
        CHECK(field_of(request, 1) >= doorman->last_accepted);
        doorman->last_accepted = field_of(request, 1);
    }
    if (fate == REJECTED)
        CHECK_OK(weft_reject(request, NULL, 0));
    else if (fate != IGNORED)
        CHECK(weft_accept(request, NULL, 0, &endpoint) == WEFT_OK || fate == ABANDONED);
}

static const weft_status outcomes[] = {[ACCEPTED] = WEFT_OK,
                                       [REFUSED] = WEFT_ERR_REFUSED,
                                       [REJECTED] = WEFT_ERR_REJECTED,
                                       [IGNORED] = WEFT_ERR_TIMEOUT};

TEST(dials_behind_failed_and_abandoned_ones_proceed_in_order, .needs = PROCESSES,
     .options.connect_limit = 1)
{
    static const enum fate fates[] = {ABANDONED, ACCEPTED, REFUSED, ABANDONED, REJECTED, ACCEPTED};
    struct doorman doorman = {0};
    struct place places[2];
    open_and_closed(side, &(weft_listen_options){answer_by_fate, .context = &doorman}, places);
    for (uint32_t wave = 0; side->rank && wave < scaled(40); wave++) {
        weft_endpoint *endpoints[COUNT_OF(fates)];
        for (uint32_t i = 0; i < COUNT_OF(fates); i++)
            endpoints[i] = dial(side, places, fates[i], wave * 100 + i, stretched(30000));
        for (size_t i = 0; i < COUNT_OF(fates); i++) {
            if (fates[i] != ABANDONED)
                continue;
            for (uint32_t turns = wave % 8; turns; turns--)
                weft_worker_wait(side->worker, 1);
            weft_endpoint_abort(endpoints[i]);
            weft_endpoint_close(endpoints[i], NULL);
        }
        for (size_t i = 0; i < COUNT_OF(fates); i++) {
            note("wave %u, dial %zu", wave, i);
            if (fates[i] != ABANDONED) {
                CHECK_STATUS(flush_endpoint(side, endpoints[i]), outcomes[fates[i]]);
                weft_endpoint_close(endpoints[i], NULL);
            }
        }
    }
    meet(side);
}

TEST(hundreds_of_failing_dials_leave_a_ping_pong_running, .needs = PROCESSES,
     .options.connect_limit = 1000)
{
    size_t count = 3 * scaled(100), rounds = scaled(200);
    struct place places[2];
    open_and_closed(side, &(weft_listen_options){.on_request = answer_by_fate}, places);
    weft_endpoint **endpoints = allocate(count, sizeof(weft_endpoint *));
    for (uint32_t i = 0; side->rank && i < count; i++) {
        enum fate fate = REFUSED + i % 3;
        endpoints[i] = dial(side, places, fate, i, fate == IGNORED && i < 30 ? 300 : 3600000);
    }
    for (size_t round = 0; round < rounds; round++)
        exchange(side, side->peer);

    /* The ping-pong has ended with most of the ignored dials still waiting. */
    for (size_t i = 0; side->rank && i < count; i++) {
        enum fate fate = REFUSED + i % 3;
        note("dial %zu", i);
        if (fate == IGNORED && i >= 30)
            CHECK_STATUS(weft_endpoint_status(endpoints[i]), WEFT_PENDING);
        else
            CHECK_STATUS(await_failure(side, endpoints[i]), outcomes[fate]);
    }
    free(endpoints);
}

TEST(a_dial_with_no_route_is_unreachable, .sides = 1, .manual = true, .unconnected = true,
     .needs = HOST_KERNEL | OWN_NAMESPACE)
{
    weft_endpoint *endpoint;
    CHECK(unshare(CLONE_NEWNET) == 0); /* not even loopback is up in there */
    side_open(side, NULL);
    CHECK_STATUS(weft_dial_wait(side->worker, "127.0.0.1:4000", NULL, &endpoint),
                 WEFT_ERR_UNREACHABLE);
    CHECK_CONTAINS(weft_last_error(), "127.0.0.1:4000");
}
