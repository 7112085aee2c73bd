/* Rank 0 makes no call after the connection is made, and checks its memory before the next. */
#include "neighbors.h"

#include <stdlib.h>
#include <string.h>

enum { BURST = 2000, NOTICES = 300, TAG = 1 };

static const struct shape burst = {BURST, 8}, pages = {BURST, 4 * KIB}, crumbs = {100000, 5};
static const size_t lengths[] = {0,           1,        16,        17,         4 * KIB,
                                 4 * KIB + 1, 33 * KIB, 300 * KIB, 2 * MIB + 1};

struct absence {
    size_t length;
    unsigned access; /* all if 0 */
    void (*visit)(struct side *side, weft_key key);
    void (*check)(struct side *side, const struct window *window);
};

static unsigned noticed;

static void take_notice(void *context, const weft_envelope *put, uint64_t offset)
{
    (void)context;
    CHECK_EQUAL(put->data, noticed++);
    CHECK_EQUAL(offset, put->data * 8 * KIB);
}

static void stay_away(struct side *side, struct absence absence, bool in_domain)
{
    weft_domain *domain = in_domain ? domain_new() : NULL;
    weft_region_options options = {.on_put = take_notice};
    struct window window = {.bytes = buffer_new(absence.length), .length = absence.length};
    unsigned access = absence.access ?: WEFT_ACCESS_ALL;
    noticed = 0;
    pair_open(side, &(weft_worker_options){.domain = domain});
    CHECK_OK(domain ? weft_domain_register(domain, window.bytes, window.length, access, &options,
                                           &window.region)
                    : weft_region_register(side->worker, window.bytes, window.length, access,
                                           &options, &window.region));
    tell(side, 1, weft_region_key(window.region));
    hear_idle(side, 1);
    absence.check(side, &window);
    window_close(&window);
    pair_close(side);
    weft_domain_close(domain);
}

/* The owner computes or is stopped, and the region is its worker's or a domain's. */
static void play(struct side *side, struct absence absence)
{
    for (unsigned way = 0; way < 4; way++) {
        note("way %u", way);
        if (side->rank == 0) {
            stay_away(side, absence, way / 2);
            continue;
        }
        pair_open(side, NULL);
        weft_key key = hear_idle(side, 0);
        if (way % 2)
            side_stop(0);
        copies.count = 0;
        absence.visit(side, key);
        CHECK_CONTAINS(single_copy_of(side->peer), "yes");
        side_continue(0);
        tell(side, 0, 0);
        pair_close(side);
    }
}

static void put_and_get(struct side *side, weft_key key)
{
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        CHECK_OK(put_bytes(side, side->peer, key, 0, lengths[i], i));
        CHECK_OK(get_bytes(side, side->peer, key, 0, lengths[i], i));
    }
    CHECK_OK(put_bytes(side, side->peer, key, 0, 2 * MIB + 1, 77));
}

static void check_whole(struct side *side, const struct window *window)
{
    (void)side;
    CHECK_FILLED(window->bytes, window->length, 77);
}

static void put_at_once(struct side *side, weft_key key)
{
    CHECK_OK(put_bytes(side, side->peer, key, 0, 2 * MIB + 1, 77));
}

TEST(puts_and_gets_of_each_length_end, .manual = true)
{
    play(side, (struct absence){2 * MIB + 1, 0, put_and_get, check_whole});
    play(side, (struct absence){2 * MIB + 1, 0, put_at_once, check_whole});
}

static void move_lists(struct side *side, weft_key key)
{
    CHECK_OK(list_run(side, side->peer, key, PUTS, crumbs, 1, 0));
    CHECK_OK(list_run(side, side->peer, key, GETS, crumbs, 1, 0));
    CHECK_AT_MOST(copies.count, 2 * crumbs.count / 500.0);
}

static void check_crumbs(struct side *side, const struct window *window)
{
    (void)side;
    check_scattered(window->bytes, crumbs, 1);
}

TEST(lists_end_in_few_system_calls, .manual = true)
{
    play(side, (struct absence){shape_extent(crumbs), 0, move_lists, check_crumbs});
}

/* ---- Bursts ---- */

static void put_unobserved(struct side *side, weft_key key, weft_block block,
                           const weft_send_options *options)
{
    weft_status status;
    while ((status = weft_put_with(side->peer, key, block.offset, block.buffer, block.length,
                                   options, NULL)) == WEFT_ERR_AGAIN)
        step(side);
    CHECK_OK(status);
}

static void put_burst(struct side *side, weft_key key)
{
    struct list_transfer list;
    list_prepare(&list, PUTS, burst, 1);
    for (size_t i = 0; i < list.count; i++)
        put_unobserved(side, key, list.blocks[i], NULL);
    list_settle(side, &list);
}

static void put_and_flush(struct side *side, weft_key key)
{
    put_burst(side, key);
    CHECK_OK(flush_endpoint(side, side->peer));
    CHECK_AT_MOST(copies.count, BURST / 20.0);
}

static void check_burst(struct side *side, const struct window *window)
{
    (void)side;
    check_scattered(window->bytes, burst, 1);
}

TEST(puts_without_an_operation_and_a_flush_end_in_few_system_calls, .manual = true)
{
    play(side, (struct absence){shape_extent(burst), 0, put_and_flush, check_burst});
}

static void put_fence_and_send(struct side *side, weft_key key)
{
    put_burst(side, key);
    CHECK_OK(weft_fence(side->peer));
    CHECK_OK(send_message(side, side->peer, TAG, 8));
}

static void check_burst_and_message(struct side *side, const struct window *window)
{
    check_burst(side, window);
    CHECK_OK(recv_message(side, side->peer, TAG, 8));
}

TEST(a_message_behind_puts_and_a_fence_leaves_after_they_have_landed, .manual = true)
{
    play(side,
         (struct absence){shape_extent(burst), 0, put_fence_and_send, check_burst_and_message});
}

static void put_pages(struct side *side, weft_key key)
{
    struct list_transfer list;
    weft_op *ops = allocate(BURST, sizeof *ops);
    list_prepare(&list, PUTS, pages, 1);
    for (const weft_block *block = list.blocks; block < list.blocks + BURST; block++)
        CHECK_STARTED(weft_put(side->peer, key, block->offset, block->buffer, block->length,
                               &ops[block - list.blocks]));
    for (size_t i = 0; i < BURST; i++)
        CHECK_OK(finish(side, &ops[i]));
    CHECK_AT_MOST(copies.count, BURST / 20.0);
    list_settle(side, &list);
    free(ops);
}

static void check_pages(struct side *side, const struct window *window)
{
    (void)side;
    check_scattered(window->bytes, pages, 1);
}

TEST(a_burst_of_single_puts_shares_its_system_calls, .manual = true)
{
    play(side, (struct absence){shape_extent(pages), 0, put_pages, check_pages});
}

/* ---- Notifications ---- */

static size_t notice_length(size_t number)
{
    return number % 3 ? 100 : 8 * KIB;
}

static void put_with_notices(struct side *side, weft_key key)
{
    for (size_t i = 0; i < NOTICES; i++) {
        struct transfer put;
        weft_send_options options = {.data = i, .flags = WEFT_WITH_DATA};
        weft_op *op = track_buffer(&put, TRANSFER_OUT, notice_length(i), i);
        if (i % 3 == 1)
            put_unobserved(side, key, (weft_block){i * 8 * KIB, put.buffer, put.length}, &options);
        else
            put.started =
                weft_put_with(side->peer, key, i * 8 * KIB, put.buffer, put.length, &options, op);
        CHECK_OK(settle(side, &put));
    }
}

static void check_notices(struct side *side, const struct window *window)
{
    for (size_t i = 0; i < NOTICES; i++)
        CHECK_FILLED(window->bytes + i * 8 * KIB, notice_length(i), i);
    CHECK_EQUAL(noticed, 0);
    while (noticed < NOTICES)
        step(side);
}

TEST(notifications_hold_nobody_up_and_come_in_order, .manual = true)
{
    play(side, (struct absence){NOTICES * 8 * KIB, 0, put_with_notices, check_notices});
}

/* ---- Refusals ---- */

#define GUARDED (100 * KIB)

static void check_blank(struct side *side, const struct window *window)
{
    CHECK_ALL(window->bytes, window->length, BLANK);
    run_until_quiet(side);
    CHECK_ALL(window->bytes, window->length, BLANK);
}

static void get_in_vain(struct side *side, weft_key key, uint64_t offset, size_t length)
{
    struct transfer get;
    start_get(&get, side->peer, key, offset, length, 0);
    memset(get.buffer, 1, length);
    CHECK_STATUS(finish(side, &get.op), WEFT_ERR_ACCESS);
    CHECK_ALL(get.buffer, length, 1);
    settle(side, &get);
}

/* A sound put goes first, whose batch the next would join. */
static void miss(struct side *side, weft_key key)
{
    static uint8_t blank[GUARDED];
    memset(blank, BLANK, sizeof blank);
    for (size_t length = 8; length < GUARDED; length *= 100) {
        weft_op sound = {0};
        uint64_t beyond = GUARDED - length + 1;
        CHECK_STATUS(put_bytes(side, side->peer, key + 1, 0, length, 1), WEFT_ERR_ACCESS);
        CHECK_STATUS(put_bytes(side, side->peer, key, UINT64_MAX - 3, length, 1), WEFT_ERR_ACCESS);
        weft_put(side->peer, key, 0, blank, length, &sound);
        CHECK_STATUS(put_bytes(side, side->peer, key, beyond, length, 1), WEFT_ERR_ACCESS);
        CHECK_OK(finish(side, &sound));
        get_in_vain(side, key + 1, 0, length);
        get_in_vain(side, key, beyond, length);
    }
    struct list_transfer list;
    list_prepare(&list, PUTS, burst, 1);
    list.blocks[BURST - 1].offset = GUARDED - 7;
    list_start(&list, side->peer, key, WEFT_WITH_DATA);
    CHECK_STATUS(list_settle(side, &list), WEFT_ERR_ACCESS);

    put_unobserved(side, key, (weft_block){GUARDED - 1, "ab", 2}, NULL);
    CHECK_STATUS(flush_endpoint(side, side->peer), WEFT_ERR_ACCESS);
    CHECK_OK(flush_endpoint(side, side->peer));
}

static void put_without_right(struct side *side, weft_key key)
{
    for (size_t length = 8; length < GUARDED; length *= 100)
        CHECK_STATUS(put_bytes(side, side->peer, key, 0, length, 1), WEFT_ERR_ACCESS);
}

static void get_without_right(struct side *side, weft_key key)
{
    for (size_t length = 8; length < GUARDED; length *= 100)
        get_in_vain(side, key, 0, length);
}

TEST(a_wrong_key_range_or_right_fails, .manual = true)
{
    play(side, (struct absence){GUARDED, 0, miss, check_blank});
    play(side, (struct absence){GUARDED, WEFT_ACCESS_READ, put_without_right, check_blank});
    play(side, (struct absence){GUARDED, WEFT_ACCESS_WRITE, get_without_right, check_blank});
}

/* ---- Messages ---- */

enum reception { EXPECTED, TRUNCATED, UNEXPECTED, CLAIMED, RECEPTIONS };

static void receive_alone(struct side *side, enum reception reception, size_t length, bool stops)
{
    struct transfer receive;
    if (reception <= TRUNCATED)
        start_recv(&receive, side, side->peer, TAG, reception == TRUNCATED ? length - 999 : length);
    tell(side, 0, 0);
    hear_idle(side, 0);
    if (stops)
        side_stop(0);
    if (reception >= UNEXPECTED) {
        await_message(side, TAG);
        run_for(side, 1);
    }
    if (reception == UNEXPECTED)
        start_recv(&receive, side, side->peer, TAG, length);
    if (reception == CLAIMED) {
        weft_message *message;
        CHECK_OK(
            weft_claim(side->worker, &(weft_filter){.tag = TAG, .mask = WEFT_TAG_EXACT}, &message));
        weft_op *op = track_buffer(&receive, TRANSFER_RECEIVE, length, 0);
        receive.started =
            weft_message_recv(message, &(struct iovec){receive.buffer, length}, 1, op);
    }
    CHECK_STATUS(settle(side, &receive), reception == TRUNCATED ? WEFT_ERR_TRUNCATED : WEFT_OK);
    CHECK_EQUAL(receive.op.received.length, length);
    side_continue(0);
    tell(side, 0, 0);
    exchange(side, side->peer);
}

TEST(a_long_receive_ends_without_its_sender, .manual = true)
{
    for (unsigned way = 0; way < 2 * RECEPTIONS; way++) {
        pair_open(side, NULL);
        const size_t sizes[] = {32 * KIB, device_of(side).eager_limit + 1, large_size(side),
                                2 * MIB + 1};
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            note("way %u, %zu bytes", way, sizes[i]);
            if (side->rank) {
                receive_alone(side, way / 2, sizes[i], way % 2);
                continue;
            }
            struct transfer send;
            hear(side, 1);
            start_send(&send, side->peer, TAG, sizes[i]);
            tell(side, 1, 0);
            hear_idle(side, 1);
            CHECK_OK(settle(side, &send));
            exchange(side, side->peer); /* or slices that came too late may fill the ring */
        }
        pair_close(side);
    }
}
