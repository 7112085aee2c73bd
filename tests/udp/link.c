/* The datagram link's side of both of its contracts, with drivers that udp cannot stand for. */
#include "rig.h"

#include "link/datagram/state.h"

#define SHORT_TIMEOUT (300 * MILLISECOND)

static struct rig a, b;

static void open_pair(uint64_t timeout)
{
    rig_open(&a, 4096, timeout);
    rig_open(&b, 1024, timeout);
}

static void connect_pair(uint64_t timeout)
{
    open_pair(timeout);
    rig_connect(&a, &b);
    run_until(&a, &b, &b.accepted, 1);
    run_both_for(&a, &b, 5 * MILLISECOND);
    assert_int_equal(a.connected, 1);
}

static int close_pair(void **state)
{
    (void)state;
    rig_close(&a);
    rig_close(&b);
    return 0;
}

static void expect_failure(struct rig *rig, struct rig *other, weft_status status,
                           const char *words)
{
    run_until(rig, other, &rig->failed, 1);
    if (rig->cause.status != status || !strstr(rig->cause.text, words))
        fail_msg("failed with %d: %s", rig->cause.status, rig->cause.text);
}

static void expect_frame(void)
{
    assert_int_equal(rig_send(&a, b.frames, LINK_NOW), LINK_SENT);
    run_until(&a, &b, &b.frames, b.frames + 1);
}

/* ---- Sending ---- */

static void frames_fit_the_smaller_mtu(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    assert_int_equal(a.link->frame_limit, 1024 - DATAGRAM_HEADER);
    assert_int_equal(b.link->frame_limit, 1024 - DATAGRAM_HEADER);
    assert_null(b.port);
    expect_frame();
}

static void send_six(struct task *task)
{
    (void)task;
    assert_int_equal(rig_send(&a, 0, LINK_MAY_HOLD), LINK_SENT);
    for (unsigned i = 1; i < 6; i++)
        assert_int_equal(rig_send(&a, i, LINK_MAY_HOLD), LINK_HELD);
    assert_int_equal(a.sends, 1);
}

static void a_burst_inside_a_round_is_gathered_until_its_end(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    a.sends = 0;
    struct task burst = {.run = send_six};
    loop_defer(&a.loop, &burst);
    loop_run(&a.loop);
    run_until(&b, NULL, &b.frames, 6);
    assert_int_equal(a.writable, 1);
}

static void a_first_burst_between_rounds_leaves_whole(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    for (unsigned i = 0; i < 60; i++)
        assert_int_equal(rig_send(&a, i, i % 2 ? LINK_NOW : LINK_MAY_HOLD), LINK_SENT);
    run_until(&b, NULL, &b.frames, 60);
}

static void frames_wait_for_a_promised_one_unless_it_finds_no_room(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    a.sends = 0;
    unsigned sent = 0;
    while (sent < 5)
        rig_send(&a, sent++, LINK_MORE);
    assert_int_equal(rig_send(&a, sent++, LINK_MAY_HOLD), LINK_SENT);
    assert_int_equal(a.sends, 2);
    while (rig_send(&a, sent, LINK_MORE) != LINK_REFUSED)
        sent++;
    run_until(&b, NULL, &b.frames, sent);
}

static void a_full_driver_refuses_what_must_leave_now(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    a.full = true;
    assert_int_equal(rig_send(&a, 99, LINK_NOW), LINK_REFUSED);
    assert_int_equal(rig_send(&a, 0, LINK_MAY_HOLD), LINK_HELD);
    run_both_for(&a, &b, 5 * MILLISECOND);
    assert_int_equal(a.writable, 0);
    a.full = false;
    run_until(&a, &b, &b.frames, 1);
    assert_int_equal(a.writable, 1);
    expect_frame();
}

static void a_peer_that_makes_no_call_holds_the_sender_back(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    unsigned sent = 0;
    while (rig_send(&a, sent, LINK_NOW) == LINK_SENT)
        assert_in_range(++sent, 1, 64);
    run_both_for(&a, NULL, 20 * MILLISECOND);
    assert_int_equal(a.writable, 0);
    run_until(&a, &b, &a.writable, 1);
    assert_int_equal(b.frames, sent);
}

/* ---- Closing ---- */

static void only_frames_that_would_be_missed_are_in_transit(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    assert_false(datagram_link_ops.in_transit(a.link));
    rig_send(&a, 0, LINK_MAY_HOLD);
    rig_send(&a, 1, LINK_ASIDE);
    assert_true(datagram_link_ops.in_transit(a.link));
    while (datagram_link_ops.in_transit(a.link))
        run_both_for(&a, &b, MILLISECOND);
    assert_int_not_equal(b.frames, 0);
    rig_send(&a, 2, LINK_ASIDE);
    assert_false(datagram_link_ops.in_transit(a.link));
}

static void a_peer_that_leaves_is_known_to_have_read_all(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    expect_frame();
    rig_close(&b);
    expect_failure(&a, NULL, WEFT_ERR_PEER_LOST, "disconnected");
    assert_true(a.link->all_read);
}

static void a_peer_that_leaves_ends_the_transit_of_what_it_missed(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    b.deaf = true;
    rig_send(&a, 0, LINK_NOW);
    rig_close(&b);
    expect_failure(&a, NULL, WEFT_ERR_PEER_LOST, "disconnected");
    assert_false(a.link->all_read);
    assert_false(datagram_link_ops.in_transit(a.link));
}

static void lost_frames_arrive_after_a_disconnect(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    a.lose = 7;
    for (unsigned i = 0; i < 5; i++)
        assert_int_equal(rig_send(&a, i, LINK_NOW), LINK_SENT);
    datagram_link_ops.disconnect(a.link);
    a.link = NULL;
    expect_failure(&b, &a, WEFT_ERR_PEER_LOST, "disconnected");
    assert_int_equal(b.frames, 5);
    run_both_for(&a, &b, 5 * MILLISECOND);
    assert_int_equal(a.paths, 0);
}

static void lost_frames_reach_a_computing_peer_after_the_transport_closes(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    a.lose = 7;
    for (unsigned i = 0; i < 5; i++)
        assert_int_equal(rig_send(&a, i, LINK_NOW), LINK_SENT);
    rig_close(&a);
    expect_failure(&b, NULL, WEFT_ERR_PEER_LOST, "disconnected");
    assert_int_equal(b.frames, 5);
}

static void the_linger_repairs_a_frame_that_its_close_overtook(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    a.lose = 1;
    assert_int_equal(rig_send(&a, 0, LINK_NOW), LINK_SENT);
    a.lose_frames = 3;
    datagram_link_ops.disconnect(a.link);
    a.link = NULL;
    run_both_for(&b, NULL, MILLISECOND);
    rig_close(&a);
    run_both_for(&b, NULL, MILLISECOND);
    assert_int_equal(b.frames, 1);
}

static void a_failure_arrives_from_the_loop_and_reaches_the_peer(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    struct cause cause;
    cause_set(&cause, WEFT_ERR_SYSTEM, "the device is gone");
    datagram_fail_paths(&a.datagram, NULL, NULL, &cause);
    assert_int_equal(a.failed, 0);
    assert_false(loop_arm(&a.loop));
    assert_int_equal(rig_send(&a, 0, LINK_NOW), LINK_REFUSED);
    expect_failure(&a, NULL, WEFT_ERR_SYSTEM, "the device is gone");
    loop_run(&b.loop);
    assert_int_equal(b.failed, 1);
}

/* ---- Listeners ---- */

static void dial(const uint8_t ticket[DATAGRAM_TICKET_SIZE])
{
    struct cause cause;
    if (a.link)
        datagram_link_ops.disconnect(a.link);
    assert_int_equal(datagram_dial(&a.datagram, rig_path(&a, &b), &a.link, &cause), WEFT_OK);
    if (ticket)
        datagram_dial_answered(a.link, ticket);
}

static void a_ticket_leads_to_its_port_until_that_closes(void **state)
{
    (void)state;
    open_pair(30 * SECOND);
    struct link_port ports[2];
    uint8_t tickets[2][DATAGRAM_TICKET_SIZE];
    struct cause cause;
    for (unsigned i = 0; i < 2; i++)
        assert_int_equal(datagram_listen(&b.datagram, &ports[i], tickets[i], &cause), WEFT_OK);
    datagram_unlisten(&b.datagram, &ports[0]);

    dial(NULL); /* abandoned while its path is resolved */
    dial(tickets[0]);
    assert_int_equal(a.paths, 1);
    expect_failure(&a, &b, WEFT_ERR_REFUSED, "refused");
    dial(tickets[1]);
    run_until(&a, &b, &b.accepted, 1);
    assert_ptr_equal(b.port, &ports[1]);
    datagram_unlisten(&b.datagram, &ports[1]);
    expect_frame();
}

/* ---- Strangers ---- */

static void a_call_for_another_worker_is_refused_and_counted(void **state)
{
    (void)state;
    open_pair(30 * SECOND);
    b.locator.worker_id++;
    rig_connect(&a, &b);
    expect_failure(&a, &b, WEFT_ERR_REFUSED, "refused");
    assert_true(b.datagram.transport.dropped >= 1);
    assert_int_equal(b.accepted + b.paths, 0);
}

static struct session *session_of(struct rig *rig)
{
    return &container_of(rig->link, struct datagram_link, link)->session;
}

static void another_version_is_named(void **state)
{
    (void)state;
    open_pair(30 * SECOND);
    rig_connect(&a, &b);
    uint8_t bytes[PACKET_CONTROL_MAX];
    size_t length =
        packet_write(bytes, &(struct packet){.kind = PACKET_REFUSE, .id = session_of(&a)->id});
    bytes[length - 1] = 7;
    rig_inject(&b, &a, bytes, length);
    expect_failure(&a, NULL, WEFT_ERR_VERSION, "version 7, and ours 1");
}

static void inject(const struct packet *packet, size_t extra)
{
    static uint8_t bytes[PACKET_MTU_MAX + PACKET_CONTROL_MAX];
    rig_inject(&a, &b, bytes, packet_write(bytes, packet) + extra);
}

static void bad_packets_are_counted_and_harm_nothing(void **state)
{
    (void)state;
    connect_pair(30 * SECOND);
    const struct session *own = session_of(&b);
    const struct packet good = {.kind = PACKET_DATA,
                                .id = own->id,
                                .params = {.mtu = 1024, .window = 64},
                                .sequence = own->reorder.expected,
                                .ack = own->acks.acked,
                                .echo = own->acks.echo};
    unsigned injected = 0;
    for (unsigned kind = PACKET_CONNECT; kind <= PACKET_PING; kind++) {
        struct packet packet = good;
        packet.kind = kind;
        uint8_t bytes[PACKET_CONTROL_MAX];
        for (size_t cut = packet_write(bytes, &packet); cut--; injected++)
            rig_inject(&a, &b, bytes, cut);
    }
    struct packet bad[] = {good, good, good, good, good, good};
    bad[0].kind = PACKET_PING + 1;
    bad[1].id++;
    bad[2].sequence += 64;
    bad[3].ack++;
    bad[4].echo += 1000;
    bad[5].kind = PACKET_CLOSE;
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++, injected++)
        inject(&bad[i], 4);
    inject(&good, 1024 - PACKET_HEADER + 1);

    run_both_for(&a, &b, 5 * MILLISECOND);
    assert_int_equal(b.datagram.transport.dropped, injected + 1);
    expect_frame();
    assert_int_equal(a.failed + b.failed, 0);
}

static void strangers_cost_bounded_memory_and_few_replies(void **state)
{
    (void)state;
    open_pair(30 * SECOND);
    a.deaf = true;
    for (uint64_t id = 1; id <= 20000; id++)
        inject(&(struct packet){.kind = id % 2 ? PACKET_CONNECT : PACKET_DATA,
                                .id = id,
                                .target = b.host.worker_id,
                                .params = {.mtu = 1024, .window = 64}},
               0);
    loop_run(&b.loop);
    assert_int_equal(b.paths, 1024);
    assert_in_range(b.packets, 1024, 1024 + 50);
    assert_int_equal(b.datagram.transport.dropped, 20000 - 1024);
    assert_int_equal(b.accepted, 0);

    a.deaf = false;
    rig_connect(&a, &b);
    run_until(&a, &b, &b.accepted, 1);
    expect_frame();
}

static void a_caller_that_computed_too_long_is_told_to_try_again(void **state)
{
    (void)state;
    open_pair(SHORT_TIMEOUT);
    rig_connect(&a, &b);
    run_until(&b, NULL, &b.paths, 1);
    run_both_for(&b, NULL, 2 * SHORT_TIMEOUT);
    assert_int_equal(b.paths, 0);
    expect_failure(&a, &b, WEFT_ERR_AGAIN, "handshake");
}

/* ---- Liveness ---- */

/* Long enough for every verdict. */
#define A_LONG_TIME (SHORT_TIMEOUT + SECOND)

static void a_computing_peer_is_reached_and_connects_when_it_makes_a_call(void **state)
{
    (void)state;
    open_pair(SHORT_TIMEOUT);
    rig_connect(&a, &b);
    run_until(&a, NULL, &a.reached, 1);
    run_both_for(&a, NULL, A_LONG_TIME);
    assert_int_equal(a.connected, 0);
    run_until(&a, &b, &a.connected, 1);
    for (unsigned i = 0; i < 3; i++)
        assert_int_equal(rig_send(&a, i, LINK_NOW), LINK_SENT);
    run_until(&a, &b, &b.frames, 3);
    assert_int_equal(a.reached, 1);
    assert_int_equal(a.failed, 0);
}

static void a_peer_that_dies_after_it_was_reached_fails_the_link(void **state)
{
    (void)state;
    open_pair(30 * SECOND);
    rig_connect(&a, &b);
    run_until(&a, NULL, &a.reached, 1);
    rig_close(&b);
    expect_failure(&a, NULL, WEFT_ERR_PEER_LOST, "process is gone");
    assert_int_equal(a.connected, 0);
}

static void the_handshake_names_a_liveness_port_that_the_path_does_not_show(void **state)
{
    (void)state;
    open_pair(SHORT_TIMEOUT);
    a.without_ip = b.without_ip = true;
    rig_connect(&a, &b);
    run_until(&a, &b, &b.accepted, 1);
    run_both_for(&b, NULL, A_LONG_TIME);
    assert_int_equal(b.failed, 0);
    b.deaf = true;
    rig_close(&a);
    expect_failure(&b, NULL, WEFT_ERR_PEER_LOST, "process is gone");
}

static void transports_share_one_liveness_port_until_the_last_leaves(void **state)
{
    (void)state;
    open_pair(30 * SECOND);
    struct liveness_user other = {0};
    struct cause cause;
    assert_int_equal(liveness_port_join(&other, &b.host, &cause), WEFT_OK);
    assert_int_equal(liveness_port_number(&other),
                     liveness_port_number(&b.datagram.state->liveness));

    datagram_close(&b.datagram);
    rig_connect(&a, &b);
    run_until(&a, NULL, &a.reached, 1);
    liveness_port_leave(&other);
    assert_null(b.host.liveness_port);
    expect_failure(&a, NULL, WEFT_ERR_PEER_LOST, "process is gone");
}

static void a_dead_peer_refuses_the_call(void **state)
{
    (void)state;
    open_pair(30 * SECOND);
    rig_close(&b);
    uint64_t start = clock_now();
    rig_connect(&a, &b);
    expect_failure(&a, NULL, WEFT_ERR_REFUSED, "refused");
    assert_true(clock_now() - start < 10 * SECOND);
}

static void a_dead_path_to_a_live_peer_times_out(void **state)
{
    (void)state;
    connect_pair(SHORT_TIMEOUT);
    b.settings.peer_timeout = 30 * SECOND;
    b.deaf = true; /* one way is enough */
    expect_failure(&a, &b, WEFT_ERR_TIMEOUT, "no packet has got through");
}

static void peers_that_answer_pings_need_no_side_connection(void **state)
{
    (void)state;
    connect_pair(2 * SECOND);
    a.packets = 0;
    run_both_for(&a, &b, 1200 * MILLISECOND);
    assert_in_range(a.packets, 1, 8);
    assert_null(container_of(a.link, struct datagram_link, link)->liveness.probe);
}

#define LINK_TEST(name) cmocka_unit_test_teardown(name, close_pair)

int main(void)
{
    const struct CMUnitTest tests[] = {
        LINK_TEST(frames_fit_the_smaller_mtu),
        LINK_TEST(a_burst_inside_a_round_is_gathered_until_its_end),
        LINK_TEST(a_first_burst_between_rounds_leaves_whole),
        LINK_TEST(frames_wait_for_a_promised_one_unless_it_finds_no_room),
        LINK_TEST(a_full_driver_refuses_what_must_leave_now),
        LINK_TEST(a_peer_that_makes_no_call_holds_the_sender_back),
        LINK_TEST(only_frames_that_would_be_missed_are_in_transit),
        LINK_TEST(a_peer_that_leaves_is_known_to_have_read_all),
        LINK_TEST(a_peer_that_leaves_ends_the_transit_of_what_it_missed),
        LINK_TEST(lost_frames_arrive_after_a_disconnect),
        LINK_TEST(lost_frames_reach_a_computing_peer_after_the_transport_closes),
        LINK_TEST(the_linger_repairs_a_frame_that_its_close_overtook),
        LINK_TEST(a_failure_arrives_from_the_loop_and_reaches_the_peer),
        LINK_TEST(a_ticket_leads_to_its_port_until_that_closes),
        LINK_TEST(a_call_for_another_worker_is_refused_and_counted),
        LINK_TEST(another_version_is_named),
        LINK_TEST(bad_packets_are_counted_and_harm_nothing),
        LINK_TEST(strangers_cost_bounded_memory_and_few_replies),
        LINK_TEST(a_caller_that_computed_too_long_is_told_to_try_again),
        LINK_TEST(a_computing_peer_is_reached_and_connects_when_it_makes_a_call),
        LINK_TEST(a_peer_that_dies_after_it_was_reached_fails_the_link),
        LINK_TEST(the_handshake_names_a_liveness_port_that_the_path_does_not_show),
        LINK_TEST(transports_share_one_liveness_port_until_the_last_leaves),
        LINK_TEST(a_dead_peer_refuses_the_call),
        LINK_TEST(a_dead_path_to_a_live_peer_times_out),
        LINK_TEST(peers_that_answer_pings_need_no_side_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
