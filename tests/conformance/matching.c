/* Which receive gets which message; probes and claims. Rank 0 receives. */
#include "support/traffic.h"

static void start_filtered(struct transfer *transfer, struct side *side, weft_filter filter,
                           size_t length)
{
    weft_op *op = track_buffer(transfer, TRANSFER_RECEIVE, length, 0);
    transfer->started =
        weft_recvv(side->worker, &filter, &(struct iovec){transfer->buffer, length}, 1, op);
}

static weft_envelope receive(struct side *side, weft_filter filter)
{
    struct transfer transfer;
    start_filtered(&transfer, side, filter, 100);
    check_status("a receive", settle(side, &transfer), WEFT_OK);
    return transfer.op.received;
}

/* Every rank but 0 sends these tags; on return rank 0's worker has them all. */
static void deliver(struct side *side, const uint64_t *tags, size_t count)
{
    meet(side);
    for (size_t i = 0; side->rank && i < count; i++)
        CHECK_OK(send_message(side, side->peer, tags[i], i));
    if (side->rank)
        CHECK_OK(flush_endpoint(side, side->peer));
    meet(side);
}

TEST(a_receive_takes_the_oldest_message_that_fits_its_mask)
{
    static const uint64_t tags[] = {0x11, 0x21, 0x12, 0x22, 0x11, UINT64_C(1) << 63 | 0x11};
    deliver(side, tags, COUNT_OF(tags));
    if (side->rank)
        return;
    CHECK_EQUAL(receive(side, (weft_filter){.tag = 0xf2, .mask = 0x0f}).length, 2);
    CHECK_EQUAL(receive(side, (weft_filter){.tag = tags[5], .mask = WEFT_TAG_EXACT}).length, 5);
    CHECK_EQUAL(receive(side, (weft_filter){.tag = 0x2f, .mask = 0xf0}).length, 1);
    CHECK_EQUAL(receive(side, (weft_filter){.tag = 0x11, .mask = WEFT_TAG_EXACT}).length, 0);
    CHECK_EQUAL(receive(side, (weft_filter){.tag = 0x99}).length, 3);
    CHECK_EQUAL(receive(side, (weft_filter){0}).length, 4);
}

TEST(a_message_takes_the_oldest_receive_whatever_its_mask)
{
    static const uint64_t tags[] = {0x11, 0x11, 0x11, 0x11, 0x11, 0x77};
    const weft_filter filters[] = {{.tag = 0x77, .mask = WEFT_TAG_EXACT},
                                   {.tag = 0x01, .mask = 0x0f},
                                   {side->peer, .tag = 0x11, .mask = WEFT_TAG_EXACT},
                                   {0},
                                   {.tag = 0x11, .mask = WEFT_TAG_EXACT},
                                   {side->peer, .tag = 0x10, .mask = 0xf0}};
    struct transfer receives[COUNT_OF(filters)];
    bool receiver = side->rank == 0;
    for (size_t i = 0; receiver && i < COUNT_OF(filters); i++)
        start_filtered(&receives[i], side, filters[i], 100);
    deliver(side, tags, COUNT_OF(tags));
    for (size_t i = 0; receiver && i < COUNT_OF(filters); i++) {
        CHECK_OK(settle(side, &receives[i]));
        CHECK_EQUAL(receives[i].op.received.length, i ? i - 1 : 5);
    }
}

TEST(a_receive_for_one_source_ignores_the_others, .sides = 3, .needs = PROCESSES)
{
    static const uint64_t tags[] = {1, 1};
    deliver(side, tags, COUNT_OF(tags));
    for (size_t i = 0; side->rank == 0 && i < 4; i++) {
        weft_endpoint *source = side_connect(side, i % 3 ? 1 : 2);
        weft_envelope envelope = receive(side, (weft_filter){.source = source});
        CHECK(envelope.sender == source);
        CHECK_EQUAL(envelope.length, i / 2);
    }
}

TEST(channels_are_matched_apart)
{
    for (uint32_t i = 0; i < WEFT_CHANNELS; i++) {
        uint32_t channel = side->rank ? i : WEFT_CHANNELS - 1 - i;
        if (side->rank) {
            struct transfer send;
            start_send_with(&send, side->peer, channel, 8, (weft_send_options){.channel = channel});
            CHECK_OK(settle(side, &send));
        } else {
            CHECK_EQUAL(receive(side, (weft_filter){.channel = channel}).tag, channel);
        }
    }
}

TEST(a_probe_describes_a_message_and_leaves_it)
{
    struct sizes sizes = few_sizes(side);
    weft_envelope envelope;
    CHECK_STATUS(weft_probe(side->worker, &(weft_filter){0}, &envelope), WEFT_ERR_NO_MESSAGE);
    meet(side);
    for (size_t i = 0; i < sizes.count; i++) {
        if (side->rank) {
            struct transfer send;
            start_send_with(&send, side->peer, i, sizes.at[i],
                            (weft_send_options){.data = 42, .flags = WEFT_WITH_DATA});
            CHECK_OK(settle(side, &send));
            continue;
        }
        await_message(side, i);
        CHECK_OK(weft_probe(side->worker, &(weft_filter){.source = side->peer}, &envelope));
        CHECK(envelope.sender == side->peer && envelope.tag == i && envelope.data == 42);
        CHECK_EQUAL(envelope.length, sizes.at[i]);
        CHECK_STATUS(weft_probe(side->worker, &(weft_filter){.channel = 1}, &envelope),
                     WEFT_ERR_NO_MESSAGE);
        CHECK_OK(recv_message(side, NULL, i, sizes.at[i]));
    }
}

static weft_message *claim(struct side *side, uint64_t tag)
{
    weft_filter filter = {.tag = tag, .mask = WEFT_TAG_EXACT};
    weft_message *message, *again;
    await_message(side, tag);
    CHECK_OK(weft_claim(side->worker, &filter, &message));
    CHECK_STATUS(weft_claim(side->worker, &filter, &again), WEFT_ERR_NO_MESSAGE);
    CHECK(message->envelope.sender == side->peer && message->envelope.tag == tag);
    return message;
}

static void start_claimed(struct transfer *transfer, weft_message *message, size_t length)
{
    weft_op *op = track_buffer(transfer, TRANSFER_RECEIVE, length, 0);
    transfer->started =
        weft_message_recv(message, &(struct iovec){transfer->buffer, length}, 1, op);
}

TEST(a_claimed_message_is_received_truncated_or_discarded)
{
    struct sizes sizes = few_sizes(side);
    for (size_t i = 0; i < 6 * sizes.count; i++) {
        size_t size = sizes.at[i / 6];
        struct transfer transfer;
        note("%zu bytes, way %zu", size, i % 6);
        if (side->rank) {
            start_send_with(&transfer, side->peer, i, size,
                            (weft_send_options){.flags = i % 2 ? WEFT_SYNCHRONOUS : 0});
            CHECK_OK(settle(side, &transfer));
            continue;
        }
        weft_message *message = claim(side, i);
        CHECK_EQUAL(message->envelope.length, size);
        if (i % 3 == 0) {
            weft_message_release(message);
            continue;
        }
        size_t room = i % 3 == 1 ? size : size / 2;
        CHECK_STATUS(weft_message_recv(message, NULL, 2, track(&transfer)), WEFT_ERR_INVALID);
        start_claimed(&transfer, message, room);
        CHECK_STATUS(settle(side, &transfer), room < size ? WEFT_ERR_TRUNCATED : WEFT_OK);
        CHECK_EQUAL(transfer.op.received.length, size);
    }
}

enum { TAKEN_MAX = 12 };

struct taker {
    size_t count, wanted;
    struct transfer receives[TAKEN_MAX];
};

static bool take(weft_op *op, weft_message *message)
{
    struct taker *taker = op->context;
    CHECK(taker->count < taker->wanted);
    start_claimed(&taker->receives[taker->count++], message, message->envelope.length);
    return taker->count < taker->wanted;
}

TEST(a_standing_claim_takes_waiting_and_later_messages_in_order)
{
    struct sizes sizes = few_sizes(side);
    size_t total = 2 * sizes.count;
    if (side->rank) {
        struct transfer sends[TAKEN_MAX];
        for (size_t i = 0; i < total; i++) {
            if (i == sizes.count)
                hear(side, 0);
            start_send(&sends[i], side->peer, i, sizes.at[i % sizes.count]);
        }
        CHECK_OK(send_message(side, side->peer, total, 8));
        for (size_t i = 0; i < total; i++)
            CHECK_OK(settle(side, &sends[i]));
        return;
    }
    struct taker taker = {.wanted = total};
    weft_op op = {.context = &taker};
    await_message(side, sizes.count - 1);
    CHECK_STATUS(weft_claim_each(side->worker, &(weft_filter){0}, take, &op), WEFT_PENDING);
    CHECK_EQUAL(taker.count, sizes.count);
    tell(side, 1, 0);
    CHECK_OK(finish(side, &op));
    for (size_t i = 0; i < total; i++) {
        CHECK_OK(settle(side, &taker.receives[i]));
        CHECK_EQUAL(taker.receives[i].op.received.tag, i);
    }
    CHECK_OK(recv_message(side, NULL, total, 8));
}

TEST(a_standing_claim_has_its_place_among_the_receives)
{
    static const uint64_t tags[] = {1, 1, 1, 1};
    if (side->rank) {
        deliver(side, tags, COUNT_OF(tags));
        return;
    }
    struct taker taker = {.wanted = 2};
    weft_op op = {.context = &taker};
    struct transfer before, after;
    start_recv(&before, side, NULL, 1, 100);
    CHECK_STATUS(weft_claim_each(side->worker, &(weft_filter){0}, take, &op), WEFT_PENDING);
    start_recv(&after, side, NULL, 1, 100);
    deliver(side, tags, COUNT_OF(tags));
    CHECK_OK(finish(side, &op));
    struct transfer *order[] = {&before, &taker.receives[0], &taker.receives[1], &after};
    for (size_t i = 0; i < COUNT_OF(tags); i++) {
        CHECK_OK(settle(side, order[i]));
        CHECK_EQUAL(order[i]->op.received.length, i);
    }
}

TEST(a_standing_claim_can_end_at_once_or_be_canceled)
{
    static const uint64_t tags[] = {1, 2};
    deliver(side, tags, COUNT_OF(tags));
    if (side->rank)
        return;
    struct taker taker = {.wanted = 1};
    weft_op op = {.context = &taker};
    CHECK_OK(weft_claim_each(side->worker, &(weft_filter){0}, take, &op));
    CHECK_OK(settle(side, &taker.receives[0]));
    taker.wanted = 3;
    CHECK_STATUS(weft_claim_each(side->worker, &(weft_filter){0}, take, &op), WEFT_PENDING);
    CHECK_OK(settle(side, &taker.receives[1]));
    CHECK(weft_cancel(side->worker, &op));
    CHECK_STATUS(finish(side, &op), WEFT_ERR_CANCELED);
    CHECK_EQUAL(taker.count, 2);
}
