/* udp between real processes, while the kernel loses and repeats packets. The guest runs most of
 * these on ud too, with a hook of its own. */
#include "support/data.h"
#include "support/stage.h"

#include <netinet/in.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

enum { WINDOW = 64, SIZE = 1000, MESSAGES = 10000, ADDS = 300 };

static void set_fault(struct side *side, const char *fault)
{
    meet(side);
    if (side->rank == 0)
        CHECK(network_command(fault));
    meet(side);
}

static void check_struck(struct side *side)
{
    meet(side);
    if (side->rank == 0) {
        CHECK(network_command("struck"));
        network_restore();
    }
}

static weft_counters counters_of(struct side *side)
{
    weft_counters counters;
    CHECK_OK(weft_worker_counters(side->worker, transport_name(), &counters));
    return counters;
}

static void flush(struct side *side)
{
    weft_op op = {0};
    CHECK_STARTED(weft_flush(side->peer, &op));
    CHECK_OK(finish(side, &op));
}

/* The tag is the sender's rank and the message's number. */
static void send_stream(struct side *side, size_t count, size_t size)
{
    uint8_t *buffers = allocate(WINDOW, size);
    weft_op *ops = allocate(WINDOW, sizeof *ops);
    for (size_t i = 0; i < count + WINDOW; i++) {
        CHECK_OK(finish(side, &ops[i % WINDOW]));
        if (i >= count)
            continue;
        uint64_t tag = (uint64_t)side->rank << 32 | i;
        uint8_t *buffer = buffers + i % WINDOW * size;
        fill(buffer, size, tag);
        CHECK_STARTED(weft_send(side->peer, tag, buffer, size, &ops[i % WINDOW]));
    }
    flush(side);
    free(ops);
    free(buffers);
}

static void receive_streams(struct side *side, size_t count, size_t size)
{
    uint8_t *buffer = allocate(1, size);
    uint32_t next[SIDES_MAX] = {0};
    for (size_t i = 0; i < count * (size_t)(side->count - 1); i++) {
        weft_op op = {0};
        CHECK_STARTED(weft_recv(side->worker, NULL, 0, 0, buffer, size, &op));
        CHECK_OK(finish(side, &op));
        CHECK_EQUAL((uint32_t)op.received.tag, next[(op.received.tag >> 32) % SIDES_MAX]++);
        CHECK_FILLED(buffer, size, op.received.tag);
    }
    free(buffer);
}

static void stream(struct side *side, size_t count, size_t size)
{
    if (side->rank)
        send_stream(side, count, size);
    else
        receive_streams(side, count, size);
    meet(side);
    weft_envelope extra;
    CHECK_STATUS(weft_probe(side->worker, &(weft_filter){0}, &extra), WEFT_ERR_NO_MESSAGE);
}

static void add_up(struct side *side)
{
    static uint64_t word;
    uint64_t adds = slowdown() > 1 ? ADDS / 5 : ADDS;
    weft_region *region = NULL;
    weft_region_options options = {.key = 1, .has_key = true};
    if (side->rank == 0)
        CHECK_OK(weft_region_register(side->worker, &word, sizeof word, WEFT_ACCESS_ATOMIC,
                                      &options, &region));
    meet(side);
    for (uint64_t i = 0, old = 0, last = 0; side->rank && i < adds; i++, last = old + 1) {
        weft_op op = {0};
        CHECK_STARTED(weft_atomic64(side->peer, 1, 0, WEFT_ATOMIC_ADD, 1, 0, &old, &op));
        CHECK_OK(finish(side, &op));
        CHECK_AT_MOST(last, old);
    }
    meet(side);
    if (region) {
        CHECK_EQUAL(word, adds * (uint64_t)(side->count - 1));
        weft_region_close(region);
    }
}

/* The bounds are resends per thousand messages. The upper one leaves room for the probes that a
 * busy machine causes; the simulator has the tight one. */
static void suffer(struct side *side, const char *fault, unsigned least, unsigned most)
{
    size_t count = (slowdown() > 1 ? MESSAGES / 2 : MESSAGES) / (size_t)(side->count - 1);
    set_fault(side, fault);
    stream(side, count, SIZE);
    if (side->rank) {
        CHECK_AT_MOST(count * least, 1000 * counters_of(side).resends);
        CHECK_AT_MOST(1000 * counters_of(side).resends, count * most);
    }
    add_up(side);
    check_struck(side);
}

TEST(a_clean_path_sees_no_fragment, .needs = PROCESSES)
{
    set_fault(side, "none");
    stream(side, 20, MIB);
    check_struck(side);
}

TEST(one_percent_loss, .needs = PROCESSES)
{
    suffer(side, "loss 1", 5, 120);
}

TEST(ten_percent_loss, .needs = PROCESSES)
{
    suffer(side, "loss 10", 80, 500);
}

TEST(only_acks_are_lost, .needs = PROCESSES)
{
    suffer(side, "acks", 0, 150);
}

TEST(packets_come_twice, .needs = PROCESSES)
{
    suffer(side, "duplicates", 0, 150);
}

TEST(eight_senders_to_one, .sides = 9, .needs = PROCESSES)
{
    suffer(side, "loss 3", 5, 400);
}

static void lose_one(struct side *side, const char *fault)
{
    set_fault(side, fault);
    stream(side, 3, 100);
    check_struck(side);
}

TEST(the_request_is_lost, .needs = PROCESSES)
{
    lose_one(side, "first 0xd1");
}

TEST(the_reply_is_lost, .needs = PROCESSES)
{
    lose_one(side, "first 0xd2");
}

TEST(the_first_data_is_lost, .needs = PROCESSES)
{
    lose_one(side, "first 0xd5");
}

/* Sends a message that is reported as sent, yet is the last packet and is lost. */
static void send_lost_message(struct side *side, uint8_t *buffer)
{
    stream(side, 1, 8);
    set_fault(side, "length 1000-1200");
    if (side->rank) {
        weft_op op = {0};
        fill(buffer, SIZE, 7);
        CHECK_STARTED(weft_send(side->peer, 7, buffer, SIZE, &op));
        CHECK_OK(finish(side, &op));
    }
}

static void receive_lost_message(struct side *side, uint8_t *buffer)
{
    weft_op op = {0};
    CHECK_STARTED(weft_recv(side->worker, side->peer, 7, WEFT_TAG_EXACT, buffer, SIZE, &op));
    CHECK_OK(finish(side, &op));
    CHECK_FILLED(buffer, SIZE, 7);
}

TEST(the_last_packet_is_lost, .needs = PROCESSES)
{
    uint8_t buffer[SIZE];
    send_lost_message(side, buffer);
    if (side->rank == 0)
        receive_lost_message(side, buffer);
    check_struck(side);
}

TEST(a_lost_message_arrives_though_its_sender_has_left, .needs = PROCESSES)
{
    uint8_t buffer[SIZE];
    send_lost_message(side, buffer);
    if (side->rank)
        side_leave(side);
    receive_lost_message(side, buffer);
    check_struck(side);
}

TEST(a_lost_message_waits_for_a_receiver_that_was_computing, .needs = PROCESSES)
{
    uint8_t buffer[SIZE];
    send_lost_message(side, buffer);
    if (side->rank)
        side_leave(side);
    sleep_for(1000);
    receive_lost_message(side, buffer);
    check_struck(side);
}

TEST(a_computing_peer_outlives_loss_on_the_side_connection, .needs = PROCESSES,
     .short_timeout = true)
{
    stream(side, 1, 8);
    set_fault(side, "everything");
    if (side->rank == 0)
        sleep_for(2 * short_timeout_ms());
    stream(side, 1000, SIZE);
    check_struck(side);
}

TEST(an_idle_pair_sleeps, .needs = PROCESSES)
{
    stream(side, 100, SIZE);
    run_for(side, 100);
    struct rusage before, after;
    getrusage(RUSAGE_SELF, &before);
    run_for(side, 1000);
    getrusage(RUSAGE_SELF, &after);
    CHECK_AT_MOST(after.ru_nvcsw - before.ru_nvcsw, 20);
    CHECK_AT_MOST((after.ru_utime.tv_sec - before.ru_utime.tv_sec) * 1000000 +
                      after.ru_utime.tv_usec - before.ru_utime.tv_usec,
                  50000);
}

/* The worker's is the only UDP socket of this process that has a port. */
static struct sockaddr_in6 own_udp_address(void)
{
    for (int fd = 0; fd < 256; fd++) {
        struct sockaddr_in6 address = {0};
        int protocol = 0;
        if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &(socklen_t){sizeof protocol}) ==
                0 &&
            getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}) == 0 &&
            protocol == IPPROTO_UDP && address.sin6_port)
            return address;
    }
    check_failed("the worker has no UDP socket");
}

TEST(junk_is_dropped_and_counted, .needs = PROCESSES)
{
    static const size_t lengths[] = {0, 1, 8, 24, 47, 1400, 60000};
    stream(side, 1, 8);
    struct sockaddr_in6 own = own_udp_address();
    own.sin6_addr = in6addr_loopback;
    int fd = socket(AF_INET6, SOCK_DGRAM, 0);
    uint8_t *junk = buffer_filled(60000, 1);
    uint64_t expected = counters_of(side).dropped;
    for (unsigned kind = 0xd0; kind <= 0xd9; kind++) {
        junk[0] = (uint8_t)kind;
        for (size_t i = 0; i < COUNT_OF(lengths); i++, expected++)
            CHECK(sendto(fd, junk, lengths[i], 0, (struct sockaddr *)&own, sizeof own) >= 0);
        while (counters_of(side).dropped < expected)
            step(side);
    }
    close(fd);
    buffer_free(junk, 60000);
    meet(side);
    stream(side, 100, SIZE);
}

TEST(the_path_narrows_in_mid_stream, .needs = PROCESSES)
{
    set_fault(side, "none");
    stream(side, 4, MIB);
    set_fault(side, "narrow");
    stream(side, 4, MIB);
}
