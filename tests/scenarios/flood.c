/* Senders that outrun their receiver, which is rank 0. */
#include "support/traffic.h"
#include "support/usage.h"

#include <stdio.h>
#include <stdlib.h>

static uint64_t credit_stalls(weft_endpoint *endpoint)
{
    weft_endpoint_info info;
    weft_endpoint_query(endpoint, &info);
    return info.counters.credit_stalls;
}

/* Messages tagged from 0 up, all open at once, from one buffer. */
struct flood {
    weft_op *sends;
    uint8_t *bytes;
    size_t count, size;
};

static struct flood flood_start(struct side *side, size_t count, size_t size)
{
    struct flood flood = {allocate(count, sizeof(weft_op)), buffer_filled(size, 0), count, size};
    for (size_t i = 0; i < count; i++)
        CHECK_STARTED(weft_send(side->peer, i, flood.bytes, size, &flood.sends[i]));
    return flood;
}

static void flood_finish(struct side *side, struct flood flood)
{
    for (size_t i = 0; i < flood.count; i++)
        CHECK_OK(finish(side, &flood.sends[i]));
    free(flood.sends);
    buffer_free(flood.bytes, flood.size);
}

/* With a mask of 0, the oldest message must have this tag. */
static void flood_receive(struct side *side, weft_endpoint *from, uint64_t tag, uint64_t mask,
                          size_t size)
{
    uint8_t bytes[4 * KIB];
    weft_op op = {0};
    weft_recv(side->worker, from, tag, mask, bytes, sizeof bytes, &op);
    CHECK_OK(finish(side, &op));
    CHECK_EQUAL(op.received.tag, tag);
    CHECK_EQUAL(op.received.length, size);
    CHECK_FILLED(bytes, size, 0);
}

TEST(three_floods_stay_within_the_budget_and_hold_up_nobody, .sides = 5, .needs = PROCESSES,
     .options.receive_budget = MIB)
{
    size_t count = 500 + scaled(20000), size = 1000;
    if (side->rank == 4) {
        exchange(side, side->peer);
        hear(side, 0);
        for (size_t round = 0; round < scaled(2000); round++)
            exchange(side, side->peer);
        return;
    }
    if (side->rank) {
        exchange(side, side->peer);
        hear(side, 0);
        struct flood flood = flood_start(side, count, size);
        while (!credit_stalls(side->peer))
            step(side);
        tell(side, 0, 0);
        flood_finish(side, flood);
        return;
    }
    weft_endpoint *peers[5];
    for (int rank = 1; rank <= 4; rank++)
        exchange(side, peers[rank] = side_connect(side, rank));
    size_t before = usage_now().heap;
    for (int rank = 1; rank <= 3; rank++)
        tell(side, rank, 0);
    for (int rank = 1; rank <= 3; rank++)
        hear(side, rank);
    run_for(side, 100);
    tell(side, 4, 0);
    for (size_t round = 0; round < scaled(2000); round++)
        exchange(side, peers[4]);
    CHECK_AT_MOST(usage_now().heap, before + MIB + 512 * KIB);
    for (size_t i = 0; i < 3 * count; i++)
        flood_receive(side, peers[1 + i / count], i % count, 0, size);
}

static void take_the_last_first(struct side *side, size_t size)
{
    size_t count = scaled(100000);
    if (side->rank) {
        flood_finish(side, flood_start(side, count, size));
        return;
    }
    flood_receive(side, side->peer, count - 1, WEFT_TAG_EXACT, size);
    for (size_t i = 0; i < count - 1; i++)
        flood_receive(side, NULL, i, 0, size);
}

TEST(the_last_of_100000_small_messages_can_be_received_first)
{
    take_the_last_first(side, 8);
}

TEST(the_last_of_100000_messages_past_the_budget_can_be_received_first, .seconds = 180)
{
    take_the_last_first(side, 1000);
}

TEST(a_receive_stuck_behind_a_starved_sender_gets_an_error, .short_timeout = true,
     .options.receive_budget = 64 * KIB)
{
    size_t count = 3000;
    if (side->rank) {
        flood_finish(side, flood_start(side, count, 8));
        return;
    }
    CHECK_STATUS(recv_message(side, side->peer, count - 1, 8), WEFT_ERR_LIMIT);
    for (size_t i = 0; i < count; i++)
        flood_receive(side, NULL, i, 0, 8);
}

enum { HOARDED = 2000 };

struct hoard {
    size_t count;
    weft_message *messages[HOARDED];
};

static void keep(void *context, const weft_message *message)
{
    struct hoard *hoard = context;
    CHECK((hoard->messages[hoard->count++] = weft_am_keep(message)));
}

TEST(kept_messages_hold_their_sender_back, .needs = PROCESSES, .options.receive_budget = 256 * KIB)
{
    struct hoard hoard = {0};
    CHECK_OK(weft_am_set_handler(side->worker, INBOX_HANDLER,
                                 &(weft_am_handler){keep, .context = &hoard}));
    meet(side);
    if (side->rank) {
        for (size_t i = 0; i < HOARDED; i++) {
            struct transfer send;
            start_active(&send, side->peer, 1000, i);
            CHECK_OK(settle(side, &send));
        }
        return;
    }
    for (size_t released = 0; released < HOARDED;) {
        while (hoard.count == released)
            step(side);
        run_for(side, 20);
        CHECK_AT_MOST((hoard.count - released) * 1000, 256 * KIB);
        for (; released < hoard.count; released++) {
            CHECK_FILLED(hoard.messages[released]->payload, 1000, released);
            weft_message_release(hoard.messages[released]);
        }
    }
}

/* Tells rank 0 when it is first held back. */
static void send_numbers(struct side *side, uint64_t count)
{
    enum { WINDOW = 1024 };
    static weft_op sends[WINDOW];
    static uint64_t numbers[WINDOW];
    bool stalled = false;
    for (uint64_t i = 0; i < count + WINDOW; i++) {
        weft_op *send = &sends[i % WINDOW];
        for (; send->status == WEFT_PENDING; step(side))
            if (!stalled && (stalled = credit_stalls(side->peer)))
                tell(side, 0, 0);
        check_status("a send", send->status, WEFT_OK);
        numbers[i % WINDOW] = i;
        if (i < count)
            weft_send(side->peer, i, &numbers[i % WINDOW], sizeof i, send);
    }
}

TEST(a_flood_of_ten_million_messages_stays_within_64_mib, .needs = PROCESSES | HOST_KERNEL,
     .seconds = 300)
{
    const uint64_t count = 10000000;
    weft_op op = {0};
    if (side->rank) {
        send_numbers(side, count);
        return;
    }
    size_t before = memory_in_use(), peak = 0;
    hear(side, 1);
    while (weft_worker_wait(side->worker, 200) == WEFT_OK && memory_in_use() < before + 65 * MIB)
        continue;
    for (uint64_t i = 0, value = 0; i < count; i++) {
        if (i % 100000 == 0 && memory_in_use() > peak)
            peak = memory_in_use();
        if (i % 64 == 0)
            weft_progress(side->worker);
        weft_recv(side->worker, NULL, 0, 0, &value, sizeof value, &op);
        if (finish(side, &op) != WEFT_OK || value != i || op.received.tag != i)
            check_failed("message %zu is wrong", (size_t)i);
    }
    CHECK_AT_MOST(peak, before + 64 * MIB);
    printf("             the receiver grew by %.1f MiB\n", (double)(peak - before) / MIB);
}

/* Each sender in turn gets a large window, and then falls idle with it. */
TEST(idle_peers_give_back_the_credit_that_a_busy_one_needs, .sides = 12,
     .needs = PROCESSES | HOST_KERNEL, .options.receive_budget = 4 * MIB)
{
    int last = side->count - 1;
    size_t count = 3 * MIB / 256; /* tiny messages, which take three quarters of the budget */
    if (side->rank) {
        hear(side, 0);
        flood_finish(side, flood_start(side, 2000, 0));
        if (side->rank == last)
            flood_finish(side, flood_start(side, count + 1, 1));
        return;
    }
    for (int rank = 1; rank <= last; rank++) {
        run_for(side, rank == last ? 150 : 0);
        tell(side, rank, 0);
        for (uint64_t tag = 0; tag < 2000; tag++)
            flood_receive(side, NULL, tag, 0, 0);
    }
    flood_receive(side, NULL, count, WEFT_TAG_EXACT, 1);
    for (uint64_t tag = 0; tag < count; tag++)
        flood_receive(side, NULL, tag, 0, 1);
}
