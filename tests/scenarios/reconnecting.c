/* Closing a handle from weft_connect() and connecting again, at every step of both. */
#include "support/company.h"
#include "support/traffic.h"

enum { GREETING_TURNS = 8, CLOSE_TURNS = 5, SENDS_MAX = 8, TAG_NEVER = 1000 };

enum load { NO_MESSAGES, SMALL_MESSAGES, A_LARGE_MESSAGE, LOADS };

/* One of two workers, each with a handle to the other. Its messages are tagged from 0 up. */
struct party {
    struct side *side;
    weft_endpoint *handle;
    struct transfer sends[SENDS_MAX], close;
    size_t sent;
    struct failures failures;
};

static void parties_open(struct side *side, struct party parties[2])
{
    for (int i = 0; i < 2; i++) {
        parties[i] = (struct party){0};
        weft_worker_options options = {.on_failure = record_failure,
                                       .context = &parties[i].failures};
        parties[i].side = companion_open(side, &options);
    }
    for (int i = 0; i < 2; i++)
        parties[i].handle = connect_to(parties[i].side, parties[!i].side);
}

static void post(struct party *party, size_t size, uint32_t flags)
{
    start_send_with(&party->sends[party->sent], party->handle, party->sent, size,
                    (weft_send_options){.flags = flags});
    party->sent++;
}

static void start_close(struct party *party, int timeout_ms)
{
    track(&party->close)->timeout_ms = timeout_ms;
    party->close.started = weft_endpoint_close(party->handle, &party->close.op);
    party->handle = NULL;
}

static void alternate(struct party parties[2], int turns)
{
    for (int i = 0; i < turns; i++)
        turn(parties[i % 2].side);
}

static void receive_next(struct side *side, weft_endpoint *from, uint64_t tag, size_t size)
{
    struct transfer receive;
    weft_op *op = track_buffer(&receive, TRANSFER_RECEIVE, size, 0);
    receive.started = weft_recv(side->worker, from, 0, 0, receive.buffer, size, op);
    CHECK_OK(settle(side, &receive));
    CHECK_EQUAL(op->received.tag, tag);
}

/* Each sends once more, and gets by a directed receive all that the other has not given up. */
static void parties_finish(struct party parties[2])
{
    for (int i = 0; i < 2; i++) {
        if (!parties[i].handle)
            parties[i].handle = connect_to(parties[i].side, parties[!i].side);
        post(&parties[i], 8, 0);
    }
    for (int i = 0; i < 2; i++) {
        struct party *from = &parties[!i];
        for (size_t tag = 0; tag < from->sent; tag++)
            if (from->sends[tag].buffer || from->sends[tag].op.status == WEFT_OK)
                receive_next(parties[i].side, parties[i].handle, tag, from->sends[tag].length);
    }
    for (struct party *party = parties; party < parties + 2; party++) {
        for (size_t tag = 0; tag < party->sent; tag++)
            if (party->sends[tag].buffer)
                CHECK_OK(settle(party->side, &party->sends[tag]));
        CHECK_OK(settle(party->side, &party->close));
        CHECK_OK(flush_endpoint(party->side, party->handle));
    }
    run_until_quiet(parties[0].side);
    for (struct party *party = parties; party < parties + 2; party++) {
        CHECK_OK(weft_endpoint_status(party->handle));
        CHECK_EQUAL(party->failures.count, 0);
        CHECK_EQUAL(weft_discard(party->side->worker, &(weft_filter){0}), 0);
    }
    for (int i = 0; i < 2; i++)
        companion_dismiss(parties[i].side);
}

/* Party 0 starts the connection. `closers` has a bit for each party that closes. */
static void close_and_reconnect(struct side *side, unsigned closers, enum load load, int before,
                                int between)
{
    struct party parties[2];
    weft_op never = {0};
    note("closers %u, load %d, %d turns before and %d between", closers, load, before, between);
    parties_open(side, parties);
    weft_recv(parties[0].side->worker, parties[0].handle, TAG_NEVER, WEFT_TAG_EXACT, NULL, 0,
              &never);
    if (load != NO_MESSAGES)
        post(&parties[0], load == A_LARGE_MESSAGE ? device_of(side).eager_limit + 1 : 8, 0);
    alternate(parties, before);
    for (int i = 0; i < 2; i++) {
        if (load != NO_MESSAGES)
            post(&parties[i], 100, 0);
        if (closers & 1U << i)
            start_close(&parties[i], 0);
    }
    alternate(parties, between);
    if (between == CLOSE_TURNS)
        run_until_quiet(side);
    for (int i = 0; i < 2; i++) {
        if (!parties[i].handle)
            continue;
        post(&parties[i], 8, WEFT_DELIVERED);
        if (between == CLOSE_TURNS)
            CHECK_OK(finish(side, &parties[i].sends[parties[i].sent - 1].op));
    }
    CHECK(closers & 1 || never.status == WEFT_PENDING);
    parties_finish(parties);
    CHECK_STATUS(never.status, WEFT_ERR_CANCELED);
}

static void close_at_every_step(struct side *side, unsigned closers)
{
    int stride = slowdown() < 10 ? 1 : 5;
    for (enum load load = NO_MESSAGES; load < LOADS; load++)
        for (int before = 0; before <= GREETING_TURNS; before++)
            for (int between = 0; between <= CLOSE_TURNS; between += stride)
                close_and_reconnect(side, closers, load, before, between);
}

TEST(the_side_that_connects_may_close_and_come_back_at_any_step, .sides = 1, .needs = PROCESSES)
{
    close_at_every_step(side, 1);
}

TEST(the_side_that_answers_may_close_and_come_back_at_any_step, .sides = 1, .needs = PROCESSES)
{
    close_at_every_step(side, 2);
}

TEST(both_sides_may_close_and_come_back_at_any_step, .sides = 1, .needs = PROCESSES)
{
    close_at_every_step(side, 3);
}

/* Party 1 computes while party 0 gives up on its close. */
static void give_up_a_close(struct side *side, enum load load, int before, bool cancels)
{
    struct party parties[2], *closer = parties;
    note("load %d, %d turns before, %s", load, before, cancels ? "canceled" : "timed out");
    parties_open(side, parties);
    post(closer, 8, 0);
    alternate(parties, before);
    parties[1].side->computing = true;
    if (load != NO_MESSAGES)
        post(closer, load == A_LARGE_MESSAGE ? large_size(side) : 8, 0);
    start_close(closer, cancels ? 0 : 2);
    if (cancels)
        CHECK(weft_cancel(closer->side->worker, &closer->close.op));
    weft_status cause = cancels ? WEFT_ERR_CANCELED : WEFT_ERR_TIMEOUT;
    CHECK_STATUS(settle(side, &closer->close), cause);
    closer->close = (struct transfer){0};
    for (size_t tag = 0; tag < closer->sent; tag++) {
        weft_status status = settle(side, &closer->sends[tag]);
        CHECK(status == WEFT_OK || status == cause);
    }
    parties[1].side->computing = false;
    post(&parties[1], 8, WEFT_DELIVERED);
    CHECK_OK(finish(side, &parties[1].sends[0].op));
    run_until_quiet(side);
    parties_finish(parties);
}

TEST(a_close_that_gives_up_on_a_busy_peer_does_not_fail_that_peers_handle, .sides = 1,
     .needs = PROCESSES)
{
    for (enum load load = NO_MESSAGES; load < LOADS; load++)
        for (int before = 0; before <= GREETING_TURNS; before++)
            for (int cancels = 0; cancels < 2; cancels++)
                give_up_a_close(side, load, before, cancels);
}

/* The server holds no handle from weft_connect(), so the connections really end. */
static void send_over_many_connections(struct side *side, struct side *client, size_t count,
                                       unsigned most_turns)
{
    struct transfer sends[100];
    for (size_t tag = 0; tag < count; tag++) {
        start_send(&sends[tag], client->peer, tag, 8);
        for (int half = 0; half < 2; half++) {
            for (uint64_t turns = random_below(side, most_turns + 1); turns; turns--)
                turn(random_below(side, 2) ? side : client);
            if (half == 0)
                CHECK_STARTED(weft_endpoint_close(client->peer, NULL));
        }
        client->peer = connect_to(client, side);
    }
    for (size_t tag = 0; tag < count; tag++)
        CHECK_OK(settle(side, &sends[tag]));
}

TEST(messages_keep_their_order_over_many_connections, .sides = 1, .needs = PROCESSES)
{
    for (unsigned round = 0; round < 8; round++) {
        struct side *client = companion_open(side, NULL);
        size_t count = scaled(100);
        note("round %u", round);
        send_over_many_connections(side, client, count, round / 2 * 6);
        weft_endpoint *from = round % 2 ? connect_to(side, client) : NULL;
        for (size_t tag = 0; tag < count; tag++)
            receive_next(side, from, tag, 8);
        CHECK_OK(flush_endpoint(side, client->peer));
        companion_dismiss(client);
    }
}

static weft_endpoint *retain_the_sender(struct side *side, weft_endpoint *to)
{
    CHECK_OK(send_message(side, to, 0, 8));
    weft_endpoint *sender = weft_endpoint_retain(await_message(side, 0).sender);
    CHECK_OK(recv_message(side, sender, 0, 8));
    return sender;
}

static void close_from_callback(weft_op *timer)
{
    struct party **pair = timer->context;
    start_close(pair[0], 0);
    turn(pair[1]->side);
}

/* From a callback, it is new in the very round that may bring the peer's hang-up. */
TEST(a_second_close_may_start_at_any_step_of_the_first, .sides = 1, .needs = PROCESSES)
{
    for (int between = 0; between <= CLOSE_TURNS; between++) {
        struct party parties[2], *again = &parties[between % 2], *other = &parties[!(between % 2)];
        note("%d turns between", between);
        parties_open(side, parties);
        post(&parties[0], 8, 0);
        CHECK_OK(flush_endpoint(side, parties[0].handle));
        run_until_quiet(side);
        for (int i = 0; i < 2; i++) {
            weft_endpoint_close(parties[i].handle, NULL);
            parties[i].handle = NULL;
        }
        alternate(parties, between);
        again->handle = connect_to(again->side, other->side);
        post(again, 8, 0);
        weft_op timer = {.callback = close_from_callback,
                         .context = (struct party *[]){again, other}};
        weft_timer(again->side->worker, 0, &timer);
        while (again->handle)
            turn(again->side);
        other->handle = connect_to(other->side, again->side);
        CHECK_OK(finish(side, &again->close.op));
        parties_finish(parties);
    }
}

TEST(a_close_and_a_connect_with_no_progress_between_go_unnoticed, .sides = 1, .needs = PROCESSES)
{
    struct side *client = companion_open(side, NULL);
    weft_endpoint *sender = retain_the_sender(side, client->peer);
    for (uint64_t tag = 1; tag < 10; tag++) {
        struct transfer close;
        close.started = weft_endpoint_close(client->peer, track(&close));
        for (uint64_t turns = tag % 3; turns; turns--)
            turn(side);
        client->peer = connect_to(client, side);
        CHECK_OK(send_message(side, client->peer, tag, 8));
        CHECK_OK(recv_message(side, sender, tag, 8));
        CHECK_OK(settle(side, &close));
    }
    CHECK_OK(close_endpoint(side, client->peer));
    CHECK_STATUS(await_failure(side, sender), WEFT_ERR_CLOSED);
}

TEST(no_failure_is_reported_after_the_last_close, .sides = 1, .needs = PROCESSES,
     .short_timeout = true)
{
    enum { PEER_STAYS, PEER_HOLDS_A_HANDLE, PEER_LEAVES_LATER, PEER_LEFT_FIRST };
    for (int story = PEER_STAYS; story <= PEER_LEFT_FIRST; story++) {
        struct party parties[2], *closer = parties;
        note("story %d", story);
        parties_open(side, parties);
        if (story == PEER_STAYS)
            weft_endpoint_close(parties[1].handle, NULL);
        CHECK_OK(send_message(side, closer->handle, 0, 8));
        CHECK_OK(flush_endpoint(side, closer->handle));
        if (story == PEER_LEFT_FIRST)
            companion_dismiss(parties[1].side);
        weft_status status = close_endpoint(side, closer->handle);
        CHECK(status == WEFT_OK || story == PEER_LEFT_FIRST);
        if (story == PEER_LEAVES_LATER)
            companion_dismiss(parties[1].side);
        run_for(side, stretched(20));
        CHECK_EQUAL(closer->failures.count, 0);
        companion_dismiss(closer->side);
        if (story < PEER_LEAVES_LATER)
            companion_dismiss(parties[1].side);
    }
}

static void query_counters(void *context, weft_endpoint *endpoint, weft_status cause)
{
    CHECK_STATUS(cause, WEFT_ERR_CLOSED);
    weft_endpoint_query(endpoint, context);
}

TEST(a_failure_callback_sees_the_final_counters, .sides = 1, .needs = PROCESSES)
{
    for (int aborts = 0; aborts < 2; aborts++) {
        struct side *client = companion_open(side, NULL);
        weft_endpoint *sender = retain_the_sender(side, client->peer);
        weft_endpoint_info seen = {0}, later;
        weft_endpoint_on_failure(sender, query_counters, &seen);
        CHECK_OK(send_message(side, sender, 1, 50));
        CHECK_OK(recv_message(client, NULL, 1, 50));
        CHECK_OK(send_message(side, client->peer, 1, 100));
        CHECK_OK(flush_endpoint(side, client->peer));
        if (aborts)
            weft_endpoint_abort(client->peer);
        weft_endpoint_close(client->peer, NULL);
        while (!seen.transport)
            step(side);
        run_until_quiet(side);
        weft_endpoint_query(sender, &later);
        for (const weft_endpoint_info *info = &seen; info; info = info == &seen ? &later : NULL) {
            CHECK_CONTAINS(info->transport, transport_name());
            CHECK_EQUAL(info->counters.messages_received, 2);
            CHECK_EQUAL(info->counters.bytes_received, 108);
            CHECK_EQUAL(info->counters.messages_sent, 1);
            CHECK_EQUAL(info->counters.bytes_sent, 50);
        }
    }
}

/* Each handle is made while the one before it is still held, and only the first has a message. */
TEST(a_message_stays_within_reach_over_several_failed_handles, .sides = 1, .needs = PROCESSES)
{
    weft_endpoint *first;
    struct side *other = companion_connected(side, &first);
    CHECK_OK(send_message(side, other->peer, 1, 8));
    CHECK_OK(flush_endpoint(side, other->peer));
    weft_endpoint_abort(first);
    weft_endpoint *second = connect_to(side, other);
    CHECK(second != first);
    weft_endpoint_close(second, NULL);
    weft_endpoint_close(first, NULL);
    run_until_quiet(side);
    weft_filter from_other = {.source = connect_to(side, other)};
    CHECK_OK(weft_probe(side->worker, &from_other, NULL));
}
