/* Matching, probing, canceling and truncating tagged messages. */
#include "fixture.h"

static const size_t lengths[] = {0, 8, 5000, 100 * KIB, MIB};

static struct outcome *post(void *buffer, size_t length, ucp_tag_t tag, ucp_tag_t mask)
{
    struct outcome *outcome = outcome_new(RECEIVED, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    outcome->request = ucp_tag_recv_nbx(b->worker, buffer, length, tag, mask, &outcome->param);
    assert_true(UCS_PTR_IS_PTR(outcome->request));
    return outcome;
}

TEST(a_receive_takes_the_first_message_that_agrees_under_its_mask)
{
    static const ucp_tag_t sent[] = {0x1100000000000001, 0x2200000000000001, 0x2200000000000002,
                                     UINT64_MAX, 0};
    static const struct {
        ucp_tag_t tag, mask;
        size_t takes;
    } receives[] = {{0, EXACT, 4},
                    {0x2200000000000777, 0xff00000000000000, 1},
                    {UINT64_MAX, EXACT, 3},
                    {0x5502, 0xff, 2},
                    {12345, 0, 0}};
    pair((struct setup){.context = {.field_mask = UCP_PARAM_FIELD_TAG_SENDER_MASK,
                                    .tag_sender_mask = 0xff00000000000000}});
    for (int unexpected = 0; unexpected < 2; unexpected++) {
        struct outcome *outcomes[COUNT(receives)];
        for (size_t i = 0; unexpected && i < COUNT(sent); i++) {
            DONE(send_tag(i, sent[i]));
            await_arrival(sent[i]);
        }
        for (size_t i = 0; i < COUNT(receives); i++)
            outcomes[i] = post(fresh(8), 8, receives[i].tag, receives[i].mask);
        for (size_t i = 0; !unexpected && i < COUNT(sent); i++)
            DONE(send_tag(i, sent[i]));
        for (size_t i = 0; i < COUNT(receives); i++) {
            note("receive %zu, unexpected %d", i, unexpected);
            DONE(outcomes[i]->request);
            assert_int_equal(outcomes[i]->tag, sent[receives[i].takes]);
            assert_int_equal(outcomes[i]->length, receives[i].takes);
        }
    }
}

TEST(messages_of_all_lengths_match_in_the_order_sent)
{
    pair((struct setup){0});
    void *sends[4 * COUNT(lengths)];
    char *buffer = fresh(MIB);
    for (size_t i = 0; i < COUNT(sends); i++)
        sends[i] = send_tag(lengths[i * 3 % COUNT(lengths)], i);
    for (size_t i = 0; i < COUNT(sends); i++) {
        struct outcome *received = post(buffer, MIB, 0, 0);
        DONE(received->request);
        assert_int_equal(received->tag, i);
        assert_int_equal(received->length, lengths[i * 3 % COUNT(lengths)]);
        DONE(sends[i]);
    }
}

TEST(a_receive_reaches_a_message_behind_any_number_of_others)
{
    enum { AHEAD = 5000 };
    setenv("WEFT_RECEIVE_BUDGET", "64K", 1);
    pair((struct setup){0});
    void **sends = fresh(AHEAD * sizeof *sends);
    char buffer[100];
    for (size_t i = 0; i < AHEAD; i++)
        sends[i] = ucp_tag_send_nbx(a->ep, pattern() + i, sizeof buffer, 1, &plain);
    greet(a->ep, b);
    for (size_t i = 0; i < AHEAD; i++) {
        DONE(receive_tag(buffer, sizeof buffer, 1));
        assert_memory_equal(buffer, pattern() + i, sizeof buffer);
        DONE(sends[i]);
    }
}

TEST(a_message_too_long_for_its_receive_is_truncated_and_its_send_succeeds)
{
    pair((struct setup){0});
    for (size_t row = 2; row < 2 * COUNT(lengths); row++) {
        size_t length = lengths[row / 2], room = length / 2;
        note("%zu bytes, unexpected %zu", length, row % 2);
        char *buffer = fresh(length);
        void *send = send_tag(length, 0x42);
        if (row % 2)
            await_arrival(0x42);
        struct outcome *received = post(buffer, room, 0, 0);
        STATUS(finish(received->request), UCS_ERR_MESSAGE_TRUNCATED);
        STATUS(received->status, UCS_ERR_MESSAGE_TRUNCATED);
        assert_int_equal(received->tag, 0x42);
        assert_memory_equal(buffer + room, fresh(room), room);
        DONE(send);
        greet(a->ep, b);
    }
    DONE(send_tag(8, 1));
    await_arrival(1);
    STATUS(finish(receive_tag(fresh(4), 4, 1)), UCS_ERR_MESSAGE_TRUNCATED);
}

TEST(a_synchronous_send_ends_only_after_the_match)
{
    pair((struct setup){0});
    for (size_t row = 0; row < 2 * COUNT(lengths); row++) {
        size_t length = lengths[row / 2];
        note("%zu bytes, the old call %zu", length, row % 2);
        void *send =
            row % 2 ? ucp_tag_send_sync_nb(a->ep, pattern(), length, CONTIGUOUS(1), 1, old_sent)
                    : ucp_tag_send_sync_nbx(a->ep, pattern(), length, 1, &plain);
        await_arrival(1);
        settle();
        assert_true(is_open(send));
        char *buffer = fresh(length);
        DONE(receive_tag(buffer, length, 1));
        DONE(send);
        HAS_PATTERN(buffer, length);
    }
    assert_int_equal(old.calls, COUNT(lengths));
}

TEST(a_probe_shows_a_message_and_one_that_removes_it_hides_it_from_receives)
{
    pair((struct setup){0});
    ucp_tag_recv_info_t info;
    for (size_t i = 0; i < COUNT(lengths); i++) {
        note("%zu bytes", lengths[i]);
        assert_null(ucp_tag_probe_nb(b->worker, 0, 0, 0, &info));
        assert_null(ucp_tag_probe_nb(b->worker, 0, 0, 1, &info));
        void *send = send_tag(lengths[i], 0x31);
        await_arrival(0x31);
        assert_null(ucp_tag_probe_nb(b->worker, 0x40, 0xf0, 1, &info));
        ucp_tag_message_h message = NULL;
        for (int remove = 0; remove < 2; remove++) {
            info = (ucp_tag_recv_info_t){0};
            message = ucp_tag_probe_nb(b->worker, 0x30, 0xf0, remove, &info);
            assert_true(message && info.sender_tag == 0x31 && info.length == lengths[i]);
        }
        assert_null(ucp_tag_probe_nb(b->worker, 0, 0, 0, &info));
        greet(a->ep, b);

        char *buffer = fresh(lengths[i]);
        DONE(ucp_tag_msg_recv_nbx(b->worker, buffer, lengths[i], message, &plain));
        HAS_PATTERN(buffer, lengths[i]);
        DONE(send);
    }
}

TEST(a_probe_makes_no_progress)
{
    pair((struct setup){0});
    struct outcome *received = post(fresh(8), 8, 1, EXACT);
    b->idle = true;
    DONE(send_tag(8, 1));
    settle();
    for (int i = 0; i < 1000; i++)
        assert_null(ucp_tag_probe_nb(b->worker, 2, EXACT, i % 2, &(ucp_tag_recv_info_t){0}));
    assert_int_equal(received->calls, 0);
    b->idle = false;
    DONE(received->request);
}

TEST(canceling_an_unmatched_receive_calls_back_inside_the_call)
{
    pair((struct setup){0});
    char *untouched = fresh(8), *buffer = fresh(8);
    struct outcome *canceled = post(untouched, 8, 1, EXACT), *kept = post(buffer, 8, 1, EXACT);
    for (int again = 0; again < 2; again++) {
        ucp_request_cancel(b->worker, canceled->request);
        assert_int_equal(canceled->calls, 1);
        STATUS(canceled->status, UCS_ERR_CANCELED);
    }
    STATUS(finish(canceled->request), UCS_ERR_CANCELED);

    struct outcome *freed = post(untouched, 8, 2, EXACT);
    freed->then = ucp_request_free;
    ucp_request_cancel(b->worker, freed->request);

    DONE(send_tag(8, 1));
    UNTIL(kept->calls);
    ucp_request_cancel(b->worker, kept->request);
    DONE(kept->request);
    HAS_PATTERN(buffer, 8);
    assert_memory_equal(untouched, fresh(8), 8);
    assert_int_equal(canceled->calls + kept->calls + freed->calls, 3);
}

static struct outcome *victim;

static void cancel_victim(void *request UNUSED)
{
    ucp_request_cancel(b->worker, victim->request);
    STATUS(victim->status, UCS_ERR_CANCELED);
}

TEST(a_callback_may_cancel_another_receive)
{
    pair((struct setup){0});
    victim = post(NULL, 0, 2, EXACT);
    struct outcome *first = post(NULL, 0, 1, EXACT);
    first->then = cancel_victim;
    DONE(send_tag(0, 1));
    DONE(first->request);
    settle();
    assert_int_equal(victim->calls, 1);
    STATUS(finish(victim->request), UCS_ERR_CANCELED);
}

TEST(canceling_leaves_a_send_and_a_matched_receive_alone)
{
    pair((struct setup){0});
    char *buffer = fresh(LARGE);
    void *send = send_tag(LARGE, 1);
    ucp_request_cancel(a->worker, send);
    await_arrival(1);
    ucp_request_cancel(a->worker, send);
    struct outcome *received = post(buffer, LARGE, 1, EXACT);
    ucp_request_cancel(b->worker, received->request);
    DONE(received->request);
    DONE(send);
    HAS_PATTERN(buffer, LARGE);
}

TEST(a_worker_sends_to_itself)
{
    a = b = node_open((struct setup){0});
    a->ep = ep_to(a, a->address, NULL);
    for (size_t i = 0; i < COUNT(lengths); i++) {
        char *buffer = fresh(lengths[i]);
        void *send = ucp_tag_send_nb(a->ep, pattern(), lengths[i], CONTIGUOUS(1), 1, old_sent);
        DONE(receive_tag(buffer, lengths[i], 1));
        DONE(send);
        HAS_PATTERN(buffer, lengths[i]);
    }
    DONE(ucp_disconnect_nb(a->ep));
}

WEFT_TEST(a_receive_from_any_source_as_mpich_posts_it_calls_back_from_progress)
{
    pair((struct setup){0});
    for (int cancels = 0; cancels < 2; cancels++) {
        DONE(send_tag(8, 5));
        await_arrival(5);
        char *buffer = fresh(8);
        struct outcome *outcome = post(buffer, 8, 5, 0xffff0000ffffffff);
        assert_int_equal(outcome->calls, 0);
        STATUS(ucp_worker_arm(b->worker), UCS_ERR_BUSY);
        if (cancels)
            ucp_request_cancel(b->worker, outcome->request);
        else
            ucp_worker_progress(b->worker);
        assert_int_equal(outcome->calls, 1);
        assert_int_equal(outcome->tag, 5);
        DONE(outcome->request);
        HAS_PATTERN(buffer, 8);
    }
}
