/* Streams of bytes between endpoints. */
#include "shapes.h"

static ucs_status_ptr_t write_at(ucp_ep_h ep, size_t offset, size_t length)
{
    return ucp_stream_send_nbx(ep, pattern() + offset, length, &plain);
}

/* Waits for a receive that stored `*length` if it ended at once. */
static size_t bytes_read(ucs_status_ptr_t request, size_t *length)
{
    assert_false(UCS_PTR_IS_ERR(request));
    if (request) {
        UNTIL(!is_open(request));
        OK(ucp_stream_recv_request_test(request, length));
        ucp_request_free(request);
    }
    return *length;
}

static size_t read_some(ucp_ep_h ep, void *buffer, size_t room, uint32_t flags)
{
    size_t length = 0;
    return bytes_read(ucp_stream_recv_nbx(ep, buffer, room, &length, WITH_FLAGS(flags)), &length);
}

static void expect_bytes(ucp_ep_h ep, size_t offset, size_t length)
{
    char *buffer = fresh(length);
    assert_int_equal(read_some(ep, buffer, length, UCP_STREAM_RECV_FLAG_WAITALL), length);
    assert_int_equal(memcmp(buffer, pattern() + offset, length), 0);
}

TEST(bytes_arrive_in_order_however_sends_and_receives_cut_them)
{
    static const size_t writes[] = {1, 0, 7, 600, 9000, MIB, 3, 70000, 2 * MIB};
    static const size_t reads[] = {3, 1, 20000, 500, MIB + 1, 64};
    pair((struct setup){0});
    for (uint32_t flags = 0; flags <= UCP_STREAM_RECV_FLAG_WAITALL; flags++) {
        void *sends[COUNT(writes)];
        size_t total = 0;
        for (size_t i = 0; i < COUNT(writes); total += writes[i++])
            sends[i] = write_at(a->ep, total, writes[i]);
        char *buffer = fresh(total);
        for (size_t i = 0, at = 0; at < total; i++) {
            size_t room = reads[i % COUNT(reads)];
            room = room < total - at ? room : total - at;
            size_t length = read_some(b->ep, buffer + at, room, flags);
            assert_in_range(length, flags ? room : 1, room);
            at += length;
        }
        HAS_PATTERN(buffer, total);
        for (size_t i = 0; i < COUNT(writes); i++)
            DONE(sends[i]);
    }
}

TEST(posted_receives_are_filled_in_turn_and_wait_for_all_only_if_asked)
{
    pair((struct setup){0});
    char *buffer = fresh(200);
    size_t length;
    struct outcome *all = outcome_new(LENGTH, UCP_OP_ATTR_FIELD_FLAGS);
    struct outcome *some = outcome_new(LENGTH, 0);
    all->param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
    void *first = ucp_stream_recv_nbx(b->ep, buffer, 100, &length, &all->param);
    void *second = ucp_stream_recv_nbx(b->ep, buffer + 100, 100, &length, &some->param);
    DONE(write_at(a->ep, 0, 60));
    greet(a->ep, b);
    assert_true(is_open(first) && is_open(second));
    DONE(write_at(a->ep, 60, 60));
    DONE(first);
    DONE(second);
    assert_true(all->calls == 1 && all->length == 100 && some->calls == 1 && some->length == 20);
    HAS_PATTERN(buffer, 120);
}

static void on_old_read(void *request, ucs_status_t status, size_t length)
{
    old.length = length;
    old_sent(request, status);
}

TEST(a_receive_takes_whole_elements)
{
    pair((struct setup){0});
    char buffer[16];
    size_t length;
    void *receive = ucp_stream_recv_nb(b->ep, buffer, 4, CONTIGUOUS(4), on_old_read, &length, 0);
    DONE(ucp_stream_send_nb(a->ep, pattern(), 3, CONTIGUOUS(1), old_sent, 0));
    greet(a->ep, b);
    assert_true(is_open(receive));
    DONE(write_at(a->ep, 3, 5));
    assert_int_equal(bytes_read(receive, &length), 8);
    assert_int_equal(old.length, 8);
    HAS_PATTERN(buffer, 8);
}

TEST(a_stream_carries_every_datatype)
{
    pair((struct setup){0});
    for (int row = 0; row < 4 * 4; row++)
        for (size_t size = 36; size < MIB; size *= 100) {
            struct data *from = data_source(row % 4, size), *into = data_sink(row / 4, size);
            note("%zu bytes from %s to %s", size, shape_names[row % 4], shape_names[row / 4]);
            into->param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
            into->param.flags = UCP_STREAM_RECV_FLAG_WAITALL;
            size_t length;
            void *receive =
                ucp_stream_recv_nbx(b->ep, into->buffer, into->count, &length, &into->param);
            DONE(ucp_stream_send_nbx(a->ep, from->buffer, from->count, &from->param));
            assert_int_equal(bytes_read(receive, &length), size);
            data_check(into, size);
            data_free(from);
        }
}

TEST(the_librarys_own_buffers_can_be_borrowed_between_receives)
{
    enum { TOTAL = 300 * KIB };
    pair((struct setup){0});
    size_t length;
    assert_null(ucp_stream_recv_data_nb(b->ep, &length));
    void *sends[] = {write_at(a->ep, 0, 100), write_at(a->ep, 100, TOTAL - 100)};
    expect_bytes(b->ep, 0, 10);
    for (size_t at = 10; at < TOTAL; at += length) {
        void *data;
        UNTIL((data = ucp_stream_recv_data_nb(b->ep, &length)));
        assert_true(UCS_PTR_IS_PTR(data) && length > 0 && at + length <= TOTAL);
        greet(a->ep, b);
        assert_int_equal(memcmp(data, pattern() + at, length), 0);
        ucp_stream_data_release(b->ep, data);
    }
    DONE(sends[0]);
    DONE(sends[1]);
}

TEST(polling_names_each_endpoint_that_has_bytes)
{
    b = node_open((struct setup){0});
    ucp_ep_h from[3], to[3];
    for (size_t i = 0; i < 3; i++) {
        a = node_open((struct setup){.beside = b});
        from[i] = ep_to(a, b->address, NULL);
        ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                UCP_EP_PARAM_FIELD_USER_DATA,
                                  .address = a->address,
                                  .user_data = &to[i]};
        to[i] = ep_open(b, params, NULL);
    }
    ucp_stream_poll_ep_t ready[3];
    for (size_t i = 0; i < 6; i++) {
        assert_int_equal(ucp_stream_worker_poll(b->worker, ready, 3, 0), 0);
        DONE(write_at(from[i % 3], i, 10));
        UNTIL(ucp_stream_worker_poll(b->worker, ready, 3, 0) == 1);
        assert_true(ready[0].ep == to[i % 3] && ready[0].user_data == &to[i % 3]);
        expect_bytes(ready[0].ep, i, 10);
    }
}

TEST(bytes_wait_for_an_endpoint_that_is_made_later)
{
    a = node_open((struct setup){0});
    b = node_open((struct setup){0});
    a->ep = ep_to(a, b->address, NULL);
    DONE(write_at(a->ep, 0, 100));
    greet(a->ep, b);
    b->ep = ep_to(b, a->address, NULL);
    expect_bytes(b->ep, 0, 100);
    DONE(write_at(b->ep, 5, 50));
    expect_bytes(a->ep, 5, 50);
}

TEST(several_endpoints_between_two_workers_pair_up_in_the_order_made)
{
    pair((struct setup){0});
    ucp_ep_h second_a = ep_to(a, b->address, NULL), second_b = ep_to(b, a->address, NULL);
    DONE(write_at(a->ep, 0, 10));
    DONE(write_at(second_a, 100, 10));
    expect_bytes(second_b, 100, 10);
    expect_bytes(b->ep, 0, 10);
}

TEST(closing_an_endpoint_ends_its_receives)
{
    pair((struct setup){0});
    size_t length;
    struct outcome *read = outcome_new(LENGTH, 0);
    void *receive = ucp_stream_recv_nbx(b->ep, fresh(8), 8, &length, &read->param);
    DONE(ep_close(b->ep, 0));
    STATUS(finish(receive), UCS_ERR_CANCELED);
    assert_int_equal(read->calls, 1);
}
