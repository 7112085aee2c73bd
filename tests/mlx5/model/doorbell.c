/* Watches a send ring's register and record, and fetches the work requests that were rung. */
#include "model.h"

#include <stdlib.h>

enum {
    WORDS = REGISTER_HALF / 8,
    /* A record this far ahead of the register, by both measures, was never rung. The count of
     * polls keeps a process that was stopped from looking guilty. */
    UNRUNG_POLLS = 500,
    UNRUNG_SECONDS = 3,
};

static const uint8_t *block_at(const struct queue *queue, unsigned index)
{
    return queue->ring + (size_t)(index & (queue->blocks - 1)) * BLOCK;
}

static unsigned blocks_of(const uint8_t *control)
{
    unsigned segments = control[7];
    REQUIRE(segments && segments <= WORK_MAX / SEGMENT, "a segment count of %u", segments);
    return (segments + 3) / 4;
}

static bool some_request_has(const struct queue *queue, uint16_t record, size_t word,
                             uint64_t value)
{
    size_t block = word * 8 / BLOCK;
    for (uint16_t index = queue->fetched; (int16_t)(record - index) > 0;) {
        unsigned blocks = blocks_of(block_at(queue, index));
        if (block < blocks && !memcmp(block_at(queue, index + block) + word * 8 % BLOCK, &value, 8))
            return true;
        index += blocks;
    }
    return queue->last_rung[word] == value;
}

/* A poll can miss a BlueFlame copy or catch one half written. But each word that changed must come
 * from the same place in a request that the record covers. */
static void check_copies(struct queue *queue, uint64_t now[2][WORDS], uint16_t record)
{
    for (size_t half = 0; half < 2; half++)
        for (size_t word = 1; word < WORDS; word++) {
            if (now[half][word] == queue->seen[half][word])
                continue;
            REQUIRE(!model.switches.no_blueflame, "a BlueFlame copy on a device without it");
            REQUIRE(some_request_has(queue, record, word, now[half][word]),
                    "a BlueFlame copy differs from the ring at byte %zu", word * 8);
        }
}

static struct work *fetch_one(struct queue *queue, uint16_t record)
{
    unsigned blocks = blocks_of(block_at(queue, queue->fetched));
    REQUIRE(blocks <= (uint16_t)(record - queue->fetched),
            "a segment count reaches past the doorbell record");
    struct work *work = allocate(sizeof *work + (size_t)blocks * BLOCK);
    for (size_t i = 0; i < blocks; i++)
        memcpy(work->bytes + i * BLOCK, block_at(queue, queue->fetched + i), BLOCK);
    work->index = queue->fetched;
    work->blocks = (uint16_t)blocks;
    work_decode(queue, work);

    unsigned every = model.switches.error_every;
    if (every && ++queue->requests % every == 0)
        work->planted = SYNDROME_LOCAL_OPERATION;
    list_append(&queue->waiting, &work->node);
    queue->fetched += blocks;
    model.counts.requests++;
    return work;
}

/* Fetches up to and including the request whose first 8 bytes were written to the register. */
static void fetch_to(struct queue *queue, uint64_t doorbell, uint16_t record)
{
    const uint8_t *control = (const uint8_t *)&doorbell;
    uint16_t index = (uint16_t)load_big(control + 1, 2);
    REQUIRE(queue->state >= IBV_QPS_RTS, "a doorbell before RTS");
    REQUIRE((int16_t)(record - index) > 0, "a doorbell for %#x, but the record is %#x", index,
            record);
    model.counts.doorbells++;
    if ((int16_t)(index - queue->fetched) < 0)
        return; /* the other half, written later, was read first */

    struct work *work;
    do
        work = fetch_one(queue, record);
    while ((int16_t)(index - queue->fetched) >= 0);
    REQUIRE(!memcmp(work->bytes, control, 8), "a doorbell is not the start of a work request");
    memcpy(queue->last_rung, work->bytes, min_size(REGISTER_HALF, (size_t)work->blocks * BLOCK));
}

static void check_unrung(struct queue *queue, uint64_t now)
{
    if ((uint16_t)load_record(queue->record) == queue->fetched) {
        queue->unrung_polls = 0;
        return;
    }
    if (queue->unrung_polls++ == 0)
        queue->unrung_since = now;
    REQUIRE(queue->unrung_polls < UNRUNG_POLLS ||
                now - queue->unrung_since < UNRUNG_SECONDS * SECOND,
            "a missed doorbell: the record stays ahead of the register");
}

bool doorbell_poll(struct queue *queue, uint64_t now)
{
    if (queue->state == IBV_QPS_RESET)
        return false;

    /* The reverse of the order in which they are written: doorbells, copies, then the record. */
    uint64_t(*live)[WORDS] = (void *)queue->doorbell;
    uint64_t words[2][WORDS];
    bool rung[2];
    for (size_t half = 0; half < 2; half++) {
        words[half][0] = __atomic_load_n(&live[half][0], __ATOMIC_ACQUIRE);
        rung[half] = words[half][0] != queue->seen[half][0];
    }
    if (!rung[0] && !rung[1] && !queue->look_again) {
        check_unrung(queue, now);
        return false;
    }
    for (size_t half = 0; half < 2; half++)
        for (size_t word = 1; word < WORDS; word++)
            words[half][word] = __atomic_load_n(&live[half][word], __ATOMIC_ACQUIRE);
    uint32_t record = load_record(queue->record);
    REQUIRE(record <= UINT16_MAX, "a send record of %#x has more than 16 bits", record);
    REQUIRE((uint16_t)(record - queue->reported) <= queue->blocks, "the send ring overran");

    check_copies(queue, words, (uint16_t)record);
    memcpy(queue->seen, words, sizeof words);
    bool idle = list_empty(&queue->waiting);
    for (size_t half = 0; half < 2; half++)
        if (rung[half])
            fetch_to(queue, words[half][0], (uint16_t)record);
    if (idle && chance(25))
        queue->not_before = now + random_below(100 * MICROSECOND);
    queue->unrung_polls = 0;
    queue->look_again = rung[0] || rung[1];
    return queue->look_again;
}

void work_retire(struct queue *queue, struct work *work)
{
    for (size_t i = 0; i < work->blocks; i++)
        REQUIRE(!memcmp(work->bytes + i * BLOCK, block_at(queue, work->index + i), BLOCK),
                "a work request changed before its completion");
    REQUIRE(work->digest == work_digest(queue, work), "a buffer changed before its completion");
    queue->reported += work->blocks;
    free(work);
}
