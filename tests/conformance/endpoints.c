/* Endpoints made from a worker's address: handles, closing, aborting and failure callbacks. */
#include "support/traffic.h"

#include <stdio.h>
#include <string.h>

TEST(an_address_survives_being_written_as_text)
{
    char text[WEFT_ADDRESS_TEXT_SIZE], padded[WEFT_ADDRESS_TEXT_SIZE + 8];
    weft_address parsed, own;
    weft_endpoint *endpoint;
    weft_address_format(side_address(!side->rank), text);
    CHECK(strncmp(text, "weft:", 5) == 0 && !strpbrk(text, " \t\r\n"));
    snprintf(padded, sizeof padded, " \t%s\r\n", text);
    CHECK_OK(weft_address_parse(padded, &parsed));
    CHECK(memcmp(&parsed, side_address(!side->rank), sizeof parsed) == 0);
    CHECK_OK(weft_worker_reaches(side->worker, &parsed));
    CHECK_OK(weft_connect(side->worker, &parsed, &endpoint));
    exchange(side, endpoint);
    CHECK_OK(weft_worker_address(side->worker, &own));
    CHECK(memcmp(&own, side_address(side->rank), sizeof own) == 0);
}

TEST(the_connection_is_made_on_first_use, .needs = PROCESSES)
{
    weft_endpoint_info info;
    size_t length = 1;
    run_for(side, 10);
    weft_endpoint_query(side->peer, &info);
    CHECK_STATUS(weft_endpoint_status(side->peer), WEFT_PENDING);
    CHECK(!*info.transport && !info.counters.connections && !*weft_endpoint_error(side->peer));
    meet_idle(side);
    exchange(side, side->peer);
    CHECK_OK(weft_endpoint_status(side->peer));
    weft_endpoint_data(side->peer, &length);
    CHECK_EQUAL(length, 0);
}

TEST(handles_to_one_peer_are_one_pointer_counted)
{
    CHECK(side_connect(side, !side->rank) == side->peer);
    CHECK(weft_endpoint_retain(side->peer) == side->peer);
    struct transfer receive;
    start_recv(&receive, side, side->peer, side->rank, 8);
    CHECK_OK(close_endpoint(side, side->peer));
    CHECK_STARTED(weft_endpoint_close(side->peer, NULL));
    meet(side);
    CHECK_OK(send_message(side, side->peer, !side->rank, 8));
    CHECK_OK(settle(side, &receive));
}

TEST(the_last_close_cancels_receives_for_that_peer_alone, .needs = PROCESSES)
{
    exchange(side, side->peer);
    if (side->rank) {
        struct transfer directed, any;
        start_recv(&directed, side, side->peer, 1, 8);
        start_recv(&any, side, NULL, 2, 8);
        CHECK_OK(close_endpoint(side, side->peer));
        CHECK_STATUS(settle(side, &directed), WEFT_ERR_CANCELED);
        CHECK_STATUS(any.op.status, WEFT_PENDING);
        tell(side, 0, 0);
        CHECK_OK(settle(side, &any));
    } else {
        /* An endpoint from weft_connect() outlives the other side's close. */
        hear(side, 1);
        CHECK_OK(send_message(side, side->peer, 2, 8));
    }
}

TEST(a_closed_peer_can_be_connected_again, .needs = PROCESSES)
{
    for (size_t round = 0; round < scaled(100); round++) {
        exchange(side, side->peer);
        if (round % 3 != (size_t)side->rank) {
            if (round % 2)
                CHECK_OK(close_endpoint(side, side->peer));
            else
                CHECK_STARTED(weft_endpoint_close(side->peer, NULL));
            side->peer = side_connect(side, !side->rank);
        }
    }
}

struct witness {
    struct failures failures;
    struct transfer open[3];
};

static void check_all_ended(void *context, weft_endpoint *endpoint, weft_status cause)
{
    struct witness *witness = context;
    for (size_t i = 0; i < COUNT_OF(witness->open); i++)
        CHECK_EQUAL(witness->open[i].callbacks, 1);
    record_failure(&witness->failures, endpoint, cause);
}

TEST(an_abort_ends_every_operation_and_then_calls_back_once)
{
    exchange(side, side->peer);
    meet(side);
    if (side->rank == 0)
        return;
    struct witness witness = {0};
    CHECK(!weft_endpoint_context(side->peer));
    weft_endpoint_on_failure(side->peer, check_all_ended, &witness);
    CHECK(weft_endpoint_context(side->peer) == &witness);
    start_recv(&witness.open[0], side, side->peer, 1, 8);
    start_send(&witness.open[1], side->peer, 2, large_size(side));
    start_send_with(&witness.open[2], side->peer, 3, 8,
                    (weft_send_options){.flags = WEFT_SYNCHRONOUS});
    weft_endpoint_abort(side->peer);
    weft_endpoint_abort(side->peer);
    CHECK_STATUS(weft_endpoint_status(side->peer), WEFT_ERR_CANCELED);
    CHECK_EQUAL(witness.failures.count, 0);
    while (!witness.failures.count)
        step(side);
    for (size_t i = 0; i < COUNT_OF(witness.open); i++)
        CHECK_STATUS(settle(side, &witness.open[i]), WEFT_ERR_CANCELED);
    CHECK_STATUS(send_message(side, side->peer, 4, 8), WEFT_ERR_CANCELED);
    CHECK(*weft_endpoint_error(side->peer));
    run_for(side, 10);
    CHECK(witness.failures.count == 1 && witness.failures.endpoint == side->peer);
    CHECK_STATUS(close_endpoint(side, side->peer), WEFT_ERR_CANCELED);
}

TEST(a_failed_peer_gets_a_fresh_endpoint, .needs = PROCESSES, .short_timeout = true)
{
    for (int round = 0; round < 4; round++) {
        exchange(side, side->peer);
        meet(side);
        weft_endpoint *old = side->peer;
        if (side->rank == round % 2)
            weft_endpoint_abort(old);
        CHECK(await_failure(side, old) < 0);
        meet(side);
        side->peer = side_connect(side, !side->rank);
        CHECK(side->peer != old);
        weft_endpoint_close(old, NULL);
    }
    exchange(side, side->peer);
}

TEST(the_workers_callback_serves_endpoints_without_their_own, .sides = 3, .manual = true,
     .short_timeout = true)
{
    struct failures general = {0}, own = {0};
    side_open(side, &(weft_worker_options){.on_failure = record_failure, .context = &general});
    meet(side);
    if (side->rank) {
        exchange(side, side_connect(side, 0));
        hear(side, 0);
        side_leave(side);
    }
    weft_endpoint *plain = side_connect(side, 1), *special = side_connect(side, 2);
    weft_endpoint_on_failure(special, record_failure, &own);
    exchange(side, plain);
    exchange(side, special);
    CHECK_OK(flush_endpoint(side, plain));
    CHECK_OK(flush_endpoint(side, special));
    tell(side, 1, 0);
    tell(side, 2, 0);
    while (!general.count || !own.count)
        step(side);
    CHECK(general.count == 1 && general.endpoint == plain);
    CHECK(own.count == 1 && own.endpoint == special);
    side_close(side);
}

TEST(messages_that_arrived_outlive_their_sender, .needs = PROCESSES, .short_timeout = true)
{
    if (side->rank) {
        for (uint64_t tag = 0; tag < 3; tag++)
            CHECK_OK(send_message(side, side->peer, tag, 100));
        CHECK_OK(flush_endpoint(side, side->peer));
        side_leave(side);
    }
    weft_status cause = await_failure(side, side->peer);
    weft_filter filter = {.source = side->peer};
    weft_message *message;
    weft_envelope envelope;
    CHECK_OK(recv_message(side, side->peer, 0, 100));
    CHECK_OK(recv_message(side, NULL, 1, 100));
    CHECK_OK(weft_claim(side->worker, &filter, &message));
    CHECK_STATUS(weft_probe(side->worker, &filter, &envelope), cause);
    CHECK_STATUS(recv_message(side, side->peer, 3, 100), cause);
    weft_endpoint_close(side->peer, NULL);
    run_for(side, 5);
    CHECK_STATUS(weft_endpoint_status(message->envelope.sender), cause);
    weft_message_release(message);
}

TEST(a_worker_that_has_gone_cannot_be_reached, .needs = PROCESSES, .short_timeout = true,
     .unconnected = true)
{
    if (side->rank)
        side_leave(side);
    side_await_exit(side, 1);
    weft_status cause = send_message(side, side->peer, 1, 8);
    CHECK(cause == WEFT_ERR_REFUSED || cause == WEFT_ERR_UNREACHABLE || cause == WEFT_ERR_TIMEOUT);
    CHECK_STATUS(weft_endpoint_status(side->peer), cause);
    CHECK_CONTAINS(weft_endpoint_error(side->peer), transport_name());
}

TEST(every_side_talks_to_every_other, .sides = 6, .needs = PROCESSES)
{
    struct transfer sends[SIDES_MAX];
    size_t size = device_of(side).frame_limit + 1;
    int count = side->count;
    for (int i = 1; i < count; i++)
        start_send(&sends[i], side_connect(side, (side->rank + i) % count), side->rank, size);
    for (int i = 1; i < count; i++) {
        int rank = (side->rank + i) % count;
        CHECK_OK(recv_message(side, side_connect(side, rank), rank, size));
    }
    for (int i = 1; i < count; i++)
        CHECK_OK(settle(side, &sends[i]));
}

TEST(a_borrowed_sender_can_be_retained_and_let_go, .manual = true)
{
    side_open(side, NULL);
    meet(side);
    if (side->rank) {
        weft_endpoint *server = side_connect(side, 0);
        for (int round = 0; round < 2; round++) {
            CHECK_OK(send_message(side, server, 1, 8));
            CHECK_OK(recv_message(side, server, 2, 8));
        }
        return;
    }
    for (int round = 0; round < 2; round++) {
        weft_endpoint *client = weft_endpoint_retain(await_message(side, 1).sender);
        run_for(side, 5);
        CHECK_OK(recv_message(side, client, 1, 8));
        CHECK_OK(send_message(side, client, 2, 8));
        CHECK_OK(close_endpoint(side, client));
    }
}

/* Each close is overtaken by the next connect, at every stage of closing. */
TEST(messages_keep_their_order_through_closes_and_connects, .manual = true)
{
    enum { BATCH = 4 };
    side_open(side, NULL);
    meet(side);
    for (uint64_t first = 0; first < BATCH * scaled(200); first += BATCH) {
        struct transfer sends[BATCH], closes[BATCH];
        note("from message %zu", (size_t)first);
        if (side->rank == 0) {
            for (uint64_t i = 0; i < BATCH; i++)
                CHECK_OK(recv_message(side, NULL, 1, (first + i) % 1000));
            continue;
        }
        for (uint64_t i = 0; i < BATCH; i++) {
            weft_endpoint *server = side_connect(side, 0);
            start_send(&sends[i], server, 1, (first + i) % 1000);
            closes[i].started = weft_endpoint_close(server, track(&closes[i]));
            for (uint64_t steps = random_below(side, 8); steps && closes[i].op.status > 0; steps--)
                step(side);
        }
        for (size_t i = 0; i < BATCH; i++) {
            CHECK_OK(settle(side, &sends[i]));
            CHECK_OK(settle(side, &closes[i]));
        }
    }
}
