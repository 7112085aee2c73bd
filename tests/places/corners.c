/* Paths that ordinary traffic seldom takes: closes that are called off, and bad addresses. */
#include "places.h"

#include <string.h>

enum { TAG = 3 };

/* Rank 0 makes no call between the two meetings, so rank 1's closes stay open. */
static void receive_after_a_pause(struct side *side, unsigned count, size_t length)
{
    meet(side);
    meet_idle(side);
    meet_idle(side);
    for (unsigned i = 0; i < count; i++)
        CHECK_OK(recv_message(side, NULL, TAG, length));
}

static void begin_pause(struct side *side)
{
    CHECK_OK(flush_endpoint(side, side->peer));
    meet(side);
    meet_idle(side);
}

TEST(connecting_again_turns_a_waiting_close_into_a_flush, .needs = PROCESSES)
{
    size_t length = large_size(side);
    if (side->rank == 0) {
        receive_after_a_pause(side, 2, length);
        return;
    }
    struct transfer first, close;
    begin_pause(side);
    start_send(&first, side->peer, TAG, length);
    close.started = weft_endpoint_close(side->peer, track(&close));
    CHECK_STATUS(close.started, WEFT_PENDING);
    CHECK(side_connect(side, 0) == side->peer);
    meet_idle(side);
    CHECK_OK(settle(side, &close));
    CHECK_OK(settle(side, &first));
    CHECK_OK(send_message(side, side->peer, TAG, length));
}

TEST(a_second_close_covers_what_was_sent_since_the_first, .needs = PROCESSES)
{
    if (side->rank == 0) {
        receive_after_a_pause(side, 1, 100);
        return;
    }
    struct transfer send, closes[2];
    begin_pause(side);
    closes[0].started = weft_endpoint_close(side->peer, track(&closes[0]));
    weft_endpoint *again = side_connect(side, 0);
    start_send(&send, again, TAG, 100);
    closes[1].started = weft_endpoint_close(again, track(&closes[1]));
    meet_idle(side);
    CHECK_OK(settle(side, &closes[1]));
    CHECK(send.op.status == WEFT_OK && closes[0].op.status == WEFT_OK);
    settle(side, &send);
    settle(side, &closes[0]);
}

TEST(a_close_that_times_out_spares_an_endpoint_in_use_again, .needs = PROCESSES)
{
    if (side->rank == 0) {
        receive_after_a_pause(side, 1, 100);
        return;
    }
    weft_op close = {.timeout_ms = 50};
    begin_pause(side);
    CHECK_STATUS(weft_endpoint_close(side->peer, &close), WEFT_PENDING);
    weft_progress(side->worker);
    weft_endpoint *again = side_connect(side, 0);
    CHECK_STATUS(finish(side, &close), WEFT_ERR_TIMEOUT);
    meet_idle(side);
    CHECK_OK(send_message(side, again, TAG, 100));
    CHECK_OK(flush_endpoint(side, again));
}

TEST(a_bad_address_to_dial_is_named_without_its_secret, .sides = 1, .unconnected = true)
{
    char text[1000];
    weft_endpoint *endpoint;
    weft_address_format(side_address(0), text);
    CHECK_STATUS(weft_dial(side->worker, text, NULL, &endpoint), WEFT_ERR_INVALID);
    CHECK_CONTAINS(weft_last_error(), "\"weft:...\": this is a worker's address");

    memset(text, 'a', sizeof text);
    memcpy(text + sizeof text - 3, ":1", 3);
    CHECK_STATUS(weft_dial(side->worker, text, NULL, &endpoint), WEFT_ERR_INVALID);
    CHECK_CONTAINS(weft_last_error(), "too long");
}
