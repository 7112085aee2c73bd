/* A sender that outruns its receiver is slowed, and nothing is lost. */
#include "fixture.h"

enum { PIECE = 2 * KIB, PIECES = 16 * KIB, WINDOW = 64, ID = 1 };

static void *window[WINDOW];
static size_t sent, received;
static ucs_status_ptr_t (*send_piece)(const char *bytes);

/* Sends as far as the window allows. */
static void pour(void)
{
    for (; sent < PIECES && !is_open(window[sent % WINDOW]); sent++) {
        DONE(window[sent % WINDOW]);
        window[sent % WINDOW] = send_piece(pattern() + sent);
    }
}

static void take(const void *bytes)
{
    assert_int_equal(memcmp(bytes, pattern() + received++, PIECE), 0);
}

static void flood_open(ucs_status_ptr_t (*send)(const char *bytes))
{
    setenv("WEFT_RECEIVE_BUDGET", "1MiB", 1);
    pair((struct setup){0});
    send_piece = send;
}

static void pour_until_stopped(void)
{
    size_t before = memory_in_use();
    for (size_t last = SIZE_MAX; last != sent; settle()) {
        last = sent;
        pour();
    }
    assert_in_range(sent, WINDOW, PIECES / 4);
    assert_in_range(memory_in_use(), 0, before + PIECE * PIECES / 4);
}

static void drain(void (*receive)(void))
{
    while (received < PIECES) {
        pour();
        receive();
    }
    for (size_t i = 0; i < WINDOW; i++)
        DONE(window[i]);
}

static char piece[PIECE];

static ucs_status_ptr_t send_tagged(const char *bytes)
{
    return ucp_tag_send_nbx(a->ep, bytes, PIECE, 1, &plain);
}

static void receive_tagged(void)
{
    DONE(receive_tag(piece, PIECE, 1));
    take(piece);
}

WEFT_TEST(of_tagged_messages)
{
    flood_open(send_tagged);
    capture_errors();
    pour_until_stopped();
    CONTAINS(captured_errors(), "WEFT_RECEIVE_BUDGET");
    greet(a->ep, b);
    drain(receive_tagged);
}

static ucs_status_ptr_t send_stream(const char *bytes)
{
    return ucp_stream_send_nbx(a->ep, bytes, PIECE, &plain);
}

static void receive_stream(void)
{
    DONE(ucp_stream_recv_nbx(b->ep, piece, PIECE, &(size_t){0},
                             WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)));
    take(piece);
}

WEFT_TEST(of_a_stream)
{
    flood_open(send_stream);
    pour_until_stopped();
    greet(a->ep, b);
    drain(receive_stream);
}

static uint32_t protocol;
static void *descriptors[PIECES];
static size_t announced;

static ucs_status_ptr_t send_active(const char *bytes)
{
    return ucp_am_send_nbx(a->ep, ID, NULL, 0, bytes, PIECE, WITH_FLAGS(protocol));
}

static ucs_status_t on_message(void *argument UNUSED, const void *header UNUSED,
                               size_t header_length UNUSED, void *data, size_t length UNUSED,
                               const ucp_am_recv_param_t *param)
{
    if (param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) {
        descriptors[announced++] = data;
        return UCS_INPROGRESS;
    }
    take(data);
    return UCS_OK;
}

static void receive_eager(void)
{
    UNTIL(received == sent);
}

WEFT_TEST(of_active_messages_to_a_busy_receiver)
{
    protocol = UCP_AM_SEND_FLAG_EAGER;
    flood_open(send_active);
    set_handler(b, ID, 0, on_message, NULL);
    b->idle = true;
    pour_until_stopped();
    b->idle = false;
    drain(receive_eager);
}

static void receive_rendezvous(void)
{
    UNTIL((pour(), announced > received));
    DONE(ucp_am_recv_data_nbx(b->worker, descriptors[received], piece, PIECE, &plain));
    take(piece);
}

WEFT_TEST(of_active_messages_whose_data_is_left_waiting)
{
    protocol = UCP_AM_SEND_FLAG_RNDV;
    flood_open(send_active);
    set_handler(b, ID, 0, on_message, NULL);
    pour_until_stopped();
    drain(receive_rendezvous);
}

WEFT_TEST(a_long_write_to_a_stream_is_taken_as_it_is_read)
{
    enum { TOTAL = 33 * MIB };
    pair((struct setup){0});
    char *from = fresh(TOTAL), *to = fresh(TOTAL);
    for (size_t at = 0; at < TOTAL; at += MIB)
        memcpy(from + at, pattern() + at / MIB, MIB);
    const ucp_request_param_t *all = WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL);
    size_t before = memory_in_use();
    void *send = ucp_stream_send_nbx(a->ep, from, TOTAL, &plain);
    DONE(ucp_stream_recv_nbx(b->ep, to, 4, &(size_t){0}, all));
    assert_in_range(memory_in_use(), 0, before + TOTAL / 4);
    DONE(ucp_stream_recv_nbx(b->ep, to + 4, TOTAL - 4, &(size_t){0}, all));
    DONE(send);
    assert_int_equal(memcmp(from, to, TOTAL), 0);
}
