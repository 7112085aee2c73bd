/* Active messages. */
#include "shapes.h"

enum { ID = 7, SEEN_MAX = 64 };
enum { EAGER = UCP_AM_SEND_FLAG_EAGER, RENDEZVOUS = UCP_AM_SEND_FLAG_RNDV };

/* What a handler does with each message, and what it has seen. */
struct inbox {
    enum { TAKE, KEEP, DROP } action;
    int count;
    struct seen {
        char *header, *bytes; /* copies */
        size_t header_length, length;
        void *data, *request;
        ucp_am_recv_param_t param;
    } seen[SEEN_MAX];
};

static bool is_rendezvous(const struct seen *seen)
{
    return seen->param.recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
}

static void *copy_of(const void *bytes, size_t length)
{
    return length ? memcpy(fresh(length), bytes, length) : fresh(0);
}

static ucs_status_t on_message(void *argument, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param)
{
    struct inbox *inbox = argument;
    assert_true(inbox->count < SEEN_MAX);
    struct seen *seen = &inbox->seen[inbox->count++];
    *seen = (struct seen){
        copy_of(header, header_length), NULL, header_length, length, data, NULL, *param};
    if (inbox->action != TAKE)
        return inbox->action == KEEP ? UCS_INPROGRESS : UCS_OK;
    if (!is_rendezvous(seen)) {
        seen->bytes = copy_of(data, length);
        return UCS_OK;
    }
    assert_false(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA);
    seen->bytes = fresh(length);
    seen->request = ucp_am_recv_data_nbx(b->worker, data, seen->bytes, length, &plain);
    return inbox->count % 2 ? UCS_OK : UCS_INPROGRESS; /* after that call, either will do */
}

static struct inbox *inbox_open(struct node *node, unsigned id, uint32_t flags, int action)
{
    struct inbox *inbox = fresh(sizeof *inbox);
    inbox->action = action;
    set_handler(node, id, flags, on_message, inbox);
    return inbox;
}

static ucs_status_ptr_t send_active(size_t header_length, size_t length, uint32_t flags)
{
    return ucp_am_send_nbx(a->ep, ID, pattern() + 1, header_length, pattern(), length,
                           WITH_FLAGS(flags));
}

/* Waits for the only message, and empties the inbox. */
static struct seen next(struct inbox *inbox)
{
    UNTIL(inbox->count > 0);
    assert_int_equal(inbox->count--, 1);
    return inbox->seen[0];
}

static void check_taken(struct seen seen, size_t header_length, size_t length)
{
    DONE(seen.request);
    assert_int_equal(seen.header_length, header_length);
    assert_int_equal(seen.length, length);
    assert_memory_equal(seen.header, pattern() + 1, header_length);
    HAS_PATTERN(seen.bytes, length);
}

static const size_t lengths[] = {0, 36, 540, 8208, 70020, MIB + 32};

TEST(headers_and_data_of_all_lengths_arrive_by_the_protocol_asked_for)
{
    static const size_t headers[] = {0, 1, 480, 513, 8000};
    static const uint32_t protocols[] = {0, EAGER, RENDEZVOUS};
    pair((struct setup){0});
    ucp_worker_attr_t attributes = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    OK(ucp_worker_query(a->worker, &attributes));
    assert_true(attributes.max_am_header >= 8000);

    struct inbox *inbox = inbox_open(b, ID, 0, TAKE);
    for (size_t h = 0; h < COUNT(headers); h++)
        for (size_t i = 0; i < COUNT(lengths); i++)
            for (size_t p = 0; p < COUNT(protocols); p++) {
                note("header %zu, data %zu, flags %u", headers[h], lengths[i], protocols[p]);
                void *send = send_active(headers[h], lengths[i], protocols[p]);
                struct seen seen = next(inbox);
                if (protocols[p] && lengths[i])
                    assert_int_equal(is_rendezvous(&seen), protocols[p] == RENDEZVOUS);
                check_taken(seen, headers[h], lengths[i]);
                DONE(send);
            }
}

TEST(each_id_of_16_bits_has_its_own_handler)
{
    static const unsigned ids[] = {0, 1, 255, 256, 257, 0x7fff, 0xfffe};
    struct inbox *inboxes[COUNT(ids)];
    pair((struct setup){0});
    for (size_t i = 0; i < COUNT(ids); i++)
        inboxes[i] = inbox_open(b, ids[i], 0, TAKE);
    for (size_t i = 0; i < COUNT(ids); i++) {
        DONE(ucp_am_send_nbx(a->ep, ids[i], NULL, 0, pattern(), i, &plain));
        check_taken(next(inboxes[i]), 0, i);
    }
}

TEST(a_message_with_no_handler_is_dropped_and_harms_no_other)
{
    pair((struct setup){.handles_errors = true});
    struct inbox *removed = inbox_open(b, ID, 0, TAKE), *other = inbox_open(b, ID + 1, 0, TAKE);
    set_handler(b, ID, 0, NULL, NULL);
    capture_errors();
    ucs_status_t status = finish(send_active(8, 8, 0));
    ucs_status_t unknown = finish(ucp_am_send_nbx(a->ep, 999, NULL, 0, NULL, 0, &plain));
    settle();
    captured_errors();
    OK(status);
    OK(unknown);
    DONE(ucp_am_send_nbx(a->ep, ID + 1, NULL, 0, pattern(), 8, &plain));
    check_taken(next(other), 0, 8);
    assert_int_equal(removed->count + a->failure.calls + b->failure.calls, 0);
}

TEST(handlers_run_in_the_order_sent_and_a_copied_header_may_change_at_once)
{
    pair((struct setup){0});
    struct inbox *inbox = inbox_open(b, ID, 0, TAKE);
    void *sends[SEEN_MAX];
    for (size_t i = 0; i < SEEN_MAX; i++) {
        size_t header[80] = {i};
        sends[i] = ucp_am_send_nbx(a->ep, ID, header, i % 2 ? sizeof header : 8, pattern(),
                                   lengths[i % 5], WITH_FLAGS(UCP_AM_SEND_FLAG_COPY_HEADER));
        *(volatile size_t *)header = SIZE_MAX;
    }
    UNTIL(inbox->count == SEEN_MAX);
    for (size_t i = 0; i < SEEN_MAX; i++) {
        assert_memory_equal(inbox->seen[i].header, &i, sizeof i);
        DONE(inbox->seen[i].request);
        HAS_PATTERN(inbox->seen[i].bytes, lengths[i % 5]);
        DONE(sends[i]);
    }
}

TEST(the_reply_endpoint_leads_back_even_if_the_receiver_never_connected)
{
    a = node_open((struct setup){0});
    b = node_open((struct setup){0});
    a->ep = ep_to(a, b->address, NULL);
    struct inbox *requests = inbox_open(b, ID, 0, TAKE), *replies = inbox_open(a, ID, 0, TAKE);
    ucp_ep_h first = NULL;
    for (size_t i = 0; i < COUNT(lengths); i++) {
        void *send = send_active(8, lengths[i], UCP_AM_SEND_FLAG_REPLY);
        struct seen seen = next(requests);
        check_taken(seen, 8, lengths[i]);
        DONE(send);
        assert_true(seen.param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
        first = first ? first : seen.param.reply_ep;
        assert_ptr_equal(seen.param.reply_ep, first);
        DONE(ucp_am_send_nbx(first, ID, NULL, 0, NULL, 0, WITH_FLAGS(UCP_AM_SEND_FLAG_REPLY)));
        assert_ptr_equal(next(replies).param.reply_ep, a->ep);
    }
    greet(first, a);
    DONE(send_active(0, 0, 0));
    assert_false(next(requests).param.recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP);
}

TEST(the_reply_endpoint_is_the_receivers_own_if_it_has_one)
{
    pair((struct setup){0});
    struct inbox *inbox = inbox_open(b, ID, 0, TAKE);
    DONE(send_active(0, 8, UCP_AM_SEND_FLAG_REPLY));
    assert_ptr_equal(next(inbox).param.reply_ep, b->ep);
}

TEST(data_goes_from_any_datatype_to_any_other_after_the_handler)
{
    pair((struct setup){0});
    struct inbox *inbox = inbox_open(b, ID, UCP_AM_FLAG_PERSISTENT_DATA, KEEP);
    for (int row = 0; row < 2 * 4 * 4; row++)
        for (size_t i = 1; i < COUNT(lengths); i += 2) {
            struct data *from = data_source(row / 2 % 4, lengths[i]);
            struct data *into = data_sink(row / 8, lengths[i]);
            from->param.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
            from->param.flags = row % 2 ? EAGER : RENDEZVOUS;
            note("%zu bytes from %s to %s, flags %u", lengths[i], shape_names[from->shape],
                 shape_names[into->shape], from->param.flags);
            void *send =
                ucp_am_send_nbx(a->ep, ID, pattern(), 4, from->buffer, from->count, &from->param);
            void *data = next(inbox).data;
            DONE(ucp_am_recv_data_nbx(b->worker, data, into->buffer, into->count, &into->param));
            DONE(send);
            data_check(into, lengths[i]);
            data_free(from);
        }
}

TEST(rendezvous_data_waits_at_the_sender_and_is_fetched_in_any_order)
{
    pair((struct setup){0});
    struct inbox *inbox = inbox_open(b, ID, 0, KEEP);
    void *sends[COUNT(lengths)];
    for (size_t i = 1; i < COUNT(lengths); i++)
        sends[i] = send_active(8, lengths[i], RENDEZVOUS);
    UNTIL(inbox->count == COUNT(lengths) - 1);
    greet(a->ep, b);
    for (size_t i = COUNT(lengths) - 1; i > 0; i--) {
        assert_true(is_open(sends[i]) || lengths[i] < MIB);
        struct outcome *fetched = outcome_new(LENGTH, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
        char *buffer = fresh(lengths[i]);
        DONE(ucp_am_recv_data_nbx(b->worker, inbox->seen[i - 1].data, buffer, lengths[i],
                                  &fetched->param));
        assert_true(fetched->calls == 1 && fetched->length == lengths[i]);
        HAS_PATTERN(buffer, lengths[i]);
        DONE(sends[i]);
    }
}

TEST(rendezvous_data_that_is_not_wanted_is_dropped_and_its_send_ends)
{
    pair((struct setup){0});
    for (int action = KEEP; action <= DROP; action++) {
        struct inbox *inbox = inbox_open(b, ID, 0, action);
        void *send = send_active(8, MIB, RENDEZVOUS);
        void *data = next(inbox).data;
        if (action == KEEP)
            ucp_am_data_release(b->worker, data);
        DONE(send);

        inbox->action = TAKE;
        send = send_active(8, 100, RENDEZVOUS);
        check_taken(next(inbox), 8, 100);
        DONE(send);
    }
}

static ucs_status_t receive_inside(void *into, const void *header UNUSED, size_t header_length,
                                   void *data, size_t length,
                                   const ucp_am_recv_param_t *param UNUSED)
{
    size_t stored = 0;
    ucp_request_param_t with_length = {.op_attr_mask = UCP_OP_ATTR_FIELD_RECV_INFO,
                                       .recv_info.length = &stored};
    assert_null(ucp_am_recv_data_nbx(b->worker, data, into, length, &with_length));
    assert_int_equal(stored, length);
    return header_length ? UCS_INPROGRESS : UCS_OK;
}

TEST(a_handler_may_receive_persistent_data_itself)
{
    pair((struct setup){0});
    for (size_t header_length = 0; header_length < 2; header_length++) {
        char *buffer = fresh(100);
        set_handler(b, ID, UCP_AM_FLAG_PERSISTENT_DATA, receive_inside, buffer);
        DONE(send_active(header_length, 100, EAGER));
        UNTIL(memcmp(buffer, pattern(), 100) == 0);
    }
}

TEST(persistent_data_is_aligned_and_stays_until_it_is_released)
{
    pair((struct setup){
        .worker = {.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, .am_alignment = 256}});
    struct inbox *inbox = inbox_open(b, ID, UCP_AM_FLAG_PERSISTENT_DATA, KEEP);
    for (size_t i = 0; i < 24; i++)
        DONE(ucp_am_send_nbx(a->ep, ID, pattern(), i, pattern() + i, lengths[i % COUNT(lengths)],
                             WITH_FLAGS(EAGER)));
    UNTIL(inbox->count == 24);
    greet(a->ep, b);
    for (size_t i = 0; i < 24; i++) {
        const struct seen *seen = &inbox->seen[i];
        note("header %zu, data %zu", i, seen->length);
        assert_true(seen->param.recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA);
        assert_true(seen->length == 0 || (uintptr_t)seen->data % 256 == 0);
        assert_int_equal(memcmp(seen->data, pattern() + i, seen->length), 0);
        ucp_am_data_release(b->worker, seen->data);
    }
}

/* UCX's manual says so, but UCX does not do it. */
WEFT_TEST(data_is_aligned_for_a_handler_that_does_not_keep_it)
{
    pair((struct setup){
        .worker = {.field_mask = UCP_WORKER_PARAM_FIELD_AM_ALIGNMENT, .am_alignment = 64}});
    struct inbox *inbox = inbox_open(b, ID, 0, TAKE);
    for (size_t i = 1; i < 24; i++) {
        size_t length = lengths[1 + i % 4];
        note("header %zu, data %zu", i, length);
        DONE(send_active(i, length, EAGER));
        struct seen seen = next(inbox);
        assert_int_equal((uintptr_t)seen.data % 64, 0);
        check_taken(seen, i, length);
    }
}

static ucs_status_t on_old_message(void *argument, void *data, size_t length, ucp_ep_h reply,
                                   unsigned flags)
{
    struct inbox *inbox = argument;
    bool kept = flags & UCP_CB_PARAM_FLAG_DATA;
    inbox->seen[inbox->count++] = (struct seen){.bytes = copy_of(data, length),
                                                .length = length,
                                                .data = kept ? data : NULL,
                                                .param.reply_ep = reply};
    return kept ? UCS_INPROGRESS : UCS_OK;
}

TEST(the_old_handler_gets_whole_messages_of_any_length)
{
    pair((struct setup){0});
    struct inbox *inbox = fresh(sizeof *inbox);
    OK(ucp_worker_set_am_handler(b->worker, 300, on_old_message, inbox, UCP_AM_FLAG_WHOLE_MSG));
    for (size_t row = 0; row < 2 * COUNT(lengths); row++) {
        struct data *from = data_source(row % 2 ? PIECES : WORDS, lengths[row / 2]);
        note("%zu bytes from %s", from->length, shape_names[from->shape]);
        DONE(ucp_am_send_nb(a->ep, 300, from->buffer, from->count, from->param.datatype, old_sent,
                            row % 2 ? UCP_AM_SEND_FLAG_REPLY : 0));
        struct seen seen = next(inbox);
        assert_int_equal(seen.length, from->length);
        HAS_PATTERN(seen.bytes, seen.length);
        assert_ptr_equal(seen.param.reply_ep, row % 2 ? b->ep : NULL);
        if (seen.data) {
            HAS_PATTERN(seen.data, seen.length);
            ucp_am_data_release(b->worker, seen.data);
        }
        data_free(from);
    }
}

static ucs_status_t bounce(void *argument, const void *header UNUSED, size_t header_length UNUSED,
                           void *data UNUSED, size_t length UNUSED,
                           const ucp_am_recv_param_t *param)
{
    if (++*(int *)argument >= 100)
        return UCS_OK;
    void *send = ucp_am_send_nbx(param->reply_ep, ID, NULL, 0, pattern(), 1000,
                                 WITH_FLAGS(UCP_AM_SEND_FLAG_REPLY | EAGER));
    assert_false(UCS_PTR_IS_ERR(send));
    if (send)
        ucp_request_free(send);
    return UCS_OK;
}

TEST(a_handler_may_reply)
{
    static int bounces;
    pair((struct setup){0});
    set_handler(a, ID, 0, bounce, &bounces);
    set_handler(b, ID, 0, bounce, &bounces);
    DONE(send_active(0, 0, UCP_AM_SEND_FLAG_REPLY));
    UNTIL(bounces == 100);
}

TEST(the_rendezvous_threshold_is_obeyed)
{
    setenv("UCX_RNDV_THRESH", "2k", 1);
    pair((struct setup){0});
    struct inbox *inbox = inbox_open(b, ID, 0, TAKE);
    for (size_t length = 1500; length < 3000; length += 1000) {
        void *send = send_active(0, length, 0);
        struct seen seen = next(inbox);
        assert_int_equal(is_rendezvous(&seen), length > 2 * KIB);
        check_taken(seen, 0, length);
        DONE(send);
    }
}

WEFT_TEST(an_infinite_rendezvous_threshold_makes_every_message_eager)
{
    setenv("UCX_RNDV_THRESH", "inf", 1);
    pair((struct setup){0});
    struct inbox *inbox = inbox_open(b, ID, 0, TAKE);
    DONE(send_active(0, LARGE, 0));
    struct seen seen = next(inbox);
    assert_false(is_rendezvous(&seen));
    check_taken(seen, 0, LARGE);
}
