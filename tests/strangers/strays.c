/* Connections and packets from those who do not speak Weft, at every port that a worker opens. */
#include "raw.h"
#include "support/mix.h"
#include "support/usage.h"

#include <sys/resource.h>
#include <unistd.h>

enum { LOG_LINES_PER_SECOND = 20, STRANGER_LIMIT = 1024 };

struct house {
    unsigned requests, door_count;
    struct failures failures;
    struct net_address doors[2];
    struct sink sink;
    const struct log_lines *log;
    double opened;
};

static void accept_client(void *context, weft_request *request)
{
    ((struct house *)context)->requests++;
    weft_endpoint *endpoint;
    CHECK_OK(weft_accept(request, NULL, 0, &endpoint));
}

static void house_open(struct house *house, struct side *side, int timeout_ms)
{
    *house = (struct house){.log = capture_log(), .opened = now_ms(), .door_count = 2};
    side_open(side, &(weft_worker_options){.log = "error",
                                           .peer_timeout_ms = timeout_ms,
                                           .on_failure = record_failure,
                                           .context = &house->failures});
    sink_open(&house->sink, side);
    side_listen(side, NULL, &(weft_listen_options){.on_request = accept_client, .context = house});
    house->doors[0] = door_of_listener(published_listener());
    house->doors[1] = door_of(side_address(0), transport_is("shm")   ? LOCATOR_SHM
                                               : transport_is("tcp") ? LOCATOR_TCP
                                                                     : LOCATOR_LIVENESS);
}

/* Lets rank 1 in by both ways, and checks that nobody else was heard of. */
static void serve_real_client(struct house *house, struct side *side)
{
    CHECK_EQUAL(house->requests, 0);
    tell(side, 1, 0);
    hear(side, 1);
    CHECK_EQUAL(house->requests, 1);
    CHECK_EQUAL(house->failures.count, 0);
    while (house->sink.received < 6)
        step(side);
    sink_check(&house->sink, 2);
}

static void house_close(struct house *house, struct side *side)
{
    double seconds = (now_ms() - house->opened) / 1000;
    CHECK_AT_MOST(house->log->count, (LOG_LINES_PER_SECOND + 1) * (seconds + 1));
    tell(side, 1, 0);
    sink_close(&house->sink, side);
}

static void be_real_client(struct side *side)
{
    side_open(side, NULL);
    hear(side, 0);
    weft_endpoint *dialed;
    CHECK_OK(burst_run(side, side_connect(side, 0)));
    CHECK_OK(weft_dial_wait(side->worker, published_listener(), NULL, &dialed));
    CHECK_OK(burst_run(side, dialed));
    tell(side, 0, 0);
    hear(side, 0);
}

static int send_junk(const struct net_address *door, const void *bytes, size_t length)
{
    int fd = knock(door, SOCK_STREAM);
    send(fd, bytes, length, MSG_NOSIGNAL | MSG_DONTWAIT);
    return fd;
}

static void send_every_junk(struct side *side, const struct net_address *door)
{
    static const char http[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    static const char half_greeting[] = "\x2f\0\0\0WEFT\1\0\1\7\7\7\7";
    static const char longest_frame[2000] = "\0\0\x10\0WEFT\1\0\1";
    close(knock(door, SOCK_STREAM));
    int waiting[] = {send_junk(door, half_greeting, sizeof half_greeting),
                     send_junk(door, longest_frame, 100), send_junk(door, "\1", 1)};
    await_hang_up(side, send_junk(door, http, strlen(http)));
    await_hang_up(side, send_junk(door, "\xff\xff\xff\xff", 4));
    await_hang_up(side, send_junk(door, "\0\0\0\0", 4));
    await_hang_up(side, send_junk(door, longest_frame, sizeof longest_frame));
    for (unsigned round = 0; round < 200; round++) {
        uint8_t noise[2000];
        fill(noise, sizeof noise, random_below(side, UINT32_MAX));
        if (round % 2)
            write_u32(noise, 1 + (uint32_t)random_below(side, 700));
        await_hang_up(side, send_junk(door, noise, sizeof noise));
    }
    for (size_t i = 0; i < COUNT_OF(waiting); i++)
        await_hang_up(side, waiting[i]);
}

static void send_junk_packets(struct side *side)
{
    struct net_address door = door_of(side_address(0), LOCATOR_UDP);
    int fd = knock(&door, SOCK_DGRAM);
    for (unsigned round = 0; round < 4000; round++) {
        uint8_t noise[200];
        fill(noise, sizeof noise, round);
        noise[0] = (uint8_t)(0xd0 + round % 10); /* each kind of packet, and two that are none */
        send(fd, noise, round / 10 % sizeof noise, MSG_DONTWAIT);
        weft_progress(side->worker);
    }
    close(fd);
    weft_counters counters;
    CHECK_OK(weft_worker_counters(side->worker, "udp", &counters));
    CHECK(counters.dropped >= 3000);
}

TEST(junk_is_dropped_unseen_by_the_program, .manual = true)
{
    if (side->rank) {
        be_real_client(side);
        return;
    }
    struct house house;
    house_open(&house, side, short_timeout_ms());
    struct usage before = usage_now();
    for (unsigned i = 0; i < house.door_count; i++)
        send_every_junk(side, &house.doors[i]);
    if (transport_is("udp"))
        send_junk_packets(side);
    run_for(side, 20);

    weft_counters counters;
    CHECK_OK(weft_worker_counters(side->worker, NULL, &counters));
    CHECK(counters.dropped >= 200 && house.log->count);
    CHECK_EQUAL(counters.connections, 0);
    CHECK_EQUAL(usage_now().descriptors, before.descriptors);
    CHECK_AT_MOST(usage_now().heap, before.heap + 256 * KIB);
    serve_real_client(&house, side);
    house_close(&house, side);
}

static void open_silent(struct house *house, struct side *side, int *fds, unsigned count)
{
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    for (unsigned i = 0; i < count; i++) {
        fds[i] = knock(&house->doors[transport_is("udp") ? 0 : i % 2], SOCK_STREAM);
        weft_progress(side->worker);
    }
}

TEST(silent_connections_are_closed_on_a_timer, .manual = true)
{
    if (side->rank) {
        be_real_client(side);
        return;
    }
    struct house house;
    int fds[500];
    house_open(&house, side, short_timeout_ms());
    struct usage before = usage_now();
    open_silent(&house, side, fds, COUNT_OF(fds));
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        await_hang_up(side, fds[i]);
    CHECK(now_ms() - house.opened >= short_timeout_ms());
    CHECK_CONTAINS(house.log->last, "did not finish the greeting");
    CHECK_EQUAL(usage_now().descriptors, before.descriptors);
    serve_real_client(&house, side);
    house_close(&house, side);
}

TEST(a_real_client_passes_any_number_of_silent_ones, .manual = true)
{
    if (side->rank) {
        be_real_client(side);
        return;
    }
    struct house house;
    enum { SILENT = STRANGER_LIMIT + 300 };
    int fds[SILENT];
    house_open(&house, side, 0);
    struct usage before = usage_now();
    open_silent(&house, side, fds, COUNT_OF(fds));
    await_hang_up(side, fds[0]); /* the oldest makes room */
    run_for(side, 50);
    struct usage after = usage_now();
    CHECK_AT_MOST(after.descriptors, before.descriptors + SILENT + STRANGER_LIMIT);
    CHECK_AT_MOST(after.heap, before.heap + 2 * MIB);
    serve_real_client(&house, side);
    house_close(&house, side);
}
