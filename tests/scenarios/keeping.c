/* Messages that the program claims or keeps, and what they must not hold up. */
#include "support/company.h"
#include "support/flood.h"
#include "support/usage.h"

#include <stdlib.h>

enum { BUDGET = 256 << 10, COUNT = 5000, KEEP = 1, PLACE = 2 };

#define KEEPING .sides = 1, .needs = PROCESSES | HOST_KERNEL, .options.receive_budget = BUDGET

struct hoard {
    size_t count;
    weft_message *messages[COUNT];
};

static bool hoard_claimed(weft_op *op, weft_message *message)
{
    struct hoard *hoard = op->context;
    CHECK_EQUAL(message->envelope.tag, hoard->count);
    hoard->messages[hoard->count++] = message;
    return true;
}

TEST(a_standing_claim_that_is_held_back_does_not_hold_up_later_receives, KEEPING)
{
    static struct hoard hoard;
    struct side *sender = companion_connected(side, NULL);
    weft_op claim = {.context = &hoard};
    weft_filter low_tags = {.mask = UINT64_C(1) << 32};
    CHECK_STATUS(weft_claim_each(side->worker, &low_tags, hoard_claimed, &claim), WEFT_PENDING);
    struct flood flood = flood_start(sender, COUNT, 8);
    struct transfer barrier;
    start_send(&barrier, sender->peer, low_tags.mask, 8);
    run_until_quiet(side);
    CHECK_OK(recv_message(side, NULL, low_tags.mask, 8));
    CHECK_AT_MOST(hoard.count * 256, 2 * BUDGET);

    for (size_t released = 0; released < COUNT; released++) {
        while (hoard.count == released)
            step(side);
        weft_message_release(hoard.messages[released]);
    }
    CHECK_OK(settle(side, &barrier));
    flood_finish(side, flood);
    CHECK(weft_cancel(side->worker, &claim));
}

static void keep(void *context, const weft_message *message)
{
    *(weft_message **)context = weft_am_keep(message);
}

TEST(one_kept_message_does_not_stop_its_sender_during_anothers_flood, KEEPING)
{
    static const uint8_t bytes[20 * KIB];
    struct side *sender = companion_connected(side, NULL);
    struct side *flooder = companion_connected(side, NULL);
    struct inbox inbox;
    weft_message *kept = NULL;
    weft_op op = {0};
    inbox_open(&inbox, side);
    CHECK_OK(weft_am_set_handler(side->worker, KEEP, &(weft_am_handler){keep, .context = &kept}));
    weft_am_send(sender->peer, KEEP, NULL, 0, bytes, sizeof bytes, &op);
    struct flood flood = flood_start(flooder, COUNT, 8);
    run_until_quiet(side);
    CHECK(kept && op.status == WEFT_OK);

    for (size_t i = 0; i < 50; i++) {
        struct transfer send;
        start_active(&send, sender->peer, 100 * KIB, i);
        CHECK_OK(settle(side, &send));
    }
    CHECK_OK(flush_endpoint(side, sender->peer));
    CHECK_EQUAL(inbox.count, 50);
    weft_message_release(kept);
    flood_receive_all(side, NULL, COUNT, 8);
    flood_finish(side, flood);
}

struct placer {
    weft_worker *worker;
    uint8_t *buffer;
    size_t abandoned, discarded;
};

static void never_handle(void *context, const weft_message *message)
{
    (void)context, (void)message;
    check_failed("a message was handled that cannot have arrived");
}

static void *place(void *context, const weft_message *message)
{
    (void)message;
    return ((struct placer *)context)->buffer;
}

static void abandon(void *context, void *buffer)
{
    struct placer *placer = context;
    CHECK(buffer == placer->buffer);
    placer->abandoned++;
    placer->discarded += weft_discard(placer->worker, &(weft_filter){0});
}

enum { LONG = 2 << 20 };

static void open_placer(struct placer *placer, struct side *side)
{
    *placer = (struct placer){side->worker, allocate(LONG, 1), 0, 0};
    CHECK_OK(weft_am_set_handler(side->worker, PLACE,
                                 &(weft_am_handler){never_handle, place, abandon, placer, {0}}));
}

TEST(a_handler_may_discard_while_its_sender_fails, .sides = 1, .needs = PROCESSES | HOST_KERNEL)
{
    weft_endpoint *from;
    struct side *sender = companion_connected(side, &from);
    struct placer placer;
    weft_op active = {0};
    open_placer(&placer, side);
    struct flood offers = flood_start(sender, 40, large_size(side));
    run_until_quiet(side);
    weft_am_send(sender->peer, PLACE, NULL, 0, placer.buffer, LONG, &active);
    for (int i = 0; i < 20; i++, sleep_for(1))
        turn(side);
    companion_dismiss(sender);
    CHECK(await_failure(side, from) < 0);
    CHECK(placer.abandoned == 1 && placer.discarded == offers.count);
    free(offers.sends);
    buffer_free(offers.bytes, offers.size);
    free(placer.buffer);
}

/* Each would draw an answer, which the sender never reads. */
TEST(announcements_that_are_withdrawn_leave_nothing_behind, .sides = 1, .needs = MAPPED_MEMORY)
{
    struct side *sender = companion_connected(side, NULL);
    struct placer placer;
    open_placer(&placer, side);
    size_t before = usage_now().heap, count = 50000;
    for (size_t i = 0; i < count; i++) {
        weft_op op = {0};
        weft_am_send(sender->peer, PLACE, NULL, 0, placer.buffer, LONG, &op);
        CHECK(weft_cancel(sender->worker, &op));
        while (placer.abandoned == i)
            weft_progress(side->worker);
    }
    CHECK_AT_MOST(usage_now().heap, before + 256 * KIB);
    free(placer.buffer);
}
