/* Shared memory grows with the workers and not with their pairs, and goes where it is needed. */
#include "node.h"

#include "support/usage.h"

#define FOR_EACH_WORKER (1056 * KIB)
#define BELL (4 * KIB)

TEST(all_to_all_takes_a_fixed_amount_for_each_worker, .manual = true, .sides = 1)
{
    enum { WORKERS = 24 };
    struct side *workers[WORKERS] = {side};
    limit_descriptors(RLIM_INFINITY);
    side_open(side, NULL);
    size_t before = shared_bytes();
    for (size_t i = 1; i < WORKERS; i++)
        workers[i] = companion_open(side, NULL);

    /* Each distance in turn is the busy one, so rings keep changing hands. */
    for (size_t distance = 1; distance < WORKERS; distance++) {
        for (size_t i = 0; i < WORKERS; i++) {
            struct pair pair = {workers[i], workers[(i + distance) % WORKERS], NULL};
            pair.endpoint = connect_to(pair.from, pair.to);
            pair_stream(&pair, 1, 8, 1);
            pair_stream(&pair, 17, PIECE, 2);
        }
        CHECK_AT_MOST(shared_bytes() - before, WORKERS * (FOR_EACH_WORKER + BELL));
    }
}

static void open_spokes(struct side *hub, struct pair *spokes, size_t count)
{
    limit_descriptors(RLIM_INFINITY);
    side_open(hub, NULL);
    for (size_t i = 0; i < count; i++) {
        spokes[i] = (struct pair){.from = hub};
        spokes[i].to = companion_connected(hub, &spokes[i].endpoint);
    }
}

TEST(a_quiet_peer_takes_one_page_one_descriptor_and_few_mappings, .manual = true, .sides = 1)
{
    enum { LINKS = 200 };
    limit_descriptors(RLIM_INFINITY);
    side_open(side, NULL);
    weft_listener *listener = side_listen(side, NULL, NULL);
    struct side *client = companion_open(side, NULL);
    size_t bytes = shared_bytes();
    struct usage before = usage_now();
    for (size_t i = 0; i < LINKS; i++) {
        struct pair pair = {client, side, NULL};
        weft_request *request;
        weft_endpoint *accepted;
        CHECK_OK(weft_dial(client->worker, published_listener(), NULL, &pair.endpoint));
        while (weft_listener_next(listener, 0, &request) != WEFT_OK)
            turn(client), turn(side);
        CHECK_OK(weft_accept(request, NULL, 0, &accepted));
        pair_stream(&pair, 4, 8, 1);
    }
    /* Both ends are in this process. */
    CHECK_AT_MOST(shared_bytes() - bytes, LINKS * 4 * KIB + 2 * BELL);
    CHECK_AT_MOST(usage_now().descriptors - before.descriptors, 2 * (LINKS + 1));
    CHECK_AT_MOST(usage_now().shared_mappings - before.shared_mappings, 2 * (2 * LINKS + 1));
}

/* Returns how many bytes leave while the receiver makes no call. */
static size_t room_of(const struct pair *pair)
{
    enum { MOST = 64, LENGTH = 4000 };
    struct transfer sends[MOST], receives[MOST];
    size_t room = 0;
    for (size_t i = 0; i < MOST; i++) {
        start_recv(&receives[i], pair->to, NULL, 3, LENGTH);
        start_send(&sends[i], pair->endpoint, 3, LENGTH);
        room += sends[i].started == WEFT_OK ? LENGTH : 0;
    }
    for (size_t i = 0; i < MOST; i++) {
        pair_finish(pair, &receives[i].op);
        pair_finish(pair, &sends[i].op);
        CHECK_OK(settle(pair->to, &receives[i]));
        CHECK_OK(settle(pair->from, &sends[i]));
    }
    return room;
}

/* Those that were busy before make no further call. */
TEST(a_link_that_becomes_busy_gets_a_large_ring_from_idle_ones, .manual = true, .sides = 1)
{
    enum { SPOKES = 40, LATE = 3 };
    struct pair spokes[SPOKES];
    open_spokes(side, spokes, SPOKES);
    size_t before = shared_bytes();
    for (size_t i = LATE; i < SPOKES; i++)
        pair_stream(&spokes[i], 20, PIECE, 1);
    for (size_t i = 0; i < LATE; i++) {
        while (room_of(&spokes[i]) < 64 * KIB)
            CHECK_AT_MOST(shared_bytes() - before, FOR_EACH_WORKER);
        CHECK_AT_MOST(shared_bytes() - before, FOR_EACH_WORKER);
    }
    for (size_t i = 0; i < SPOKES; i++)
        pair_stream(&spokes[i], 3, PIECE, 2);
}

TEST(peers_that_stop_reading_leave_each_of_a_few_others_its_32_kib, .manual = true, .sides = 1)
{
    enum { STOPPED = 4, SPOKES = 16, FLOOD = 40 };
    struct pair spokes[STOPPED];
    static weft_op flood[STOPPED][FLOOD];
    static char bytes[PIECE];
    open_spokes(side, spokes, STOPPED);
    for (size_t i = 0; i < STOPPED; i++) {
        pair_stream(&spokes[i], 32, PIECE, 1);
        spokes[i].to->computing = true;
        for (size_t j = 0; j < FLOOD; j++)
            CHECK_STARTED(weft_send(spokes[i].endpoint, 1, bytes, PIECE, &flood[i][j]));
    }
    for (size_t i = STOPPED; i < SPOKES; i++) {
        struct pair late = {.from = side};
        late.to = companion_connected(side, &late.endpoint);
        CHECK_AT_MOST(24000, room_of(&late));
    }
    side_audit(side);
    weft_worker_abort(side->worker);
    side->worker = NULL;
}

/* Two processes, so rings shrink and move while their reader is at work. Each phase has other busy
 * links, among so many that most stay tiny. */
TEST(messages_stay_whole_while_rings_change_hands)
{
    enum { LINKS = 200, PHASES = 12, BURSTS = 40, BURST = 16 };
    weft_endpoint *links[LINKS];
    weft_listener *listener = open_listener(side, NULL);
    size_t before = shared_bytes();
    for (size_t i = 0; i < LINKS; i++)
        CHECK_OK(side->rank ? weft_dial_wait(side->worker, published_listener(), NULL, &links[i])
                            : weft_accept_wait(listener, WEFT_FOREVER, &links[i]));
    struct side both = {.random = 1};
    for (unsigned burst = 0; burst < PHASES * BURSTS; burst++) {
        struct transfer sends[BURST], receives[BURST];
        for (size_t i = 0; i < BURST; i++) {
            size_t busy = (burst / BURSTS * 7 + i % 3) % LINKS;
            weft_endpoint *link = links[i % 2 ? busy : random_below(&both, LINKS)];
            size_t length = random_below(&both, i % 4 ? PIECE : 100);
            start_recv(&receives[i], side, link, i, length);
            start_send(&sends[i], link, i, length);
        }
        for (size_t i = 0; i < BURST; i++) {
            CHECK_OK(settle(side, &receives[i]));
            CHECK_OK(settle(side, &sends[i]));
        }
    }
    CHECK_AT_MOST(shared_bytes() - before, FOR_EACH_WORKER + 64 * KIB); /* half of both */
}
