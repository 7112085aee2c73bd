/* Connects that cross, follow each other, or have work queued behind them. */
#include "support/mix.h"

static uint64_t greetings(struct side *side)
{
    weft_counters counters;
    CHECK_OK(weft_worker_counters(side->worker, NULL, &counters));
    return counters.connections;
}

static void cross(struct side *side)
{
    enum { COUNT = 3 };
    struct transfer sends[COUNT], receive;
    weft_endpoint *peer = side_connect(side, !side->rank);
    for (uint64_t turns = random_below(side, 3); turns; turns--)
        weft_progress(side->worker);
    for (size_t i = 0; i < COUNT; i++)
        start_send(&sends[i], peer, 1, 8 + i);
    if (side->meetings % 3 == 0) /* surely both have started before either hears of the other */
        meet_idle(side);
    for (size_t i = 0; i < COUNT; i++) {
        start_recv(&receive, side, NULL, 1, 100);
        CHECK_OK(settle(side, &receive));
        CHECK(receive.op.received.sender == peer);
        CHECK_EQUAL(receive.op.received.length, 8 + i);
    }
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(settle(side, &sends[i]));
    CHECK_OK(flush_endpoint(side, peer));
    meet(side);
    CHECK_STATUS(weft_probe(side->worker, &(weft_filter){0}, &receive.op.received),
                 WEFT_ERR_NO_MESSAGE);
    CHECK_OK(weft_endpoint_status(peer));
    CHECK_EQUAL(greetings(side), 1);
}

TEST(crossed_connects_give_one_connection, .manual = true, .seconds = 180)
{
    for (size_t round = 0; round < scaled(2000); round++) {
        note("round %zu", round);
        side_open(side, NULL);
        meet_idle(side);
        cross(side);
        meet_idle(side);
        side_close(side);
        if (round % 2)
            meet_idle(side);
    }
}

TEST(a_later_connect_reuses_the_connection_that_the_peer_made, .manual = true)
{
    side_open(side, NULL);
    meet(side);
    if (side->rank) {
        weft_endpoint *peer = side_connect(side, 0);
        CHECK_OK(send_message(side, peer, 1, 8));
        CHECK_OK(recv_message(side, peer, 2, 8));
    } else {
        CHECK_OK(recv_message(side, NULL, 1, 8));
        run_for(side, 20);
        weft_endpoint *peer = side_connect(side, 1);
        CHECK_OK(weft_endpoint_status(peer));
        CHECK_OK(send_message(side, peer, 2, 8));
    }
    meet(side);
    CHECK_EQUAL(greetings(side), 1);
}

TEST(a_later_connect_reuses_a_dialed_connection, .needs = PROCESSES)
{
    weft_endpoint *endpoint = dial_pair(side);
    CHECK(side_connect(side, !side->rank) == endpoint);
    exchange(side, endpoint);
    CHECK_EQUAL(greetings(side), 1);
}

static void accept_at_once(void *context, weft_request *request)
{
    CHECK_OK(weft_accept(request, NULL, 0, context));
}

static void queue_behind_the_greeting(struct side *side, bool dials)
{
    enum { COUNT = 50 };
    if (side->rank == 0) {
        struct sink sink;
        weft_endpoint *accepted;
        sink_open(&sink, side);
        if (dials)
            side_listen(side, NULL, &(weft_listen_options){accept_at_once, .context = &accepted});
        tell(side, 1, 0);
        hear_idle(side, 1);
        for (size_t i = 0; i < COUNT; i++)
            CHECK_OK(recv_message(side, NULL, 1, i * 100));
        hear(side, 1);
        sink_check(&sink, 1);
        sink_close(&sink, side);
        return;
    }
    struct transfer sends[COUNT], flush, close;
    struct burst burst;
    weft_endpoint *endpoint = side->peer;
    hear(side, 0);
    if (dials)
        CHECK_OK(weft_dial(side->worker, published_listener(), NULL, &endpoint));
    for (size_t i = 0; i < COUNT; i++) {
        start_send(&sends[i], endpoint, 1, i * 100);
        if (i == COUNT / 2)
            flush.started = weft_flush(endpoint, track(&flush));
    }
    burst_start(&burst, side, endpoint);
    CHECK_STATUS(weft_endpoint_status(endpoint), WEFT_PENDING);
    close.started = weft_endpoint_close(endpoint, track(&close));
    tell(side, 0, 0);
    CHECK_OK(settle(side, &close));
    CHECK(!burst_is_open(&burst) && flush.callbacks);
    CHECK_OK(burst_settle(&burst, side));
    CHECK_OK(settle(side, &flush));
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(settle(side, &sends[i]));
    tell(side, 0, 0);
}

TEST(work_and_a_close_queue_behind_a_connect, .needs = PROCESSES)
{
    queue_behind_the_greeting(side, false);
}

TEST(work_and_a_close_queue_behind_a_dial, .needs = PROCESSES)
{
    queue_behind_the_greeting(side, true);
}

TEST(work_queued_behind_a_rejected_dial_ends_with_the_cause, .needs = PROCESSES,
     .unconnected = true)
{
    if (side->rank == 0) {
        weft_request *request;
        weft_listener *listener = side_listen(side, NULL, NULL);
        tell(side, 1, 0);
        CHECK_OK(weft_listener_next(listener, WEFT_FOREVER, &request));
        CHECK_OK(weft_reject(request, NULL, 0));
        return;
    }
    struct burst burst;
    struct transfer receive;
    weft_endpoint *endpoint;
    hear(side, 0);
    CHECK_OK(weft_dial(side->worker, published_listener(), NULL, &endpoint));
    burst_start(&burst, side, endpoint);
    start_recv(&receive, side, endpoint, 1, 8);
    CHECK_STATUS(close_endpoint(side, endpoint), WEFT_ERR_REJECTED);
    CHECK_STATUS(settle(side, &receive), WEFT_ERR_REJECTED);
    burst_settle(&burst, side);
    for (size_t i = 0; i < BURST_OPERATIONS; i++)
        CHECK_STATUS(burst.operations[i].op.status, WEFT_ERR_REJECTED);
}

TEST(a_connect_waits_for_a_peer_that_is_only_busy, .needs = PROCESSES, .short_timeout = true)
{
    if (side->rank == 0)
        sleep_for(short_timeout_ms() * 3 / 2);
    exchange(side, side->peer);
}
