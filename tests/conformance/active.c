/* Active messages: sent, packed, placed and kept. Rank 0 handles them. */
#include "support/traffic.h"

#include <stdlib.h>
#include <string.h>

static void set_handler(struct side *side, unsigned id, weft_am_handler handler)
{
    if (side->rank == 0)
        CHECK_OK(weft_am_set_handler(side->worker, id, &handler));
    meet(side);
}

/* Expects one message for each size, in order. */
struct expectation {
    struct side *side;
    struct sizes sizes;
    size_t handled, placed, abandoned;
    uint8_t *buffer; /* that `place` gave out */
    bool declines;
    weft_message *kept[SIZES_MAX];
};

static size_t header_length(size_t index)
{
    static const size_t lengths[] = {0, 1, 8, 41, WEFT_AM_HEADER_MAX - 1, WEFT_AM_HEADER_MAX, 0};
    return lengths[index % COUNT_OF(lengths)];
}

static void check_header(const struct expectation *expected, const weft_message *message,
                         size_t index)
{
    note("%zu bytes, header %zu", expected->sizes.at[index], header_length(index));
    CHECK(message->envelope.sender == expected->side->peer);
    CHECK_EQUAL(message->envelope.tag, WEFT_AM_HANDLERS - 1);
    CHECK_EQUAL(message->envelope.length, expected->sizes.at[index]);
    CHECK_EQUAL(message->header_length, header_length(index));
    CHECK_FILLED(message->header, message->header_length, ~index);
}

static void handle(void *context, const weft_message *message)
{
    struct expectation *expected = context;
    check_header(expected, message, expected->handled);
    CHECK_FILLED(message->payload, message->envelope.length, expected->handled++);
    CHECK_EQUAL(weft_progress(expected->side->worker), 0);
    CHECK_EQUAL(message->envelope.flags, expected->buffer ? WEFT_PLACED : 0);
    if (expected->buffer) {
        CHECK(message->payload == expected->buffer);
        buffer_free(expected->buffer, message->envelope.length);
        expected->buffer = NULL;
    }
}

static void *place(void *context, const weft_message *message)
{
    struct expectation *expected = context;
    check_header(expected, message, expected->handled);
    CHECK(!message->payload && !expected->buffer);
    expected->placed++;
    if (!expected->declines)
        expected->buffer = buffer_new(message->envelope.length);
    return expected->buffer;
}

static void abandon(void *context, void *buffer)
{
    struct expectation *expected = context;
    CHECK(buffer == expected->buffer);
    buffer_free(buffer, expected->sizes.at[expected->handled]);
    expected->buffer = NULL;
    expected->abandoned++;
}

static void keep(void *context, const weft_message *message)
{
    struct expectation *expected = context;
    expected->kept[expected->handled++] = weft_am_keep(message);
}

static void move_each(struct side *side, struct expectation *expected, weft_am_handler handler)
{
    size_t count = expected->sizes.count;
    handler.context = expected;
    set_handler(side, WEFT_AM_HANDLERS - 1, handler);
    if (side->rank == 0) {
        while (expected->handled < count)
            step(side);
        return;
    }
    struct transfer *sends = allocate(count, sizeof *sends);
    uint8_t *headers = allocate(count, WEFT_AM_HEADER_MAX);
    for (size_t i = 0; i < count; i++) {
        uint8_t *header = headers + i * WEFT_AM_HEADER_MAX;
        fill(header, header_length(i), ~i);
        weft_op *op = track_buffer(&sends[i], TRANSFER_OUT, expected->sizes.at[i], i);
        sends[i].started = weft_am_send(side->peer, WEFT_AM_HANDLERS - 1, header, header_length(i),
                                        sends[i].buffer, sends[i].length, op);
    }
    for (size_t i = 0; i < count; i++) {
        CHECK_OK(settle(side, &sends[i]));
        memset(headers + i * WEFT_AM_HEADER_MAX, 0, WEFT_AM_HEADER_MAX);
    }
    free(headers);
    free(sends);
}

TEST(every_size_is_handled_in_order)
{
    struct expectation expected = {side, .sizes = all_sizes(side)};
    move_each(side, &expected, (weft_am_handler){.handle = handle});
}

TEST(a_large_payload_lands_where_the_handler_places_it)
{
    struct expectation expected = {side, .sizes = all_sizes(side)};
    move_each(side, &expected, (weft_am_handler){handle, place, .abandon = abandon});
    CHECK(side->rank || (expected.placed && !expected.abandoned));
}

TEST(a_handler_may_decline_to_place)
{
    struct expectation expected = {side, .sizes = few_sizes(side), .declines = true};
    move_each(side, &expected, (weft_am_handler){handle, place, .abandon = abandon});
    CHECK(side->rank || (expected.placed && !expected.abandoned));
}

TEST(kept_messages_stay_whole_until_released)
{
    struct expectation expected = {side, .sizes = all_sizes(side)};
    move_each(side, &expected, (weft_am_handler){.handle = keep});
    exchange(side, side->peer);
    for (size_t i = 0; i < expected.handled; i++) {
        CHECK(expected.kept[i]);
        check_header(&expected, expected.kept[i], i);
        CHECK_FILLED(expected.kept[i]->payload, expected.sizes.at[i], i);
        weft_message_release(expected.kept[i]);
    }
}

TEST(a_placed_buffer_is_given_back_if_the_sender_dies, .needs = PROCESSES, .short_timeout = true)
{
    struct expectation expected = {side, .sizes = {1, .at = {64 * MIB}}};
    set_handler(side, WEFT_AM_HANDLERS - 1,
                (weft_am_handler){handle, place, abandon, .context = &expected});
    exchange(side, side->peer);
    if (side->rank) {
        weft_op op = {0};
        void *payload = allocate(64, MIB);
        weft_am_send(side->peer, WEFT_AM_HANDLERS - 1, NULL, 0, payload, 64 * MIB, &op);
        hear(side, 0);
        check_failed("the sender should have been killed");
    }
    while (!expected.placed)
        step(side);
    side_kill(1);
    CHECK(await_failure(side, side->peer) < 0);
    while (!expected.abandoned)
        step(side);
    CHECK_EQUAL(expected.handled, 0);
}

static size_t pack_half(void *context, void *buffer, size_t capacity)
{
    size_t *packs = context;
    fill(buffer, capacity - capacity / 2 * (*packs % 2), *packs);
    return capacity - capacity / 2 * ((*packs)++ % 2);
}

static size_t pack_capacity(size_t index)
{
    static const size_t capacities[] = {0, 1, 8, 100, WEFT_TRY_MAX, 4000, 9000, WEFT_AM_PACK_MAX,
                                        5};
    return capacities[index % COUNT_OF(capacities)];
}

static void check_packed(void *context, const weft_message *message)
{
    size_t *handled = context, capacity = pack_capacity(*handled);
    CHECK_EQUAL(message->header_length, 0);
    CHECK_EQUAL(message->envelope.length, capacity - capacity / 2 * (*handled % 2));
    CHECK_FILLED(message->payload, message->envelope.length, (*handled)++);
}

TEST(packing_happens_once_before_the_call_returns)
{
    size_t count = 18 + scaled(900), done = 0;
    set_handler(side, 0, (weft_am_handler){check_packed, .context = &done});
    while (side->rank == 0 && done < count)
        step(side);
    if (side->rank == 0)
        return;
    /* The first half queues behind the greeting; the second starts on an idle link. */
    struct transfer *sends = allocate(count, sizeof *sends);
    for (size_t i = 0; i < count; i++) {
        if (i == count / 2)
            CHECK_OK(flush_endpoint(side, side->peer));
        sends[i].started =
            weft_am_pack(side->peer, 0, pack_capacity(i), pack_half, &done, track(&sends[i]));
        CHECK_EQUAL(done, i + 1);
    }
    for (size_t i = 0; i < count; i++)
        CHECK_OK(settle(side, &sends[i]));
    free(sends);
}

TEST(messages_without_an_operation_are_whole_or_not_started)
{
    struct inbox inbox = {0};
    if (side->rank == 0)
        inbox_open(&inbox, side);
    meet(side);
    uint8_t payload[WEFT_TRY_MAX - sizeof(uint64_t)];
    for (uint64_t i = 0; side->rank && i < scaled(20000); i++) {
        size_t length = sizeof payload - i % (sizeof payload + 1);
        weft_status status;
        fill(payload, length, i);
        while ((status = weft_am_send(side->peer, INBOX_HANDLER, &i, sizeof i, payload, length,
                                      NULL)) == WEFT_ERR_AGAIN)
            step(side);
        CHECK_OK(status);
    }
    if (side->rank)
        CHECK_OK(flush_endpoint(side, side->peer));
    meet(side);
    CHECK_EQUAL(inbox.count, side->rank ? 0 : scaled(20000));
}

/* Each active message is sent just after the tagged message that its header names. */
static void check_between_tagged(void *context, const weft_message *message)
{
    struct expectation *expected = context;
    weft_filter filter = {.tag = expected->handled, .mask = WEFT_TAG_EXACT};
    weft_envelope envelope;
    CHECK_FILLED(message->payload, message->envelope.length, expected->handled++);
    CHECK_OK(weft_probe(expected->side->worker, &filter, &envelope));
    filter.tag++;
    CHECK_STATUS(weft_probe(expected->side->worker, &filter, &envelope), WEFT_ERR_NO_MESSAGE);
}

TEST(active_and_tagged_messages_share_one_order)
{
    struct expectation expected = {side, .sizes = few_sizes(side)};
    size_t kinds = expected.sizes.count, count = kinds * kinds;
    set_handler(side, INBOX_HANDLER, (weft_am_handler){check_between_tagged, .context = &expected});
    if (side->rank == 0) {
        while (expected.handled < count)
            step(side);
        for (size_t i = 0; i < count; i++)
            CHECK_OK(recv_message(side, NULL, i, expected.sizes.at[i % kinds]));
        return;
    }
    struct transfer *sends = allocate(2 * count, sizeof *sends);
    for (size_t i = 0; i < count; i++) {
        start_send(&sends[2 * i], side->peer, i, expected.sizes.at[i % kinds]);
        start_active(&sends[2 * i + 1], side->peer, expected.sizes.at[i / kinds], i);
    }
    for (size_t i = 0; i < 2 * count; i++)
        CHECK_OK(settle(side, &sends[i]));
    free(sends);
}

static void reply(void *context, const weft_message *message)
{
    start_send(context, message->envelope.sender, 9, message->envelope.length);
}

TEST(a_handler_can_answer_a_sender_it_never_connected_to, .manual = true)
{
    struct transfer transfer = {0};
    side_open(side, NULL);
    set_handler(side, INBOX_HANDLER, (weft_am_handler){reply, .context = &transfer});
    if (side->rank) {
        weft_endpoint *server = side_connect(side, 0);
        start_active(&transfer, server, large_size(side), 0);
        CHECK_OK(recv_message(side, server, 9, large_size(side)));
    }
    while (!transfer.buffer)
        step(side);
    CHECK_OK(settle(side, &transfer));
}

TEST(a_message_without_a_handler_fails_its_senders_endpoint)
{
    struct inbox inbox;
    if (side->rank == 0) {
        inbox_open(&inbox, side);
        CHECK_OK(weft_am_set_handler(side->worker, INBOX_HANDLER, NULL));
    }
    meet(side);
    if (side->rank) {
        struct transfer send;
        start_active(&send, side->peer, 8, 0);
        settle(side, &send);
        CHECK(await_failure(side, side->peer) < 0);
        CHECK_CONTAINS(weft_endpoint_error(side->peer), "handler");
    }
    meet(side);
}

TEST(a_placed_buffer_is_given_back_if_the_sender_cancels, .needs = PROCESSES)
{
    size_t size = slowdown() < 10 ? 64 * MIB : 16 * MIB;
    struct expectation expected = {side, .sizes = {1, .at = {size}}};
    set_handler(side, WEFT_AM_HANDLERS - 1,
                (weft_am_handler){handle, place, abandon, .context = &expected});
    exchange(side, side->peer);
    if (side->rank) {
        struct transfer send;
        weft_op *op = track_buffer(&send, TRANSFER_OUT, size, 0);
        send.started =
            weft_am_send(side->peer, WEFT_AM_HANDLERS - 1, NULL, 0, send.buffer, size, op);
        hear(side, 0);
        CHECK(weft_cancel(side->worker, op));
        CHECK_STATUS(settle(side, &send), WEFT_ERR_CANCELED);
        tell(side, 0, 0);
    } else {
        while (!expected.placed)
            step(side);
        tell(side, 1, 0);
        hear_idle(side, 1);
    }
    exchange(side, side->peer);
    CHECK(side->rank || (expected.abandoned == 1 && !expected.handled));
}
