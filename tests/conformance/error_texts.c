/* weft_op_error(): the text that a failed operation keeps. */
#include "support/company.h"
#include "support/traffic.h"

#include <stdio.h>
#include <string.h>

enum { TEXT_MAX = 151 };

static void check_text(const weft_op *op, const char *expected)
{
    CHECK_CONTAINS(weft_op_error(op), expected);
    CHECK_AT_MOST(strlen(weft_op_error(op)), TEXT_MAX);
}

TEST(operations_that_fail_together_keep_their_own_texts, .sides = 1)
{
    weft_endpoint *to;
    struct side *other = companion_connected(side, &to);
    weft_op ops[4] = {[1].timeout_ms = 1};
    static const weft_status causes[] = {WEFT_ERR_CANCELED, WEFT_ERR_TIMEOUT, WEFT_ERR_TRUNCATED,
                                         WEFT_ERR_ACCESS};
    static const char *const words[] = {"canceled", "timed out", "truncated", "access"};
    uint64_t word;
    for (size_t i = 0; i < 3; i++)
        CHECK_STARTED(weft_recv(side->worker, to, i, WEFT_TAG_EXACT, NULL, 0, &ops[i]));
    CHECK(!*weft_op_error(&ops[0]));
    weft_get(to, 1, 0, &word, 8, &ops[3]);
    CHECK(weft_cancel(side->worker, &ops[0]));
    CHECK_OK(send_message(side, other->peer, 2, 8));
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        CHECK_STATUS(finish(side, &ops[i]), causes[i]);

    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        check_text(&ops[i], words[i]);
        CHECK_STATUS(weft_wait(side->worker, &ops[i], 0), causes[i]);
        CHECK(!strcmp(weft_last_error(), weft_op_error(&ops[i])));
    }
    CHECK_EQUAL(ops[2].received.length, 8);
}

TEST(an_immediate_error_is_kept_until_the_operation_is_used_again, .sides = 1)
{
    weft_endpoint *to;
    companion_connected(side, &to);
    weft_op send = {0}, timer = {0};
    CHECK_STATUS(weft_send(to, 0, NULL, 8, &send), WEFT_ERR_INVALID);
    CHECK(!strcmp(weft_last_error(), weft_op_error(&send)));
    CHECK_STATUS(weft_timer(side->worker, -1, &timer), WEFT_ERR_INVALID);
    check_text(&send, "buffer");
    check_text(&timer, "delay");
    CHECK_STATUS(weft_wait(side->worker, &send, 0), WEFT_ERR_INVALID);
    CHECK_CONTAINS(weft_last_error(), "buffer");

    CHECK_STARTED(weft_send(to, 0, NULL, 0, &send));
    CHECK_STARTED(weft_timer(side->worker, 0, &timer));
    CHECK(!*weft_op_error(&timer));
    CHECK_OK(finish(side, &send));
    CHECK_OK(finish(side, &timer));
    CHECK(!*weft_op_error(&send) && !*weft_op_error(&timer));
}

static void read_own_text(weft_op *op)
{
    check_text(op, "canceled");
}

TEST(a_callback_can_read_the_text, .sides = 1, .unconnected = true)
{
    weft_op op = {.callback = read_own_text};
    CHECK_STARTED(weft_recv(side->worker, NULL, 0, 0, NULL, 0, &op));
    CHECK(weft_cancel(side->worker, &op));
    CHECK_STATUS(finish(side, &op), WEFT_ERR_CANCELED);
}

TEST(the_text_outlives_the_endpoint_and_the_worker, .sides = 1, .needs = PROCESSES)
{
    weft_endpoint *to;
    weft_op open = {0}, late = {0};
    char expected[TEXT_MAX - 2];
    struct side *other = companion_connected(side, &to);
    CHECK_STARTED(weft_recv(side->worker, to, 0, 0, NULL, 0, &open));
    companion_dismiss(other);
    weft_status cause = finish(side, &open);
    CHECK(cause < 0);
    CHECK_STATUS(weft_send(to, 0, NULL, 0, &late), cause);
    snprintf(expected, sizeof expected, "%.148s", weft_endpoint_error(to));
    CHECK(*expected);

    weft_endpoint_close(to, NULL);
    run_until_quiet(side);
    companion_dismiss(companion_connected(side, NULL));
    CHECK_STATUS(weft_wait(side->worker, &open, 0), cause);
    CHECK_CONTAINS(weft_last_error(), expected);
    side_close(side);
    check_text(&open, expected);
    check_text(&late, expected);
}

TEST(a_long_text_from_a_rejected_dial_is_cut_and_a_wait_gives_all_of_it, .needs = PROCESSES,
     .unconnected = true)
{
    char reason[181] = "";
    memset(reason, 'x', sizeof reason - 1);
    weft_listener *listener = open_listener(side, NULL);
    if (side->rank == 0) {
        weft_request *request;
        CHECK_OK(weft_listener_next(listener, WEFT_FOREVER, &request));
        CHECK_OK(weft_reject(request, reason, strlen(reason)));
        return;
    }
    weft_endpoint *endpoint;
    struct {
        weft_op op;
        uint8_t guard[64];
    } flush = {0};
    CHECK_OK(weft_dial(side->worker, published_listener(), NULL, &endpoint));
    weft_flush(endpoint, &flush.op);
    CHECK_STATUS(weft_wait(side->worker, &flush.op, WEFT_FOREVER), WEFT_ERR_REJECTED);
    CHECK_CONTAINS(weft_last_error(), reason);
    const char *text = weft_op_error(&flush.op);
    CHECK_EQUAL(strlen(text), TEXT_MAX);
    CHECK(!strncmp(text, weft_last_error(), TEXT_MAX - 3) && !strcmp(text + TEXT_MAX - 3, "..."));
    CHECK_ALL(flush.guard, sizeof flush.guard, 0);
}
