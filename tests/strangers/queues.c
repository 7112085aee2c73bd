/* A shm peer that scribbles on the work queues and the boards. */
#include "connection/neighbor.h"
#include "memory/directory.h"
#include "rma/work_queue.h"
#include "support/company.h"
#include "support/lists.h"
#include "talk.h"

#include <stdlib.h>
#include <unistd.h>

enum { CLIENT, WORKER, ROOM = 40 << 10 };

static struct work_queue *queue_of(struct talk *talk, int side)
{
    return (struct work_queue *)talk->raw.area->annexes[side];
}

static struct board *board_of(struct talk *talk, int side)
{
    return (struct board *)talk->raw.area->boards[side];
}

/* Mostly below `usual`, and otherwise anything. */
static uint64_t near(struct side *side, uint64_t usual)
{
    unsigned kind = (unsigned)random_below(side, 12);
    return kind > 1 ? random_below(side, usual)
           : kind   ? random_below(side, UINT64_MAX)
                    : 0 - random_below(side, usual);
}

static void forge_entry(struct side *side, struct work_queue *queue, uint64_t number, weft_key key)
{
    struct work_slot *slot = &queue->slots[number % WORK_SLOTS];
    struct work_entry *table = (struct work_entry *)queue->data;
    for (size_t i = 0; i < 2; i++)
        table[i] = (struct work_entry){near(side, ROOM + 64), near(side, 64)};
    slot->head = (struct work_head){.key = key,
                                    .offset = near(side, ROOM + 64),
                                    .extent = random_below(side, 4) ? ROOM : near(side, 2 * ROOM),
                                    .length = (uint32_t)(random_below(side, 4)
                                                             ? table[0].length + table[1].length
                                                             : near(side, ROOM)),
                                    .at = (uint32_t)near(side, 1),
                                    .count = (uint16_t)(near(side, 2) * 2),
                                    .verb = (uint16_t)near(side, 4)};
    if (!random_below(side, 4))
        slot->head.offset = table[1].offset = ROOM - random_below(side, 32);
    slot->word =
        random_below(side, 30) ? work_word(number, WORK_POSTED) : near(side, 8 * WORK_SLOTS);
}

static void hang_up(struct talk *talk)
{
    raw_close(&talk->raw);
    CHECK(await_failure(talk->side, talk->endpoint) < 0);
    weft_progress(talk->side->worker);
    weft_endpoint_close(talk->endpoint, NULL);
}

TEST(forged_work_stays_inside_its_region, .manual = true, .sides = 1)
{
    const struct log_lines *lines = capture_log();
    struct talk talk;
    unsigned damaged = 0;
    talk_open(&talk, side);
    struct window open = window_open(side, REGISTERED, ROOM, WEFT_ACCESS_ALL, NULL);
    struct window readable = window_open(side, REGISTERED, ROOM, WEFT_ACCESS_READ, NULL);
    for (unsigned round = 0; round < 200; round++) {
        talk_connect(&talk);
        raw_send(&talk.raw, script[0].bytes, script[0].length);
        for (uint64_t number = 0; number < 20; number++) {
            forge_entry(side, queue_of(&talk, CLIENT), number,
                        number % 3 ? open.key : readable.key);
            raw_send(&talk.raw, &(uint8_t){FRAME_WORK}, 1);
            turn(side);
        }
        fill(queue_of(&talk, CLIENT), offsetof(struct work_queue, data), round);
        turn(side);
        hang_up(&talk);
        damaged += strstr(lines->last, "the work queue is damaged") != NULL;
    }
    CHECK(damaged && has_run_of(open.bytes, ROOM, 0));
    CHECK_ALL(readable.bytes, ROOM, BLANK);
    window_close(&open);
    window_close(&readable);
    talk_close(&talk);
}

/* The client shows the worker's own board, so the worker's accesses reach its own region. */
TEST(scribbles_on_posted_work_stay_inside_the_buffers, .manual = true, .sides = 1)
{
    capture_log();
    struct talk talk;
    talk_open(&talk, side);
    struct window window = window_open(side, REGISTERED, ROOM, WEFT_ACCESS_ALL, NULL);
    for (unsigned round = 0; round < 100; round++) {
        struct list_transfer lists[8];
        talk_connect(&talk);
        raw_send(&talk.raw, script[0].bytes, script[0].length);
        memcpy(board_of(&talk, CLIENT), board_of(&talk, WORKER), sizeof(struct board));
        CHECK_OK(list_run(side, talk.endpoint, window.key, PUTS, (struct shape){1, 1}, 1, 0));
        struct work_queue *queue = queue_of(&talk, WORKER);
        for (size_t i = 0; i < COUNT_OF(lists); i++) {
            struct shape shape = {1 + random_below(side, 100), random_below(side, 100)};
            list_prepare(&lists[i], random_below(side, DIRECTIONS), shape, 1);
            list_start(&lists[i], talk.endpoint, window.key, i % 2 ? WEFT_WITH_DATA : 0);
            ((uint64_t *)queue->data)[random_below(side, 8)] = near(side, 2 * ROOM);
            if (!random_below(side, 3))
                queue->slots[random_below(side, 16)].word = near(side, 8 * 16);
            if (!random_below(side, 8))
                forge_entry(side, queue, random_below(side, 16), window.key);
            if (!random_below(side, 16))
                fill(talk.raw.area->boards, sizeof talk.raw.area->boards, round);
            queue->listening = 0;
            if (random_below(side, 2))
                turn(side);
        }
        hang_up(&talk);
        for (size_t i = 0; i < COUNT_OF(lists); i++) {
            CHECK(lists[i].transfer.op.status != WEFT_PENDING);
            if (lists[i].direction == GETS) /* whose bytes are the peer's to choose */
                fill(lists[i].transfer.buffer, lists[i].transfer.length, 1);
            list_settle(side, &lists[i]);
        }
    }
    window_close(&window);
    talk_close(&talk);
}

TEST(a_queue_of_all_ones_fails_its_peer, .manual = true, .sides = 1)
{
    capture_log();
    struct talk talk;
    talk_open(&talk, side);
    talk_connect(&talk);
    memset(queue_of(&talk, CLIENT), 0xff, sizeof(struct work_queue));
    raw_send(&talk.raw, &(uint8_t){FRAME_WORK}, 1);
    while (weft_endpoint_status(talk.endpoint) != WEFT_ERR_PROTOCOL)
        step(side);
    hang_up(&talk);
    talk_close(&talk);
}

static const struct directory *directory_of(struct talk *talk)
{
    const struct front *front = (void *)(uintptr_t)board_of(talk, WORKER)->front;
    return (void *)(uintptr_t)front->directories[0];
}

static uint64_t entry_of(struct talk *talk, weft_key key)
{
    const struct directory *directory = directory_of(talk);
    const struct directory_entry *entry =
        directory->buckets[directory_bucket(key, directory->bucket_count)];
    while (entry->key != key)
        entry = entry->next;
    return (uintptr_t)entry;
}

/* Noise costs nothing. A board that names a running thread rightly costs the peer timeout. */
TEST(a_board_cannot_make_a_revoke_hang, .manual = true, .sides = 1)
{
    enum { NOISES = 50, TIMEOUT_MS = 300 };
    capture_log();
    setenv("WEFT_PEER_TIMEOUT", "300ms", 1);
    struct talk talk;
    talk_open(&talk, side);
    talk_connect(&talk);
    struct board *board = board_of(&talk, CLIENT);
    struct window window = window_open(side, REGISTERED, ROOM, WEFT_ACCESS_ALL, NULL);
    uint64_t entry = entry_of(&talk, window.key);
    double begun = now_ms();
    for (unsigned i = 0; i < NOISES; i++) {
        fill(board, sizeof *board, i);
        board->writing = entry;
        board->writer = board->writer << 32 | (uint64_t)gettid();
        CHECK_OK(weft_region_revoke(window.region));
    }
    CHECK_AT_MOST(now_ms() - begun, NOISES * TIMEOUT_MS / 5.0);

    board->writer =
        directory_writer_check(entry, board_of(&talk, WORKER)->seal) | (uint64_t)gettid();
    begun = now_ms();
    CHECK_OK(weft_region_revoke(window.region));
    CHECK(now_ms() - begun >= TIMEOUT_MS - 1);
    /* That write has been shut out, and costs nothing more. */
    const void *gate = directory_of(&talk)->gate;
    CHECK_OK(weft_region_revoke(window.region));
    CHECK(directory_of(&talk)->gate == gate);
    fill(board, sizeof *board, 0);
    hang_up(&talk);
    window_close(&window);
    window_close(&talk.window);
}
