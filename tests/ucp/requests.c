/* Where requests live, and how they end. */
#include "fixture.h"

enum { USER_BYTES = 1000, NEW = 0x11, USED = 0x22 };
static int inits, cleanups;

static bool is_all(const char *bytes, char value)
{
    return bytes[0] == value && memcmp(bytes, bytes + 1, USER_BYTES - 1) == 0;
}

static void on_init(void *request)
{
    inits++;
    memset(request, NEW, USER_BYTES);
}

static void on_cleanup(void *request)
{
    cleanups++;
    assert_true(is_all(request, NEW) || is_all(request, USED));
}

/* Returns how many of its requests had been used before. */
static int use_requests(void)
{
    enum { AT_ONCE = 300 };
    void *requests[AT_ONCE];
    char *buffer = fresh(AT_ONCE);
    int reused = 0;
    for (int i = 0; i < AT_ONCE; i++) {
        requests[i] = receive_tag(buffer + i, 1, 1);
        assert_true(is_open(requests[i]) && (uintptr_t)requests[i] % 8 == 0);
        assert_true(is_all(requests[i], NEW) || is_all(requests[i], USED));
        reused += is_all(requests[i], USED);
        memset(requests[i], USED, USER_BYTES);
    }
    for (int i = 0; i < AT_ONCE; i++) {
        DONE(send_tag(1, 1));
        UNTIL(!is_open(requests[i]));
        assert_true(is_all(requests[i], USED));
        DONE(requests[i]);
    }
    return reused;
}

TEST(the_programs_bytes_are_set_up_once_survive_reuse_and_are_cleaned_up)
{
    pair((struct setup){.context = {.field_mask = UCP_PARAM_FIELD_REQUEST_SIZE |
                                                  UCP_PARAM_FIELD_REQUEST_INIT |
                                                  UCP_PARAM_FIELD_REQUEST_CLEANUP,
                                    .request_size = USER_BYTES,
                                    .request_init = on_init,
                                    .request_cleanup = on_cleanup}});
    assert_int_equal(use_requests(), 0);
    int first_inits = inits;
    assert_true(use_requests() > 0);
    assert_int_equal(inits, first_inits);
    assert_int_equal(cleanups, 0);
    nodes_close();
    assert_int_equal(cleanups, inits);
}

/* Parameters with a request of the program's, each of whose words is `garbage`. */
static ucp_request_param_t *external(uint32_t garbage)
{
    ucp_context_attr_t attributes = {.field_mask = UCP_ATTR_FIELD_REQUEST_SIZE};
    OK(ucp_context_query(a->context, &attributes));
    assert_int_equal(attributes.request_size % 8, 0);
    size_t words = attributes.request_size / sizeof garbage;
    uint32_t *header = fresh(attributes.request_size);
    for (size_t i = 0; i < words; i++)
        header[i] = garbage;
    ucp_request_param_t *param = fresh(sizeof *param);
    param->op_attr_mask = UCP_OP_ATTR_FIELD_REQUEST;
    param->request = header + words;
    return param;
}

static void finish_external(ucs_status_ptr_t result, const ucp_request_param_t *param)
{
    if (!result)
        return;
    assert_ptr_equal(result, param->request);
    UNTIL(!is_open(result));
    OK(ucp_request_check_status(result));
}

static const uint32_t garbage[] = {0, 1, 2, 0x01010101, 0xa5a5a5a5, UINT32_MAX};
static const size_t lengths[] = {0, 8, 4 * KIB, 300 * KIB};

/* As Open MPI's blocking receive, it ignores what the call returns. */
TEST(a_request_of_the_programs_may_hold_garbage_and_always_gets_the_result)
{
    pair((struct setup){0});
    for (size_t g = 0; g < COUNT(garbage); g++)
        for (size_t row = 0; row < 2 * COUNT(lengths); row++) {
            size_t length = lengths[row / 2];
            bool unexpected = row % 2;
            note("garbage %#x, %zu bytes, unexpected %d", garbage[g], length, unexpected);
            ucp_request_param_t *send = external(garbage[g]), *receive = external(garbage[g]);
            char *buffer = fresh(length + 1);
            void *sent = ucp_tag_send_nbx(a->ep, pattern(), length, 0x17, send);
            if (unexpected)
                await_arrival(0x17);
            ucp_tag_recv_nbx(b->worker, buffer, length + 1, 0x10, 0xf0, receive);
            ucp_tag_recv_info_t info;
            UNTIL(ucp_request_test(receive->request, &info) != UCS_INPROGRESS);
            OK(ucp_tag_recv_request_test(receive->request, &info));
            assert_int_equal(info.sender_tag, 0x17);
            assert_int_equal(info.length, length);
            HAS_PATTERN(buffer, length);
            finish_external(sent, send);
        }
}

TEST(garbage_in_a_request_is_not_taken_for_a_deadline)
{
    pair((struct setup){0});
    ucp_request_param_t *own = external(1);
    void *receive = ucp_tag_recv_nbx(b->worker, fresh(8), 8, 1, EXACT, own);
    progress_for(20);
    DONE(send_tag(8, 1));
    finish_external(receive, own);
}

TEST(accesses_flushes_and_the_old_calls_take_a_request_of_the_programs)
{
    pair((struct setup){0});
    enum { SIZE = 100 * KIB };
    for (size_t g = 0; g < COUNT(garbage); g++) {
        note("garbage %#x", garbage[g]);
        struct region region = region_open(SIZE, false);
        char *buffer = fresh(SIZE);
        ucp_request_param_t *own = external(garbage[g]);
        finish_external(ucp_put_nbx(a->ep, pattern(), SIZE, region.address, region.key, own), own);
        own = external(garbage[g]);
        finish_external(ucp_worker_flush_nbx(a->worker, own), own);
        own = external(garbage[g]);
        finish_external(ucp_get_nbx(a->ep, buffer, SIZE, region.address, region.key, own), own);
        HAS_PATTERN(buffer, SIZE);
        region_close(&region);

        own = external(garbage[g]);
        ucp_request_param_t *other = external(garbage[g]);
        buffer = fresh(SIZE);
        OK(ucp_tag_recv_nbr(b->worker, buffer, SIZE, CONTIGUOUS(1), 1, EXACT, own->request));
        ucs_status_t sent =
            ucp_tag_send_nbr(a->ep, pattern(), SIZE, CONTIGUOUS(1), 1, other->request);
        finish_external(own->request, own);
        finish_external(sent == UCS_OK ? NULL : other->request, other);
        HAS_PATTERN(buffer, SIZE);
    }
}

TEST(a_call_that_ends_at_once_returns_null_and_runs_no_callback)
{
    pair((struct setup){0});
    struct outcome *sent = outcome_new(SENT, UCP_OP_ATTR_FLAG_FAST_CMPL);
    assert_null(ucp_tag_send_nbx(a->ep, pattern(), 8, 5, &sent->param));
    await_arrival(5);

    char buffer[16];
    ucp_tag_recv_info_t info = {0};
    struct outcome *received = outcome_new(RECEIVED, UCP_OP_ATTR_FIELD_RECV_INFO);
    received->param.recv_info.tag_info = &info;
    assert_null(ucp_tag_recv_nbx(b->worker, buffer, sizeof buffer, 0, 0, &received->param));
    assert_int_equal(info.sender_tag, 5);
    assert_int_equal(info.length, 8);
    HAS_PATTERN(buffer, 8);
    settle();
    assert_int_equal(sent->calls + received->calls, 0);
}

TEST(a_call_that_ends_later_runs_its_callback_once_and_leaves_the_info_alone)
{
    pair((struct setup){0});
    ucp_tag_recv_info_t info = {77, 77};
    struct outcome *sent = outcome_new(SENT, 0);
    struct outcome *received = outcome_new(RECEIVED, UCP_OP_ATTR_FIELD_RECV_INFO);
    received->param.recv_info.tag_info = &info;
    void *receive = ucp_tag_recv_nbx(b->worker, fresh(MIB), MIB, 0, 0, &received->param);
    void *send = ucp_tag_send_nbx(a->ep, pattern(), MIB, 5, &sent->param);
    ucp_request_attr_t attributes = {.field_mask = UCP_REQUEST_ATTR_FIELD_STATUS};
    OK(ucp_request_query(receive, &attributes));
    STATUS(attributes.status, UCS_INPROGRESS);
    assert_false(ucp_request_is_completed(receive));

    UNTIL(sent->calls && received->calls);
    assert_true(ucp_request_is_completed(receive));
    assert_true(sent->request == send && received->request == receive);
    assert_true(received->tag == 5 && received->length == MIB && info.length == 77);
    OK(sent->status);
    OK(received->status);
    DONE(send);
    DONE(receive);
    settle();
    assert_int_equal(sent->calls + received->calls, 2);
}

static struct outcome *never_at_once;

static const ucp_request_param_t *with_request(enum callback callback)
{
    never_at_once = outcome_new(callback, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    return &never_at_once->param;
}

static void expect_callback(const char *call, ucs_status_ptr_t request)
{
    note("%s", call);
    assert_true(UCS_PTR_IS_PTR(request));
    DONE(request);
    assert_int_equal(never_at_once->calls, 1);
    assert_ptr_equal(never_at_once->request, request);
    OK(never_at_once->status);
}

static ucs_status_t ignore(void *argument UNUSED, const void *header UNUSED,
                           size_t header_length UNUSED, void *data UNUSED, size_t length UNUSED,
                           const ucp_am_recv_param_t *param UNUSED)
{
    return UCS_OK;
}

TEST(with_no_immediate_completion_every_call_gives_a_request_and_a_callback)
{
    pair((struct setup){0});
    struct region region = region_open(8, true);
    set_handler(b, 1, 0, ignore, NULL);
    char word[8];
    size_t length;

    expect_callback("send", ucp_tag_send_nbx(a->ep, pattern(), 8, 1, with_request(SENT)));
    await_arrival(1);
    void *receive = ucp_tag_recv_nbx(b->worker, word, 8, 1, EXACT, with_request(RECEIVED));
    assert_int_equal(never_at_once->calls, 1); /* inside the call */
    expect_callback("receive", receive);
    expect_callback("active", ucp_am_send_nbx(a->ep, 1, NULL, 0, word, 8, with_request(SENT)));
    expect_callback("stream", ucp_stream_send_nbx(a->ep, word, 8, with_request(SENT)));
    settle();
    if (ON_WEFT) /* UCX calls back, but leaves this request open */
        expect_callback("read", ucp_stream_recv_nbx(b->ep, word, 8, &length, with_request(LENGTH)));
    expect_callback("put",
                    ucp_put_nbx(a->ep, word, 8, region.address, region.key, with_request(SENT)));
    expect_callback("get",
                    ucp_get_nbx(a->ep, word, 8, region.address, region.key, with_request(SENT)));
    region_close(&region);
}

TEST(a_call_that_must_end_at_once_and_cannot_does_nothing)
{
    pair((struct setup){0});
    ucp_request_param_t at_once = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    STATUS(finish(ucp_tag_send_nbx(a->ep, pattern(), MIB, 1, &at_once)), UCS_ERR_NO_RESOURCE);
    DONE(ucp_tag_send_nbx(a->ep, pattern(), 8, 1, &at_once));
    char word[8];
    DONE(receive_tag(word, 8, 1));
    HAS_PATTERN(word, 8);
}

/* MPICH releases the request in that callback. */
TEST(the_old_receives_always_give_a_request_and_call_back_inside_the_call)
{
    pair((struct setup){0});
    for (int row = 0; row < 4; row++) {
        bool probed = row & 1, released = row & 2;
        note("probed %d, released %d", probed, released);
        old = (struct outcome){.then = released ? ucp_request_release : NULL};
        char word[8];
        DONE(send_tag(8, 3));
        await_arrival(3);
        ucp_tag_message_h message =
            ucp_tag_probe_nb(b->worker, 3, EXACT, probed, &(ucp_tag_recv_info_t){0});
        void *request =
            probed ? ucp_tag_msg_recv_nb(b->worker, word, 8, CONTIGUOUS(1), message, old_received)
                   : ucp_tag_recv_nb(b->worker, word, 8, CONTIGUOUS(1), 3, EXACT, old_received);
        assert_true(UCS_PTR_IS_PTR(request));
        assert_true(old.calls == 1 && old.request == request && old.tag == 3 && old.length == 8);
        HAS_PATTERN(word, 8);
        if (!released)
            DONE(request);
    }
}

TEST(freeing_an_open_request_drops_its_callback_and_releasing_keeps_it)
{
    pair((struct setup){0});
    for (int released = 0; released < 2; released++) {
        void (*let_go)(void *) = released ? ucp_request_release : ucp_request_free;
        struct outcome *sent = outcome_new(SENT, 0), *received = outcome_new(RECEIVED, 0);
        char *buffer = fresh(MIB);
        let_go(ucp_tag_recv_nbx(b->worker, buffer, MIB, 1, EXACT, &received->param));
        let_go(ucp_tag_send_nbx(a->ep, pattern(), MIB, 1, &sent->param));
        UNTIL(memcmp(buffer + MIB - 8, pattern() + MIB - 8, 8) == 0);
        UNTIL(sent->calls + received->calls >= 2 * released);
        settle();
        HAS_PATTERN(buffer, MIB);
        assert_int_equal(sent->calls, released);
        assert_int_equal(received->calls, released);
    }
}

static struct outcome *chain;
static void (*chain_lets_go)(void *);

static void receive_next(void *request)
{
    static char word[8];
    if (request)
        chain_lets_go(request);
    if (chain->calls < 100)
        assert_true(UCS_PTR_IS_PTR(ucp_tag_recv_nbx(b->worker, word, 8, 1, EXACT, &chain->param)));
}

TEST(a_callback_may_let_go_of_its_request_and_start_the_next)
{
    pair((struct setup){0});
    for (int row = 0; row < 4; row++) {
        note("released %d, unexpected %d", row & 1, row >> 1);
        chain = outcome_new(RECEIVED, UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
        chain->then = receive_next;
        chain_lets_go = row & 1 ? ucp_request_release : ucp_request_free;
        if (!(row & 2))
            receive_next(NULL);
        for (int i = 0; i < 100; i++)
            DONE(send_tag(8, 1));
        settle();
        if (row & 2)
            receive_next(NULL);
        UNTIL(chain->calls == 100);

        /* A request that went back to the pool twice would now come out twice. */
        void *requests[200];
        for (size_t i = 0; i < COUNT(requests); i++) {
            requests[i] = receive_tag(NULL, 0, 2);
            for (size_t k = 0; k < i; k++)
                assert_ptr_not_equal(requests[i], requests[k]);
        }
        for (size_t i = 0; i < COUNT(requests); i++) {
            ucp_request_cancel(b->worker, requests[i]);
            STATUS(finish(requests[i]), UCS_ERR_CANCELED);
        }
    }
}

TEST(small_sends_that_are_freed_at_once_leave_without_the_senders_progress)
{
    pair((struct setup){0});
    a->idle = true;
    for (ucp_tag_t tag = 0; tag < 10; tag++) {
        void *request = send_tag(8, tag);
        if (request)
            ucp_request_free(request);
    }
    for (ucp_tag_t tag = 0; tag < 10; tag++)
        DONE(receive_tag(fresh(8), 8, tag));
}
