/* Stored records, against a running worker that has the stored secret. */
#include "stored.h"

#include "base/timer.h"
#include "connect/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STORED_KEY UINT64_C(0x1122334455667788)
#define PATIENCE (20 * SECOND)

static weft_worker *server;
static int client_fd;

static weft_worker *open_worker(uint8_t secret, const char *transports)
{
    weft_worker *worker;
    fix_random(secret);
    assert_int_equal(weft_worker_open(&(weft_worker_options){.transports = transports}, &worker),
                     WEFT_OK);
    return worker;
}

static int open_server(void **state)
{
    (void)state;
    clearenv();
    server = open_worker(SERVER_SECRET, "shm,tcp");
    return 0;
}

static int close_server(void **state)
{
    (void)state;
    weft_worker_close(server);
    return 0;
}

/* Only shm is allowed, so nothing goes to the IP addresses in it. */
static void a_stored_address_reaches_its_worker(void **state)
{
    (void)state;
    weft_worker *client = open_worker(CLIENT_SECRET, "shm");
    weft_address address = stored_address("sockets");
    weft_endpoint *endpoint;
    weft_op flush = {0};
    assert_int_equal(weft_connect(client, &address, &endpoint), WEFT_OK);
    weft_flush(endpoint, &flush);
    for (uint64_t end = clock_now() + PATIENCE; flush.status == WEFT_PENDING && clock_now() < end;)
        weft_progress(client), weft_progress(server);
    assert_int_equal(flush.status, WEFT_OK);
    weft_worker_close(client);
}

/* ---- A client on tcp that says only what is stored ---- */

static void say(const char *file, const char *name)
{
    struct record frame = stored(file, name);
    uint8_t bytes[4 + sizeof frame.bytes];
    uint8_t *end = write_bytes(write_u32(bytes, (uint32_t)frame.length), frame.bytes, frame.length);
    assert_int_equal(write(client_fd, bytes, (size_t)(end - bytes)), end - bytes);
}

static void read_fully(uint8_t *to, size_t length)
{
    for (uint64_t end = clock_now() + PATIENCE; length;) {
        weft_progress(server);
        ssize_t got = recv(client_fd, to, length, MSG_DONTWAIT);
        assert_true(got != 0 && clock_now() < end);
        to += got > 0 ? got : 0;
        length -= got > 0 ? (size_t)got : 0;
    }
}

static struct record hear(void)
{
    struct record frame;
    read_fully(frame.bytes, 4);
    struct reader prefix = reader_of(frame.bytes, 4);
    frame.length = read_u32(&prefix);
    assert_in_range(frame.length, 1, sizeof frame.bytes);
    read_fully(frame.bytes, frame.length);
    return frame;
}

static void expect(const char *file, const char *name)
{
    struct record frame = hear();
    assert_record(stored(file, name), frame.bytes, frame.length);
}

static void ask(const char *name)
{
    char answer[32];
    snprintf(answer, sizeof answer, "%s-answer", name);
    say(FRAMES, name);
    expect(FRAMES, answer);
}

static void connect_to_server(void)
{
    weft_address address;
    struct locator locator;
    struct net_address door;
    weft_worker_address(server, &address);
    assert_int_equal(address_read(&address, &(struct secret){0}, &locator, &(struct cause){0}),
                     WEFT_OK);
    assert_true(locator_ip_route(&locator, LOCATOR_TCP, 0, &door));
    client_fd = socket(door.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(connect(client_fd, &door.any, door.length), 0);
}

static void greet(void)
{
    enum { CHALLENGE_BEFORE_LOCATOR = 56, CREDIT = 17, CREDIT_LENGTH = 25 };
    connect_to_server();
    fix_random(SERVER_NONCE);
    say(GREETINGS, "address-hello");
    struct record challenge = stored(GREETINGS, "address-challenge"), frame = hear();
    assert_memory_equal(frame.bytes, challenge.bytes, CHALLENGE_BEFORE_LOCATOR);
    say(GREETINGS, "address-proof");
    expect(GREETINGS, "address-verdict");
    frame = hear();
    assert_true(frame.bytes[0] == CREDIT && frame.length == CREDIT_LENGTH);
    say(FRAMES, "credit");
}

static void a_stored_remote_key_opens_its_region(void **state)
{
    (void)state;
    uint64_t words[8] = {0};
    weft_region *region;
    weft_region_options options = {.key = STORED_KEY, .has_key = true};
    assert_int_equal(
        weft_region_register(server, words, sizeof words, WEFT_ACCESS_ALL, &options, &region),
        WEFT_OK);
    greet();
    ask("attach");
    ask("put");
    assert_int_equal(words[2], 40);
    ask("atomic");
    assert_int_equal(words[2], 42);
    ask("get");
    ask("wrong-key");
    ask("accumulate");
    assert_int_equal(words[2], 50);
    weft_region_close(region);
    close(client_fd);
}

static void spell_out(void *text, const weft_message *message)
{
    sprintf(text, "%.*s %.*s", (int)message->header_length, (const char *)message->header,
            (int)message->envelope.length, (const char *)message->payload);
}

static void stored_messages_are_received(void **state)
{
    (void)state;
    char tagged[8] = "", active[16] = "";
    weft_op receive = {0};
    weft_filter filter = {.tag = 7, .mask = WEFT_TAG_EXACT, .channel = 3};
    weft_am_set_handler(server, 4, &(weft_am_handler){.handle = spell_out, .context = active});
    weft_recvv(server, &filter, &(struct iovec){tagged, sizeof tagged}, 1, &receive);
    greet();
    say(FRAMES, "tagged");
    say(FRAMES, "active");
    ask("flush");

    assert_int_equal(receive.status, WEFT_OK);
    assert_string_equal(tagged, "hello");
    assert_true(receive.received.flags == WEFT_WITH_DATA && receive.received.data == 9);
    assert_string_equal(active, "hi you");
    close(client_fd);
}

#define WITH_SERVER(test) cmocka_unit_test_setup_teardown(test, open_server, close_server)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_SERVER(a_stored_address_reaches_its_worker),
        WITH_SERVER(a_stored_remote_key_opens_its_region),
        WITH_SERVER(stored_messages_are_received),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
