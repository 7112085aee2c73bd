/* 200 peers share the 4 initiators of rank 0, while some hog them and others die. */
#include "support/traffic.h"

#include <poll.h>
#include <stdlib.h>

enum {
    CROWD_RANKS = 8,
    PER_RANK = 25,
    PEERS = CROWD_RANKS * PER_RANK,
    DOOMED_RANK = CROWD_RANKS + 1,
    DOOMED = 5, /* more than there are initiators, so each error must be recovered from */
    HOGS = 8,   /* likewise, so the others move only if a hog is made to yield */
    PUTS = 64,  /* that each hog has going, so its initiator never runs dry by itself */
    MESSAGES = 100,
    ORDERED = 1, /* a handler's id */
};

static size_t length_of(uint64_t number)
{
    return number % 10 == 9 ? 9000 : number * 7 % 300;
}

/* ---- The crowd ---- */

struct member {
    weft_worker *worker;
    weft_op hello, done;
    uint64_t next, word;
    weft_key key;
};

static void take_ordered(void *context, const weft_message *message)
{
    struct member *member = context;
    CHECK_EQUAL(*(const uint8_t *)message->header, member->next);
    CHECK_EQUAL(message->envelope.length, length_of(member->next));
    CHECK_FILLED(message->payload, message->envelope.length, 0);
    if (++member->next == MESSAGES)
        CHECK_STARTED(weft_send(message->envelope.sender, 0, NULL, 0, &member->done));
}

static void member_open(struct member *member, int rank)
{
    weft_endpoint *hub;
    weft_region *region;
    CHECK_OK(weft_worker_open(NULL, &member->worker));
    CHECK_OK(weft_am_set_handler(member->worker, ORDERED,
                                 &(weft_am_handler){.handle = take_ordered, .context = member}));
    CHECK_OK(weft_region_register(member->worker, &member->word, sizeof member->word,
                                  WEFT_ACCESS_ALL, NULL, &region));
    member->key = weft_region_key(region);
    CHECK_OK(weft_connect(member->worker, side_address(0), &hub));
    CHECK_STARTED(weft_send(hub, rank, &member->key, sizeof member->key, &member->hello));
}

static void play_members(struct side *side, size_t count)
{
    struct member *members = allocate(count, sizeof *members);
    struct pollfd watched[PER_RANK];
    for (size_t i = 0; i < count; i++) {
        member_open(&members[i], side->rank);
        watched[i] = (struct pollfd){.fd = weft_worker_fd(members[i].worker), .events = POLLIN};
    }
    while (!told(side, 0)) {
        for (size_t i = 0; i < count; i++)
            while (weft_progress(members[i].worker) || weft_worker_arm(members[i].worker))
                continue;
        poll(watched, count, 20);
    }
    for (size_t i = 0; i < count; i++) {
        CHECK_EQUAL(members[i].next, MESSAGES);
        weft_worker_close(members[i].worker);
    }
    free(members);
}

/* ---- Rank 0 ---- */

struct guest {
    weft_endpoint *endpoint;
    weft_key key;
    bool doomed, hogging;
    uint64_t puts_done;
    weft_op puts[PUTS], messages[MESSAGES];
};

static void put_again(weft_op *op)
{
    static const uint64_t word = 1;
    struct guest *guest = op->context;
    if (!guest->doomed)
        CHECK_OK(op->status);
    guest->puts_done++;
    if (guest->hogging && op->status == WEFT_OK)
        weft_put(guest->endpoint, guest->key, 0, &word, sizeof word, op);
}

static void start_hogging(struct side *side, struct guest *guest)
{
    guest->hogging = true;
    for (size_t i = 0; i < PUTS; i++) {
        guest->puts[i] = (weft_op){.callback = put_again, .context = guest};
        put_again(&guest->puts[i]);
    }
    while (guest->puts_done < 4 * PUTS)
        step(side);
}

/* The doomed come first. */
static void greet_all(struct side *side, struct guest *guests)
{
    for (size_t i = 0; i < DOOMED + PEERS; i++) {
        struct guest *guest = &guests[i];
        weft_op hello = {0};
        guest->doomed = i < DOOMED;
        CHECK_STARTED(weft_recv(side->worker, NULL, DOOMED_RANK, guest->doomed ? WEFT_TAG_EXACT : 0,
                                &guest->key, sizeof guest->key, &hello));
        CHECK_OK(finish(side, &hello));
        guest->endpoint = weft_endpoint_retain(hello.received.sender);
    }
}

static void play_hub(struct side *side)
{
    static uint8_t numbers[MESSAGES], payloads[MESSAGES][9000];
    struct guest *guests = allocate(DOOMED + PEERS, sizeof *guests), *living = guests + DOOMED;
    greet_all(side, guests);
    for (size_t i = 0; i < DOOMED + HOGS; i++)
        start_hogging(side, &guests[i]);
    for (size_t number = 0; number < MESSAGES; number++) {
        numbers[number] = (uint8_t)number;
        fill(payloads[number], length_of(number), 0);
        for (size_t i = 0; i < PEERS; i++)
            CHECK_STARTED(weft_am_send(living[i].endpoint, ORDERED, &numbers[number], 1,
                                       payloads[number], length_of(number),
                                       &living[i].messages[number]));
    }

    side_kill(DOOMED_RANK);
    for (size_t i = 0; i < PEERS; i++)
        CHECK_OK(recv_message(side, living[i].endpoint, 0, 0));
    for (size_t i = 0; i < DOOMED; i++)
        CHECK_STATUS(await_failure(side, guests[i].endpoint), WEFT_ERR_PEER_LOST);

    for (size_t i = 0; i < PEERS; i++) {
        uint64_t before = living[i].puts_done;
        while (living[i].hogging && living[i].puts_done == before)
            step(side);
        living[i].hogging = false;
    }
    for (size_t i = 0; i < PEERS; i++)
        CHECK_OK(flush_endpoint(side, living[i].endpoint));
    for (int rank = 1; rank <= CROWD_RANKS; rank++)
        tell(side, rank, 0);
    side_close(side);
    free(guests);
}

TEST(two_hundred_peers_share_four_initiators, .sides = DOOMED_RANK + 1, .manual = true,
     .seconds = 120)
{
    /* Tiny rings keep 205 workers small. A dead peer holds an initiator for a good while. */
    setenv("MLX5_MODEL", side->rank ? "tiny" : "initiators=4,dead-ms=200", 1);
    if (side->rank == 0)
        side_open(side, NULL);
    meet_idle(side);
    if (side->rank == 0)
        play_hub(side);
    else
        play_members(side, side->rank == DOOMED_RANK ? DOOMED : PER_RANK);
}
