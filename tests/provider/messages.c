/* Tagged and untagged messages. */
#include "fixture.h"

static struct fi_context first, second, third;

static ssize_t receive_with(struct node *node, void *buffer, size_t length, uint64_t tag,
                            void *context, uint64_t flags)
{
    struct fi_msg_tagged message = {.msg_iov = &(struct iovec){buffer, length},
                                    .iov_count = 1,
                                    .addr = FI_ADDR_UNSPEC,
                                    .tag = tag,
                                    .context = context};
    return fi_trecvmsg(node->ep, &message, flags);
}

static ssize_t send_with(const void *buffer, size_t length, void *context, uint64_t flags)
{
    struct fi_msg_tagged message = {.msg_iov = &(struct iovec){(void *)buffer, length},
                                    .iov_count = 1,
                                    .tag = 1,
                                    .context = context};
    return fi_tsendmsg(a->ep, &message, flags);
}

/* Peeks until the message has come. */
static struct fi_cq_err_entry peek(uint64_t tag, void *context, uint64_t flags)
{
    struct fi_cq_err_entry entry;
    int64_t deadline = now_ms() + PATIENCE_MS;
    do {
        assert_true(now_ms() < deadline);
        fi_cntr_read(a->sent); /* b must get along on its peeks alone */
        OK(receive_with(b, NULL, 0, tag, context, FI_PEEK | flags));
        entry = next_completion(b);
    } while (entry.err == FI_ENOMSG);
    OK(entry.err);
    return entry;
}

TEST(a_completion_describes_its_message)
{
    pair((struct setup){0});
    static const size_t lengths[] = {0, 1, 513, LARGE};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
        OK(fi_trecv(b->ep, scratch(), LARGE, NULL, 0, 0xab00, 0xff, &first));
        OK(fi_tsenddata(a->ep, pattern(), lengths[i], NULL, UINT64_MAX - i, 0, 0xab00 + i,
                        &second));
        struct fi_cq_tagged_entry entry = expect_success(b, &first);
        assert_int_equal(entry.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
        assert_int_equal(entry.len, lengths[i]);
        assert_int_equal(entry.tag, 0xab00 + i);
        assert_int_equal(entry.data, UINT64_MAX - i);
        assert_memory_equal(scratch(), pattern(), lengths[i]);
        assert_int_equal(expect_success(a, &second).flags, FI_TAGGED | FI_SEND);
    }
    expect_count(a->sent, 4);
    expect_count(b->received, 4);
}

TEST(untagged_messages_do_not_match_tagged_receives)
{
    pair((struct setup){0});
    OK(fi_trecv(b->ep, scratch(), 8, NULL, FI_ADDR_UNSPEC, 0, UINT64_MAX, &first));
    OK(fi_send(a->ep, "plain", 6, NULL, 0, NULL));
    expect_nothing(b);
    OK(fi_recv(b->ep, scratch(), 8, NULL, FI_ADDR_UNSPEC, &second));
    assert_int_equal(expect_success(b, &second).flags, FI_MSG | FI_RECV);
    assert_string_equal(scratch(), "plain");
}

TEST(a_list_of_pieces_need_not_outlive_the_call)
{
    pair((struct setup){0});
    struct iovec pieces[5] = {{scratch() + LARGE, 10}, {scratch(), LARGE - 10}};
    OK(fi_recvv(b->ep, pieces, NULL, 2, 0, &first));
    for (size_t i = 0; i < 4; i++)
        pieces[i] = (struct iovec){(void *)(pattern() + i * LARGE / 4), LARGE / 4};
    assert_int_equal(fi_sendv(a->ep, pieces, NULL, 5, 0, NULL), -FI_EINVAL);
    OK(fi_sendv(a->ep, pieces, NULL, 4, 0, NULL));
    memset(pieces, 0, sizeof pieces);
    assert_int_equal(expect_success(b, &first).len, LARGE);
    assert_memory_equal(scratch() + LARGE, pattern(), 10);
    assert_memory_equal(scratch(), pattern() + 10, LARGE - 10);
}

TEST(a_directed_receive_passes_other_senders_and_the_source_is_named)
{
    pair((struct setup){.caps = USUAL_CAPS | FI_SOURCE});
    struct node *c = node_open((struct setup){0}), *stranger = node_open((struct setup){0});
    fi_addr_t c_at_b = node_insert(b, c->name);
    OK(fi_trecv(b->ep, scratch(), 2, NULL, c_at_b, 1, 0, &first));
    inject(a, 0, 1, "a", 2);
    expect_nothing(b);
    inject(c, node_insert(c, b->name), 1, "c", 2);
    expect_success(b, &first);
    assert_string_equal(scratch(), "c");

    inject(stranger, node_insert(stranger, b->name), 1, "s", 2);
    fi_addr_t sources[2];
    struct fi_cq_tagged_entry entries[2];
    for (int i = 0; i < 2; i++)
        OK(fi_trecv(b->ep, scratch(), 2, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
    expect_count(b->received, 3);
    assert_int_equal(fi_cq_readfrom(b->cq, entries, 2, sources), 2);
    assert_true(sources[0] == 0 && sources[1] == FI_ADDR_NOTAVAIL);
}

TEST(without_directed_receive_the_source_is_ignored)
{
    pair((struct setup){.caps = FI_TAGGED});
    OK(fi_trecv(b->ep, NULL, 0, NULL, 12345, 1, 0, &first));
    inject(a, 0, 1, NULL, 0);
    expect_success(b, &first);
}

TEST(truncation_is_an_error_that_still_describes_the_message)
{
    pair((struct setup){0});
    OK(fi_trecv(b->ep, scratch(), 10, NULL, 0, 9, 0, &first));
    OK(fi_tsenddata(a->ep, pattern(), 100, NULL, 42, 0, 9, NULL));
    struct fi_cq_err_entry entry = expect_failure(b, &first, FI_ETRUNC);
    assert_true(entry.len == 10 && entry.olen == 90 && entry.data == 42 && entry.tag == 9);
    assert_memory_equal(scratch(), pattern(), 10);
    assert_int_equal(scratch()[10], 0);
    assert_int_equal(fi_cntr_readerr(b->received), 1);
}

TEST(a_receive_may_ask_for_transmit_completion)
{
    pair((struct setup){0});
    OK(fi_recvmsg(b->ep, &(struct fi_msg){.context = &first}, FI_TRANSMIT_COMPLETE));
    OK(fi_send(a->ep, NULL, 0, NULL, 0, NULL));
    expect_success(b, &first);
}

TEST(an_error_entry_names_its_source_where_it_has_the_field)
{
    for (uint32_t minor = 19; minor <= 20; minor++) {
        pair((struct setup){.caps = USUAL_CAPS | FI_SOURCE, .version = FI_VERSION(1, minor)});
        fi_addr_t entry[16] = {0};
        size_t source = offsetof(struct fi_cq_err_entry, err_data_size) / sizeof *entry + 1;
        entry[source] = 99;
        OK(fi_trecv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
        inject(a, 0, 1, "too long", 8);
        for (int64_t deadline = now_ms() + PATIENCE_MS; fi_cq_readerr(b->cq, (void *)entry, 0) != 1;
             progress())
            assert_true(now_ms() < deadline);
        assert_int_equal(entry[source], minor == 20 ? 0 : 99);
    }
}

TEST(cancel_ends_one_receive)
{
    pair((struct setup){0});
    OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 1, 0, &first));
    OK(fi_trecv(b->ep, NULL, 0, NULL, 0, 1, 0, &second));
    OK(fi_cancel(&b->ep->fid, &third));
    OK(fi_cancel(&b->ep->fid, &first));
    expect_failure(b, &first, FI_ECANCELED);
    inject(a, 0, 1, NULL, 0);
    expect_success(b, &second);
}

TEST(cancel_is_too_late_for_a_receive_that_has_matched)
{
    pair((struct setup){0});
    OK(fi_tsend(a->ep, pattern(), LARGE, NULL, 0, 1, NULL));
    expect_nothing(b);
    OK(fi_trecv(b->ep, scratch(), LARGE, NULL, 0, 1, 0, &first));
    OK(fi_cancel(&b->ep->fid, &first));
    assert_int_equal(expect_success(b, &first).len, LARGE);
    assert_memory_equal(scratch(), pattern(), LARGE);
}

TEST(peek_leaves_claim_keeps_and_discard_drops)
{
    pair((struct setup){0});
    OK(receive_with(b, NULL, 0, 1, &first, FI_PEEK));
    expect_failure(b, &first, FI_ENOMSG);
    for (size_t i = 0; i < 4; i++)
        OK(fi_tsenddata(a->ep, pattern(), LARGE - i, NULL, i, 0, 1, NULL));

    assert_int_equal(peek(1, &first, 0).len, LARGE);
    assert_int_equal(peek(1, &first, FI_DISCARD).data, 0);
    assert_int_equal(peek(1, &first, FI_CLAIM).data, 1);
    assert_int_equal(peek(1, &second, FI_CLAIM).data, 2);
    assert_int_equal(peek(1, &third, FI_CLAIM).data, 3); /* left for fi_close() */

    OK(receive_with(b, scratch(), LARGE, 999, &second, FI_CLAIM));
    assert_int_equal(expect_success(b, &second).len, LARGE - 2);
    assert_memory_equal(scratch(), pattern(), LARGE - 2);
    OK(receive_with(b, NULL, 0, 1, &first, FI_CLAIM | FI_DISCARD));
    expect_success(b, &first);
    assert_int_equal(receive_with(b, scratch(), LARGE, 1, &first, FI_CLAIM), -FI_EINVAL);
    assert_int_equal(receive_with(b, NULL, 0, 1, &first, FI_DISCARD), -FI_EBADFLAGS);
    expect_count(a->sent, 3);
}

static void post_shared_buffer(char *buffer, size_t length, size_t least, void *context)
{
    OK(fi_setopt(&b->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
    struct fi_msg message = {.msg_iov = &(struct iovec){buffer, length},
                             .iov_count = 1,
                             .addr = FI_ADDR_UNSPEC,
                             .context = context};
    OK(fi_recvmsg(b->ep, &message, FI_MULTI_RECV));
}

TEST(multi_receive_packs_messages_and_releases_with_the_last)
{
    pair((struct setup){0});
    for (size_t i = 0; i < 7; i++) {
        OK(fi_send(a->ep, pattern() + 100 * i, 100, NULL, 0, NULL));
        if (i == 3) { /* these four are there before their buffers */
            expect_nothing(b);
            post_shared_buffer(scratch(), 350, 100, &first);
            post_shared_buffer(scratch() + 300, 300, 100, &second);
            post_shared_buffer(scratch() + 600, 300, 100, &third);
        }
    }
    void *contexts[] = {&first, &second, &third};
    for (size_t i = 0; i < 7; i++) {
        struct fi_cq_tagged_entry entry = expect_success(b, contexts[i / 3]);
        assert_int_equal(entry.flags, FI_MSG | FI_RECV | (i % 3 == 2 ? FI_MULTI_RECV : 0));
        assert_true(entry.buf == scratch() + 100 * i && entry.len == 100);
    }
    assert_memory_equal(scratch(), pattern(), 700);
    OK(fi_cancel(&b->ep->fid, &third));
    assert_true(expect_failure(b, &third, FI_ECANCELED).flags & FI_MULTI_RECV);
    expect_nothing(b);
    expect_count(b->received, 7);
}

TEST(multi_receive_keeps_its_buffer_while_an_earlier_message_is_under_way)
{
    pair((struct setup){0});
    post_shared_buffer(scratch(), LARGE + 10, 1, &first);
    OK(fi_send(a->ep, pattern(), LARGE, NULL, 0, NULL));
    OK(fi_send(a->ep, pattern(), 10, NULL, 0, NULL));
    struct fi_cq_tagged_entry one = expect_success(b, &first), two = expect_success(b, &first);
    assert_true(!(one.flags & FI_MULTI_RECV) && (two.flags & FI_MULTI_RECV));
    assert_int_equal(one.len + two.len, LARGE + 10);
    assert_memory_equal(scratch(), pattern(), LARGE);
    expect_nothing(b);
}

TEST(selective_completion_reports_only_what_asks_and_what_fails)
{
    pair((struct setup){.selective = true});
    OK(receive_with(b, scratch(), 8, 1, &first, 0));
    OK(receive_with(b, scratch(), 8, 1, &second, FI_COMPLETION));
    OK(receive_with(b, scratch(), 1, 1, &third, 0));
    OK(send_with("one", 4, &first, 0));
    OK(send_with("two", 4, &second, 0));
    OK(send_with("six", 4, &third, FI_COMPLETION));
    expect_success(b, &second);
    expect_failure(b, &third, FI_ETRUNC);
    expect_success(a, &third);
    expect_nothing(a);
    expect_count(a->sent, 3);
    expect_count(b->received, 2);
}

TEST(a_send_that_nobody_waits_for_is_not_held_back)
{
    b = node_open((struct setup){0});
    a = node_open((struct setup){0});
    struct fid_ep *quiet;
    OK(fi_endpoint(a->domain, a->info, &quiet, NULL));
    OK(fi_ep_bind(quiet, &a->av->fid, 0));
    OK(fi_ep_bind(quiet, &a->cq->fid, FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION));
    OK(fi_enable(quiet));
    node_insert(a, b->name);
    OK(fi_sendmsg(quiet, &(struct fi_msg){.context = &first}, FI_COMPLETION));
    expect_success(a, &first);

    for (int i = 0; i < 5; i++)
        OK(fi_sendmsg(quiet, &(struct fi_msg){0}, 0));
    for (int i = 0; i < 6; i++)
        OK(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
    OK(fi_cntr_wait(b->received, 6, PATIENCE_MS));
    OK(fi_close(&quiet->fid));
}

TEST(delivery_completion_waits_for_the_peer_and_match_completion_for_a_receive)
{
    pair((struct setup){.transmit_flags = FI_DELIVERY_COMPLETE});
    struct fi_cq_tagged_entry entry;
    OK(fi_tsend(a->ep, "x", 1, NULL, 0, 2, &first));
    assert_int_equal(fi_cq_sread(a->cq, &entry, 1, NULL, 30), -FI_EAGAIN);
    expect_success(a, &first);

    OK(send_with("y", 1, &second, FI_MATCH_COMPLETE));
    expect_nothing(a);
    OK(receive_with(b, scratch(), 1, 1, NULL, 0));
    expect_success(a, &second);
}

TEST(the_inject_flag_frees_the_buffer_at_once)
{
    pair((struct setup){0});
    char buffer[513] = "before";
    assert_int_equal(send_with(buffer, 513, &first, FI_INJECT), -FI_EMSGSIZE);
    assert_int_equal(fi_tinject(a->ep, buffer, 513, 0, 1), -FI_EMSGSIZE);
    assert_int_equal(send_with(buffer, 1, &first, FI_MULTICAST), -FI_EBADFLAGS);
    OK(send_with(buffer, 512, &first, FI_INJECT | FI_MATCH_COMPLETE));
    strcpy(buffer, "after");
    OK(receive_with(b, scratch(), 512, 1, &second, 0));
    expect_success(b, &second);
    assert_string_equal(scratch(), "before");
    expect_success(a, &first);
}

/* The sender reads no queue and no counter. Without its own progress it would never connect, nor
 * end a burst on TCP. */
TEST(an_inject_that_is_only_tried_again_gets_there)
{
    enum { COUNT = 300 };
    a = node_open((struct setup){0});
    b = node_open((struct setup){0});
    node_insert(a, b->name);
    int64_t deadline = now_ms() + PATIENCE_MS;
    for (int i = 0; i < COUNT; i++) {
        OK(fi_trecv(b->ep, scratch() + i, 1, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
        ssize_t result;
        while ((result = fi_tinject(a->ep, pattern() + i, 1, 0, 1)) == -FI_EAGAIN) {
            assert_true(now_ms() < deadline);
            fi_cntr_read(b->received);
        }
        OK(result);
    }
    OK(fi_cntr_wait(b->received, COUNT, PATIENCE_MS));
    assert_memory_equal(scratch(), pattern(), COUNT);
    expect_count(a->sent, COUNT);
    expect_nothing(a);
}

TEST(a_flood_of_injects_is_pushed_back_and_goes_on_when_it_is_received)
{
    enum { LENGTH = 500 };
    setenv("WEFT_RECEIVE_BUDGET", "1M", 1);
    pair((struct setup){0});
    unsetenv("WEFT_RECEIVE_BUDGET");
    size_t sent = 0;
    for (int refusals = 0; refusals < 100;) {
        assert_true(sent * LENGTH < 2 * LARGE); /* the budget, and the sender's copies */
        bool refused = fi_tinject(a->ep, pattern() + sent, LENGTH, 0, 1) == -FI_EAGAIN;
        refusals = refused ? refusals + 1 : 0;
        sent += !refused;
        if (refused)
            progress();
    }
    for (size_t i = 0; i <= sent; i++) {
        if (i == sent)
            inject(a, 0, 1, pattern() + i, LENGTH);
        OK(fi_trecv(b->ep, scratch(), LENGTH, NULL, 0, 1, 0, NULL));
        expect_success(b, NULL);
        assert_memory_equal(scratch(), pattern() + i, LENGTH);
    }
    expect_count(a->sent, sent + 1);
}

TEST(a_small_queue_loses_no_completion)
{
    enum { COUNT = 3000 };
    pair((struct setup){.format = FI_CQ_FORMAT_CONTEXT});
    for (int i = 0; i < COUNT; i++) {
        OK(fi_recv(b->ep, NULL, 0, NULL, 0, scratch() + i));
        OK(fi_send(a->ep, NULL, 0, NULL, 0, NULL));
    }
    expect_count(b->received, COUNT);
    static struct fi_cq_entry entries[COUNT + 1];
    assert_int_equal(fi_cq_read(b->cq, entries, COUNT + 1), COUNT);
    for (int i = 0; i < COUNT; i++)
        assert_ptr_equal(entries[i].op_context, scratch() + i);
    assert_null(entries[COUNT].op_context);
}
