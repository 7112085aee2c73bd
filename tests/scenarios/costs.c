/* Nothing costs the square of what is open. Each test compares the CPU time of a hard case with
 * that of an ordinary one of the same size, with a margin that only a worse order of growth uses
 * up.
 */
#include "support/company.h"
#include "support/flood.h"
#include "support/usage.h"

#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 40000, CROWD = 100000, MARGIN = 5, NOISE_MS = 25 };

/* Returns the CPU time of the part that matters. */
typedef double measure(struct side *side, unsigned hardness);

static void compare(struct side *side, measure *cost, unsigned ordinary, unsigned hard)
{
    double usual = cost(side, ordinary), worst = cost(side, hard);
    printf("             %.1f ms against %.1f ms\n", worst, usual);
    fflush(stdout);
    CHECK_AT_MOST(worst, MARGIN * usual + NOISE_MS);
}

/* The numbers below COUNT: in order, or else scattered by a stride that is coprime to it. */
static size_t nth(size_t i, bool scattered)
{
    return scattered ? i * 24709 % COUNT : i;
}

static double cancel_all(struct side *side, weft_worker *worker, weft_op *ops, bool scattered)
{
    double start = cpu_ms();
    for (size_t i = 0; i < COUNT; i++)
        weft_cancel(worker, &ops[nth(i, scattered)]);
    for (size_t i = 0; i < COUNT; i++)
        CHECK(finish(side, &ops[i]) == WEFT_ERR_CANCELED || ops[i].status == WEFT_OK);
    run_until_quiet(side);
    free(ops);
    return cpu_ms() - start;
}

static weft_op *post_receives(struct side *side, weft_endpoint *from, size_t count)
{
    weft_op *receives = allocate(count, sizeof *receives);
    for (size_t i = 0; i < count; i++)
        weft_recv(side->worker, from, CROWD + i, WEFT_TAG_EXACT, NULL, 0, &receives[i]);
    return receives;
}

static double cancel_receives(struct side *side, unsigned scattered)
{
    struct side *sender = companion_connected(side, NULL);
    weft_op *receives = post_receives(side, NULL, COUNT);
    CHECK_OK(send_message(side, sender->peer, CROWD + COUNT - 1, 0));
    CHECK_OK(finish(side, &receives[COUNT - 1]));
    return cancel_all(side, side->worker, receives, scattered);
}

TEST(canceling_receives_in_any_order, .sides = 1, .needs = HOST_KERNEL)
{
    compare(side, cancel_receives, false, true);
}

static double withdraw_sends(struct side *side, unsigned scattered)
{
    struct side *sender = companion_connected(side, NULL);
    struct flood flood = flood_start(sender, COUNT, large_size(side));
    run_until_quiet(side);
    double cost = cancel_all(side, sender->worker, flood.sends, scattered);
    CHECK_OK(flush_endpoint(side, sender->peer));
    CHECK_EQUAL(weft_discard(side->worker, &(weft_filter){0}), 0);
    buffer_free(flood.bytes, flood.size);
    return cost;
}

TEST(withdrawing_sends_in_any_order, .sides = 1, .needs = HOST_KERNEL)
{
    compare(side, withdraw_sends, false, true);
}

TEST(withdrawing_sends_that_wait_for_credit_in_any_order, .sides = 1, .needs = HOST_KERNEL,
     .options.receive_budget = 64 * KIB)
{
    compare(side, withdraw_sends, false, true);
}

/* ---- Masks. Message i is matched by filter i alone, whose mask is one of `masks`. ---- */

enum { DISJOINT = 4 }; /* this many masks share no bit; any other number are nested */

static weft_filter filter_of(size_t i, unsigned masks, weft_endpoint *source)
{
    unsigned kind = i % masks;
    if (masks == DISJOINT)
        return (weft_filter){.tag = (i + 1) << 16 * kind, .mask = UINT64_C(0xffff) << 16 * kind};
    return (weft_filter){kind % 2 ? source : NULL, i, .mask = UINT64_MAX >> kind / 2};
}

static double match_all(struct side *side, unsigned masks, bool expected)
{
    weft_endpoint *from;
    struct side *sender = companion_connected(side, &from);
    weft_op *sends = allocate(COUNT, sizeof *sends), *receives = allocate(COUNT, sizeof *receives);
    double start = cpu_ms();
    for (int half = 0; half < 2; half++) {
        for (size_t i = 0; i < COUNT; i++) {
            size_t number = nth(i, half);
            weft_filter filter = filter_of(number, masks, from);
            if (half == expected)
                weft_send(sender->peer, filter.tag, NULL, 0, &sends[number]);
            else
                weft_recvv(side->worker, &filter, NULL, 0, &receives[number]);
        }
        run_until_quiet(side);
    }
    for (size_t i = 0; i < COUNT; i++) {
        CHECK_OK(finish(side, &sends[i]));
        CHECK_OK(finish(side, &receives[i]));
        CHECK_EQUAL(receives[i].received.tag, filter_of(i, masks, from).tag);
    }
    free(sends);
    free(receives);
    return cpu_ms() - start;
}

static double match_expected(struct side *side, unsigned masks)
{
    return match_all(side, masks, true);
}

static double match_unexpected(struct side *side, unsigned masks)
{
    return match_all(side, masks, false);
}

/* Receives that nothing matches are posted first, each with a mask of its own. */
static double match_beside_idle_masks(struct side *side, unsigned masks)
{
    const uint64_t top = UINT64_C(1) << 63;
    weft_op idle[63] = {0};
    for (unsigned i = 1; i < masks; i++)
        weft_recv(side->worker, NULL, top, top | ((UINT64_C(1) << i) - 1), NULL, 0, &idle[i]);
    double cost = match_expected(side, 1);
    for (unsigned i = 1; i < masks; i++)
        CHECK_STATUS(weft_wait(side->worker, &idle[i], 0), WEFT_ERR_TIMEOUT);
    return cost;
}

TEST(matching_beside_receives_with_many_masks, .sides = 1, .needs = HOST_KERNEL)
{
    compare(side, match_beside_idle_masks, 1, 63);
}

TEST(matching_posted_receives_with_many_masks, .sides = 1, .needs = HOST_KERNEL)
{
    compare(side, match_expected, 1, 40);
    compare(side, match_expected, 1, DISJOINT);
}

TEST(matching_unexpected_messages_with_many_masks, .sides = 1, .needs = HOST_KERNEL)
{
    compare(side, match_unexpected, 1, 5);
    compare(side, match_unexpected, 1, 40);
    compare(side, match_unexpected, 1, DISJOINT);
}

/* ---- Endpoints that come and go ---- */

/* Each leaves a receive posted for it, a message, and a send that waits. */
static double churn(struct side *side)
{
    double start = cpu_ms();
    for (int i = 0; i < 150; i++) {
        weft_endpoint *from;
        struct side *client = companion_connected(side, &from);
        weft_op receive = {0}, send = {0};
        weft_recv(side->worker, from, UINT64_MAX, WEFT_TAG_EXACT, NULL, 0, &receive);
        weft_sendv(client->peer, 1, NULL, 0, &(weft_send_options){.flags = WEFT_SYNCHRONOUS},
                   &send);
        CHECK_OK(flush_endpoint(side, client->peer));
        if (i % 2)
            CHECK_OK(close_endpoint(side, from));
        companion_dismiss(client);
        CHECK(finish(side, &receive) < 0);
        if (i % 2 == 0)
            weft_endpoint_close(from, NULL);
    }
    return cpu_ms() - start;
}

static double churn_among_receives(struct side *side, unsigned count)
{
    weft_op *receives = post_receives(side, NULL, count);
    double cost = churn(side);
    for (size_t i = 0; i < count; i++)
        CHECK(weft_cancel(side->worker, &receives[i]));
    run_until_quiet(side);
    free(receives);
    return cost;
}

static double churn_among_messages(struct side *side, unsigned count)
{
    weft_endpoint *from;
    struct side *sender = companion_connected(side, &from);
    flood_finish(side, flood_start(sender, count, 0));
    CHECK_OK(flush_endpoint(side, sender->peer));
    double cost = churn(side);
    CHECK_EQUAL(weft_discard(side->worker, &(weft_filter){.source = from}), count);
    companion_dismiss(sender);
    return cost;
}

TEST(closing_endpoints_among_many_receives, .sides = 1, .needs = PROCESSES | HOST_KERNEL)
{
    compare(side, churn_among_receives, 0, 2 * CROWD);
}

TEST(closing_endpoints_among_many_messages, .sides = 1, .needs = PROCESSES | HOST_KERNEL)
{
    compare(side, churn_among_messages, 0, CROWD);
}

static double receive_behind_a_sender(struct side *side, unsigned stopped)
{
    size_t size = 8 * MIB;
    struct side *slow = companion_connected(side, NULL), *other = companion_connected(side, NULL);
    struct flood long_one = flood_start(slow, stopped, size);
    run_until_quiet(side);
    flood_finish(side, flood_start(other, COUNT, 8));
    CHECK_OK(flush_endpoint(side, other->peer));
    uint8_t *buffer = allocate(size, 1);
    weft_op op = {0};
    if (stopped) {
        weft_recv(side->worker, NULL, 0, 0, buffer, size, &op);
        CHECK_STATUS(weft_wait(side->worker, &op, 1), WEFT_ERR_TIMEOUT);
        sleep_for(1100);
    }
    double start = cpu_ms();
    for (size_t i = 0; i < COUNT; i++)
        CHECK_OK(weft_recv(side->worker, NULL, 0, 0, buffer, size, &op));
    double cost = cpu_ms() - start;
    CHECK_EQUAL(weft_discard(side->worker, &(weft_filter){0}), stopped);
    flood_finish(side, long_one);
    free(buffer);
    return cost;
}

TEST(receiving_behind_a_sender_that_has_stopped, .options.no_single_copy = true, .sides = 1,
     .needs = PROCESSES | HOST_KERNEL)
{
    compare(side, receive_behind_a_sender, false, true);
}

static double cancel_with_masks(struct side *side, unsigned distinct)
{
    struct side *sender = companion_connected(side, NULL);
    weft_op *receives = allocate(COUNT, sizeof *receives);
    for (uint64_t i = 0; i < COUNT; i++)
        weft_recv(side->worker, NULL, UINT64_MAX, ~(distinct ? i : 0), NULL, 0, &receives[i]);
    CHECK_OK(send_message(side, sender->peer, 0, 0));
    CHECK_OK(flush_endpoint(side, sender->peer));
    CHECK_EQUAL(weft_discard(side->worker, &(weft_filter){0}), 1);
    return cancel_all(side, side->worker, receives, true);
}

TEST(canceling_receives_that_each_have_their_own_mask, .sides = 1, .needs = HOST_KERNEL)
{
    compare(side, cancel_with_masks, false, true);
}
