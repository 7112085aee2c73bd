/* A real peer of a crowded worker reads and overwrites all the shared memory that it has mapped. */
#include "node.h"

#include <stdio.h>
#include <string.h>

enum { HUB, SCRIBBLER };
enum { SPOKES = 12, OWN = 1, SECRET = 2, NEWS = 3 };
enum order { ZEROS, ONES, NOISE, SEARCH, STOP };

/* ---- The scribbler ---- */

/* Returns how many mappings it has visited. */
static unsigned for_each_mapping(void (*visit)(uint8_t *bytes, size_t length, enum order order),
                                 enum order order)
{
    unsigned count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    for (char line[512]; fgets(line, sizeof line, maps);) {
        void *start, *end;
        if (strstr(line, "/memfd:weft") && sscanf(line, "%p-%p", &start, &end) == 2) {
            visit(start, (size_t)((uint8_t *)end - (uint8_t *)start), order);
            count++;
        }
    }
    fclose(maps);
    return count;
}

static bool holds_message(const uint8_t *bytes, size_t length, uint64_t tag)
{
    uint8_t start[32];
    fill(start, sizeof start, tag);
    return memmem(bytes, length, start, sizeof start) != NULL;
}

static unsigned own_found;

static void obey(uint8_t *bytes, size_t length, enum order order)
{
    if (order == SEARCH) {
        CHECK(!holds_message(bytes, length, SECRET));
        own_found += holds_message(bytes, length, OWN);
    } else if (order == NOISE) {
        fill(bytes, length, (uint64_t)now_ms());
    } else {
        memset(bytes, order == ONES ? 0xff : 0, length);
    }
}

static void be_scribbler(struct side *side)
{
    weft_endpoint *hub = side_connect(side, HUB);
    for (unsigned i = 0; i < 32; i++)
        CHECK_OK(recv_message(side, hub, OWN, PIECE));
    CHECK_OK(flush_endpoint(side, hub));
    run_until_quiet(side);
    meet(side);
    for (enum order order; (order = (enum order)hear_idle(side, HUB)) != STOP; tell(side, HUB, 0))
        CHECK_EQUAL(for_each_mapping(obey, order), 2); /* its rings, and the hub's bell */
    CHECK(own_found);
    weft_worker_abort(side->worker);
    side->worker = NULL;
}

/* ---- The hub ---- */

static void command(struct side *side, enum order order)
{
    tell(side, SCRIBBLER, order);
    hear_idle(side, SCRIBBLER);
}

/* The scribbler acts after the message has left, and before the hub looks. */
static void check_heard(struct side *hub, struct side *spoke, enum order order, bool asleep)
{
    struct transfer receive;
    start_recv(&receive, hub, NULL, NEWS, 100);
    for (unsigned round = 0; round < 3000; round++) /* so that the link is cold */
        weft_progress(hub->worker);
    while (asleep && (weft_worker_arm(hub->worker) != WEFT_OK || is_readable(hub)))
        weft_progress(hub->worker);
    CHECK_OK(send_message(spoke, spoke->peer, NEWS, 100));
    command(hub, order);
    CHECK(!asleep || is_readable(hub));
    while (receive.op.status == WEFT_PENDING)
        weft_progress(hub->worker);
    CHECK_OK(settle(hub, &receive));
}

/* Enough that the hub no longer takes this link's peer for one that sleeps. */
static void chatter(struct side *hub, struct side *spoke)
{
    pair_stream(&(struct pair){spoke, hub, spoke->peer}, 2, PIECE, SECRET);
}

TEST(a_scribbler_reads_no_traffic_of_others_and_silences_nobody, .manual = true, .seconds = 20)
{
    side_open(side, NULL);
    meet(side);
    if (side->rank == SCRIBBLER) {
        hear_idle(side, HUB);
        be_scribbler(side);
        return;
    }
    struct pair spokes[SPOKES];
    for (size_t i = 0; i < SPOKES; i++) {
        spokes[i] = (struct pair){.from = side};
        spokes[i].to = companion_connected(side, &spokes[i].endpoint);
        pair_stream(&spokes[i], 32, PIECE, SECRET);
    }
    tell(side, SCRIBBLER, 0);
    weft_endpoint *scribbler = side_connect(side, SCRIBBLER);
    for (unsigned i = 0; i < 32; i++)
        CHECK_OK(send_message(side, scribbler, OWN, PIECE));
    meet(side);
    for (size_t i = 0; i < SPOKES; i++) {
        pair_stream(&spokes[i], 32, PIECE, SECRET);
        command(side, SEARCH);
    }

    for (unsigned i = 0; i < 6 * SPOKES; i++) {
        struct side *spoke = spokes[i % SPOKES].to;
        chatter(side, spoke);
        chatter(side, spokes[(i + 5) % SPOKES].to);
        check_heard(side, spokes[(i + 9) % SPOKES].to, (enum order)(i / SPOKES % 3),
                    i >= 3 * SPOKES);
    }
    tell(side, SCRIBBLER, STOP);
    CHECK(await_failure(side, scribbler) < 0);
    for (size_t i = 0; i < SPOKES; i++)
        pair_stream(&spokes[i], 4, PIECE, SECRET);
}
