/* What an operator can see: weft_worker_stats() and the log callback. */
#include "support/company.h"
#include "support/flood.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static weft_stats stats_of(const struct side *side)
{
    weft_stats stats;
    memset(&stats, BLANK, sizeof stats);
    CHECK_OK(weft_worker_stats(side->worker, &stats));
    return stats;
}

TEST(a_new_worker_has_only_a_budget, .sides = 1, .unconnected = true,
     .options.receive_budget = 3 * MIB)
{
    weft_stats stats = stats_of(side);
    CHECK_EQUAL(stats.budget, 3 * MIB);
    stats.budget = 0;
    CHECK_ALL(&stats, sizeof stats, 0);
}

TEST(stored_messages_are_counted_until_they_are_taken, .sides = 1)
{
    enum { COUNT = 5, SIZE = 300 };
    struct side *other = companion_connected(side, NULL);
    weft_message *claimed;
    CHECK(stats_of(side).budget_used > 0); /* the peer's credit */
    flood_finish(side, flood_start(other, COUNT, SIZE));
    await_message(side, COUNT - 1);
    weft_stats stats = stats_of(side);
    CHECK_EQUAL(stats.unexpected_messages, COUNT);
    CHECK(stats.stored_bytes >= (size_t)COUNT * SIZE);
    CHECK_AT_MOST(stats.budget_used, stats.budget);

    CHECK_OK(weft_claim(side->worker, &(weft_filter){0}, &claimed));
    CHECK_EQUAL(stats_of(side).unexpected_messages, COUNT - 1);
    CHECK_EQUAL(stats_of(side).stored_bytes, stats.stored_bytes);
    CHECK_EQUAL(weft_discard(side->worker, &(weft_filter){0}), COUNT - 1);
    CHECK_EQUAL(stats_of(side).unexpected_messages, 0);
    CHECK_EQUAL(stats_of(side).stored_bytes, stats.stored_bytes / COUNT);
    weft_message_release(claimed);
    CHECK_EQUAL(stats_of(side).stored_bytes, 0);
}

TEST(posted_receives_are_counted_however_they_are_filed, .sides = 1)
{
    enum { COUNT = 200 };
    weft_endpoint *from;
    struct side *other = companion_connected(side, &from);
    static weft_op ops[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        weft_recv(side->worker, i % 2 ? from : NULL, i, UINT64_MAX >> i % 3, NULL, 0, &ops[i]);
        CHECK_EQUAL(stats_of(side).posted_receives, i + 1);
    }
    for (size_t left = COUNT; left--;) {
        if (left % 5)
            CHECK_OK(send_message(side, other->peer, left, 0));
        else
            CHECK(weft_cancel(side->worker, &ops[left]));
        finish(side, &ops[left]);
        CHECK_EQUAL(stats_of(side).posted_receives, left);
    }
}

TEST(sends_are_counted_as_queued_and_then_as_awaiting, .sides = 1, .needs = PROCESSES)
{
    enum { COUNT = 3 };
    struct side *other = companion_open(side, NULL);
    struct transfer sends[COUNT];
    CHECK_EQUAL(stats_of(other).connecting, 0);
    for (size_t i = 0; i < COUNT; i++)
        start_send_with(&sends[i], other->peer, i, 8,
                        (weft_send_options){.flags = WEFT_SYNCHRONOUS});
    weft_stats stats = stats_of(other);
    CHECK(stats.connecting == 1 && stats.peers == 0);
    CHECK(stats.queued_operations == COUNT && stats.awaiting_operations == 0);

    CHECK_OK(flush_endpoint(side, other->peer));
    stats = stats_of(other);
    CHECK(stats.connecting == 0 && stats.peers == 1);
    CHECK(stats.queued_operations == 0 && stats.awaiting_operations == COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        CHECK_OK(recv_message(side, NULL, i, 8));
        CHECK_OK(settle(side, &sends[i]));
        CHECK_EQUAL(stats_of(other).awaiting_operations, COUNT - 1 - i);
    }
}

TEST(a_matched_receive_is_counted_as_awaiting, .sides = 1, .needs = PROCESSES)
{
    struct side *other = companion_connected(side, NULL);
    struct transfer send, receive;
    start_send(&send, other->peer, 1, large_size(side));
    await_message(side, 1);
    start_recv(&receive, side, NULL, 1, large_size(side));
    CHECK_EQUAL(stats_of(side).posted_receives, 0);
    CHECK_EQUAL(stats_of(side).awaiting_operations, receive.started == WEFT_PENDING);
    CHECK_OK(settle(side, &receive));
    CHECK_OK(settle(side, &send));
    CHECK_EQUAL(stats_of(side).awaiting_operations, 0);
}

TEST(sends_behind_a_full_budget_are_counted_as_queued, .sides = 1, .needs = PROCESSES,
     .options.receive_budget = 512 * KIB)
{
    enum { COUNT = 2500, SIZE = 200 };
    struct side *other = companion_connected(side, NULL);
    struct flood flood = flood_start(other, COUNT, SIZE);
    CHECK_OK(flush_endpoint(side, other->peer));
    weft_stats sender = stats_of(other), receiver = stats_of(side);
    CHECK(sender.queued_operations > 0);
    CHECK(receiver.stalled_peers == 1 && sender.stalled_peers == 0);
    CHECK_AT_MOST(receiver.budget, 2 * receiver.budget_used);
    CHECK_EQUAL(sender.queued_operations + receiver.unexpected_messages, COUNT);
    flood_receive_all(side, NULL, COUNT, SIZE);
    flood_finish(side, flood);
    CHECK_EQUAL(stats_of(other).queued_operations + stats_of(side).stalled_peers, 0);
}

TEST(only_deadlines_count_as_timeouts, .sides = 1, .unconnected = true)
{
    weft_op op = {0};
    weft_timer(side->worker, 1, &op);
    CHECK_OK(finish(side, &op));
    weft_recv(side->worker, NULL, 0, 0, NULL, 0, &op);
    CHECK_STATUS(weft_await(side->worker, &op, 1), WEFT_PENDING);
    weft_worker_wait(side->worker, 1);
    CHECK(weft_cancel(side->worker, &op));
    CHECK_EQUAL(stats_of(side).timeouts, 0);

    weft_recv(side->worker, NULL, 0, 0, NULL, 0, &op);
    CHECK_STATUS(weft_wait(side->worker, &op, 1), WEFT_ERR_TIMEOUT);
    op.timeout_ms = 1;
    weft_recv(side->worker, NULL, 0, 0, NULL, 0, &op);
    CHECK_STATUS(finish(side, &op), WEFT_ERR_TIMEOUT);
    CHECK_EQUAL(stats_of(side).timeouts, 2);
}

TEST(a_close_or_an_abort_is_no_failure, .sides = 1, .needs = PROCESSES)
{
    struct side *closing = companion_connected(side, NULL),
                *aborting = companion_connected(side, NULL);
    CHECK_EQUAL(stats_of(side).peers, 2);
    CHECK_OK(close_endpoint(side, closing->peer));
    weft_endpoint_abort(aborting->peer);
    while (stats_of(side).peers)
        step(side);
    run_until_quiet(side);
    CHECK_EQUAL(stats_of(side).failures + stats_of(closing).failures + stats_of(aborting).failures,
                0);
    CHECK_EQUAL(stats_of(side).connecting, 0);
    CHECK_EQUAL(stats_of(side).budget_used, 0);
}

/* ---- The log ---- */

struct lines {
    unsigned count[WEFT_LOG_DEBUG + 1];
    char last_error[600];
};

static void keep_line(void *context, weft_log_level level, const char *line)
{
    struct lines *lines = context;
    CHECK(level >= WEFT_LOG_ERROR && level <= WEFT_LOG_DEBUG && *line && !strchr(line, '\n'));
    lines->count[level]++;
    if (level == WEFT_LOG_ERROR)
        snprintf(lines->last_error, sizeof lines->last_error, "%s", line);
}

/* Rank 0 has a worker for each level, and rank 1 dies under them. */
TEST(a_killed_peer_is_counted_and_logged_at_each_level, .manual = true, .short_timeout = true)
{
    static const char *const levels[] = {NULL, "off", "info"};
    static struct lines lines[COUNT_OF(levels)];
    struct side *watchers[COUNT_OF(levels)];
    weft_endpoint *victims[COUNT_OF(levels)];
    unsetenv("WEFT_LOG");
    side_open(side, NULL);
    meet(side);
    if (side->rank)
        hear(side, 0);
    int terminal = dup(STDERR_FILENO), captured = memfd_create("stderr", MFD_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        watchers[i] = companion_open(
            side,
            &(weft_worker_options){.log = levels[i], .on_log = keep_line, .context = &lines[i]});
        victims[i] = side_connect(watchers[i], 1);
        CHECK_OK(flush_endpoint(side, victims[i]));
    }
    dup2(captured, STDERR_FILENO);
    side_kill(1);
    for (size_t i = 0; i < COUNT_OF(levels); i++)
        await_failure(side, victims[i]);
    dup2(terminal, STDERR_FILENO);
    CHECK_EQUAL(lseek(captured, 0, SEEK_END), 0);
    close(captured);
    close(terminal);

    for (size_t i = 0; i < COUNT_OF(levels); i++) {
        weft_stats stats = stats_of(watchers[i]);
        CHECK(stats.failures == 1 && stats.peers == 0 && stats.connecting == 0);
        CHECK_EQUAL(lines[i].count[WEFT_LOG_ERROR], i != 1);
        CHECK_EQUAL(lines[i].count[WEFT_LOG_INFO] > 0, i == 2);
        CHECK_EQUAL(lines[i].count[WEFT_LOG_DEBUG], 0);
        if (i != 1)
            CHECK_CONTAINS(lines[i].last_error, weft_endpoint_error(victims[i]));
    }
}
