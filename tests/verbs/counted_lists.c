#include "counted_lists.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FEW = 12, MANY = 480, LONGEST = 2048, LENGTH = MANY * LONGEST, STRAYS = 2 };

struct rig {
    struct side *side;
    weft_key key;
    struct device_work (*count)(void);
    bool reads_in_order;
};

struct shape {
    size_t count, length;
    bool registered;
};

static struct device_work move(const struct rig *rig, struct shape shape, uint8_t *bytes, bool get)
{
    weft_block blocks[MANY];
    for (size_t i = 0; i < shape.count; i++)
        blocks[i] =
            (weft_block){(shape.count - 1 - i) * LONGEST, bytes + i * shape.length, shape.length};
    weft_op op = {0};
    struct device_work before = rig->count();
    CHECK_STARTED((get ? weft_get_list : weft_put_list)(rig->side->peer, rig->key, blocks,
                                                        shape.count, NULL, &op));
    CHECK_OK(finish(rig->side, &op));
    struct device_work after = rig->count();
    struct device_work work = {after.requests - before.requests, after.doorbells - before.doorbells,
                               after.completions - before.completions};
    printf("%s %zu %sregistered blocks of %zu: %" PRIu64 " requests, %" PRIu64
           " doorbells, %" PRIu64 " completions\n",
           get ? "get" : "put", shape.count, shape.registered ? "" : "un", shape.length,
           work.requests, work.doorbells, work.completions);
    return work;
}

/* Puts blocks and gets them back. Stores what each way took. */
static void there_and_back(const struct rig *rig, struct shape shape, struct device_work work[2])
{
    static uint64_t seed;
    size_t length = shape.count * shape.length;
    uint8_t *bytes = allocate(length, 1);
    weft_region *region = NULL;
    if (shape.registered)
        CHECK_OK(weft_region_register(rig->side->worker, bytes, length, 0, NULL, &region));
    fill(bytes, length, ++seed);
    work[0] = move(rig, shape, bytes, false);
    memset(bytes, 0, length);
    work[1] = move(rig, shape, bytes, true);
    CHECK_FILLED(bytes, length, seed);
    weft_region_close(region);
    free(bytes);
}

/* A ping or a credit may stray in. */
static void check_chained(const struct rig *rig, struct shape shape, uint64_t chains)
{
    struct device_work work[2];
    there_and_back(rig, shape, work);
    for (int get = 0; get < 2; get++) {
        CHECK(work[get].requests >= shape.count);
        CHECK(work[get].doorbells >= 1 && work[get].doorbells <= chains + STRAYS);
        CHECK(work[get].completions <= 2 * chains + STRAYS || (get && !rig->reads_in_order));
    }
}

void check_counted_lists(struct side *side, struct device_work (*count)(void), bool reads_in_order)
{
    struct window window = window_share(side, REGISTERED, LENGTH);
    struct rig rig = {side, window.key, count, reads_in_order};
    weft_op op = {0};
    if (side->rank) {
        CHECK_STARTED(weft_key_import(side->peer, window.key, &op));
        CHECK_OK(finish(side, &op));

        struct device_work work[2];
        there_and_back(&rig, (struct shape){MANY, 64, false}, work);
        CHECK(work[0].requests <= MANY / 16 && work[1].requests <= MANY / 16);
    }
    meet(side);
    meet_idle(side); /* the rest needs no call from the owner */
    if (side->rank) {
        check_chained(&rig, (struct shape){FEW, LONGEST, true}, 1);
        check_chained(&rig, (struct shape){FEW, 32, false}, 1);
        check_chained(&rig, (struct shape){MANY, 32, true}, MANY / 16);
        check_chained(&rig, (struct shape){MANY, LONGEST, true}, MANY / 16);
        check_chained(&rig, (struct shape){MANY, LONGEST, false}, MANY / 16);
    }
    meet_idle(side);
    window_close(&window);
}
