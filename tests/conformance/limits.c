/* Every stated limit, at it and past it. */
#include "support/traffic.h"

#include <sys/mman.h>
#include <unistd.h>

static size_t never_pack(void *context, void *buffer, size_t capacity)
{
    (void)context, (void)buffer;
    check_failed("asked to pack %zu bytes", capacity);
}

static void check_refused(weft_status status, const char *named)
{
    if (status != WEFT_ERR_INVALID)
        check_status("a call past a limit", status, WEFT_ERR_LIMIT);
    check_contains("the error", weft_last_error(), named);
}

#define CHECK_REFUSED(call, named) (HERE, check_refused(call, named))

TEST(a_call_past_a_limit_is_refused_by_name_and_harms_nothing)
{
    static uint8_t bytes[WEFT_TRY_MAX + WEFT_AM_HEADER_MAX];
    weft_endpoint *peer = side->peer;
    weft_op op = {0};
    exchange(side, peer);
    CHECK_REFUSED(weft_send(peer, 1, bytes, WEFT_TRY_MAX + 1, NULL), "512");
    CHECK_REFUSED(weft_am_send(peer, 1, bytes, 8, bytes, WEFT_TRY_MAX - 7, NULL), "512");
    CHECK_REFUSED(weft_am_pack(peer, 1, WEFT_TRY_MAX + 1, never_pack, NULL, NULL), "512");
    CHECK_REFUSED(weft_put(peer, 1, 0, bytes, WEFT_TRY_MAX + 1, NULL), "512");
    CHECK_REFUSED(weft_am_send(peer, 1, bytes, WEFT_AM_HEADER_MAX + 1, NULL, 0, &op), "header");
    CHECK(op.status < 0);
    CHECK_REFUSED(weft_am_send(peer, WEFT_AM_HANDLERS, NULL, 0, NULL, 0, &op), "handler");
    CHECK_REFUSED(weft_am_pack(peer, WEFT_AM_HANDLERS, 8, never_pack, NULL, &op), "handler");
    CHECK_REFUSED(weft_am_set_handler(side->worker, WEFT_AM_HANDLERS, NULL), "handler");
    CHECK_REFUSED(weft_am_pack(peer, 1, WEFT_AM_PACK_MAX + 1, never_pack, NULL, &op), "65536");
    CHECK_REFUSED(weft_sendv(peer, 1, NULL, 0, &(weft_send_options){.channel = WEFT_CHANNELS}, &op),
                  "channel");
    weft_filter filter = {.channel = WEFT_CHANNELS};
    CHECK_REFUSED(weft_recvv(side->worker, &filter, NULL, 0, &op), "channel");
    CHECK_REFUSED(weft_probe(side->worker, &filter, &op.received), "channel");
    weft_dial_options dial = {bytes, .length = WEFT_PRIVATE_DATA_MAX + 1};
    CHECK_REFUSED(weft_dial(side->worker, "127.0.0.1:1", &dial, &peer), "private data");
    struct iovec endless[] = {{bytes, SIZE_MAX}, {bytes, 2}};
    CHECK_REFUSED(weft_sendv(side->peer, 1, endless, 2, NULL, &op), "");
    weft_region *region;
    CHECK(weft_region_allocate(side->worker, SIZE_MAX - 100, WEFT_ACCESS_ALL, NULL, &region) < 0);
    exchange(side, side->peer);
}

TEST(a_region_of_no_bytes_takes_accesses_of_no_bytes)
{
    for (enum window_kind kind = REGISTERED; kind <= ALLOCATED; kind++) {
        struct window window = window_share(side, kind, 0);
        if (side->rank) {
            CHECK_OK(put_bytes(side, side->peer, window.key, 0, 0, 0));
            CHECK_OK(get_bytes(side, side->peer, window.key, 0, 0, 0));
            CHECK_STATUS(put_bytes(side, side->peer, window.key, 0, 1, 0), WEFT_ERR_ACCESS);
        }
        meet(side);
        window_close(&window);
    }
}

/* More than 4 GiB of addresses over little memory: one block mapped again and again, and then a
 * tail of its own. The block's length does not divide 4 GiB, so an offset cut to 32 bits shows. */
#define BLOCK (3 * MIB)
#define REPEATED (1366 * BLOCK)
#define HUGE_SIZE (REPEATED + BLOCK)

static uint8_t *map_huge(void)
{
    uint8_t *bytes = mmap(NULL, HUGE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int fd = memfd_create("huge", MFD_CLOEXEC);
    CHECK(bytes != MAP_FAILED && fd >= 0 && ftruncate(fd, 2 * BLOCK) == 0);
    for (size_t at = 0; at < HUGE_SIZE; at += BLOCK)
        CHECK(mmap(bytes + at, BLOCK, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
                   fd, at == REPEATED ? BLOCK : 0) != MAP_FAILED);
    close(fd);
    return bytes;
}

static void fill_huge(uint8_t *bytes, uint64_t seed)
{
    fill(bytes, BLOCK, seed);
    fill(bytes + REPEATED, BLOCK, seed + 1);
}

static void check_huge(const uint8_t *bytes, uint64_t seed)
{
    CHECK_FILLED(bytes, BLOCK, seed);
    CHECK_FILLED(bytes + REPEATED, BLOCK, seed + 1);
}

TEST(a_message_a_put_and_a_get_can_exceed_4_gib, .needs = HOST_KERNEL, .seconds = 240)
{
    uint8_t *bytes = map_huge();
    weft_op op = {0};
    if (side->rank == 0) {
        weft_region *region;
        weft_recv(side->worker, NULL, 1, WEFT_TAG_EXACT, bytes, HUGE_SIZE, &op);
        CHECK_OK(finish(side, &op));
        CHECK_EQUAL(op.received.length, HUGE_SIZE);
        check_huge(bytes, 10);
        CHECK_OK(
            weft_region_register(side->worker, bytes, HUGE_SIZE, WEFT_ACCESS_ALL, NULL, &region));
        tell(side, 1, weft_region_key(region));
        hear(side, 1);
        check_huge(bytes, 20);
        return;
    }
    fill_huge(bytes, 10);
    weft_send(side->peer, 1, bytes, HUGE_SIZE, &op);
    CHECK_OK(finish(side, &op));
    weft_key key = hear(side, 0);
    fill_huge(bytes, 20);
    weft_put(side->peer, key, 0, bytes, HUGE_SIZE, &op);
    CHECK_OK(finish(side, &op));
    fill_huge(bytes, 30);
    weft_get(side->peer, key, 0, bytes, HUGE_SIZE, &op);
    CHECK_OK(finish(side, &op));
    check_huge(bytes, 20);
    CHECK_OK(get_bytes(side, side->peer, key, REPEATED, 100, 21));
    tell(side, 0, 0);
}

static void count_message(void *context, const weft_message *message)
{
    *(size_t *)context += message->envelope.length;
}

TEST(an_unplaced_payload_past_its_limit_fails_the_sender, .needs = PROCESSES | HOST_KERNEL)
{
    size_t handled = 0;
    CHECK_OK(weft_am_set_handler(side->worker, 1,
                                 &(weft_am_handler){count_message, .context = &handled}));
    meet(side);
    if (side->rank) {
        size_t size = WEFT_AM_UNPLACED_MAX + 1;
        void *zeros = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        weft_op op = {0};
        CHECK(zeros != MAP_FAILED);
        weft_am_send(side->peer, 1, NULL, 0, zeros, size, &op);
        CHECK_STATUS(finish(side, &op) ?: flush_endpoint(side, side->peer), WEFT_ERR_LIMIT);
    }
    meet(side);
    CHECK_EQUAL(handled, 0);
}

struct echo {
    size_t left;
    bool inside;
    weft_op op;
};

static void send_again(void *context, const weft_message *message)
{
    struct echo *echo = context;
    CHECK(!echo->inside);
    echo->inside = true;
    if (--echo->left)
        CHECK_STARTED(weft_am_send(message->envelope.sender, 1, NULL, 0, message->payload,
                                   message->envelope.length, NULL));
    CHECK_FILLED(message->payload, 100, 1);
    echo->inside = false;
}

TEST(a_handler_that_sends_to_itself_does_not_recurse, .sides = 1, .needs = ONE_WORKER)
{
    struct echo echo = {.left = 200000};
    uint8_t payload[100];
    fill(payload, sizeof payload, 1);
    CHECK_OK(
        weft_am_set_handler(side->worker, 1, &(weft_am_handler){send_again, .context = &echo}));
    weft_am_send(side->peer, 1, NULL, 0, payload, sizeof payload, &echo.op);
    while (echo.left) {
        size_t before = echo.left;
        step(side);
        CHECK_AT_MOST(before - echo.left, 20000); /* each progress call does bounded work */
    }
}
