/* The map, the ranges, the id table and the timer heap against plain arrays; the byte reader and
 * the cursor. */
#include "base/bytes.h"
#include "base/ids.h"
#include "base/map.h"
#include "base/timer.h"
#include "memory/ranges.h"
#include "op/cursor.h"
#include "unit.h"

enum { SLOTS = 1000, TURNS = 100000 };

static void a_map_agrees_with_an_array_as_it_grows_and_shrinks(void **state)
{
    (void)state;
    static bool present[SLOTS];
    struct map map = {0};
    assert_null(map_find(&map, 0));
    assert_null(map_remove(&map, 0));
    for (uint64_t turn = 0; turn < TURNS; turn++) {
        size_t slot = hash_mix(turn) % SLOTS;
        uint64_t key = (uint64_t)slot << (slot % 2 ? 40 : 0);
        bool adds = hash_mix(~turn) % 32 < (turn / 10000 % 2 ? 1 : 28);
        void *expected = present[slot] ? &present[slot] : NULL;
        assert_ptr_equal(map_find(&map, key), expected);
        if (adds)
            assert_true(map_put(&map, key, &present[slot]));
        else
            assert_ptr_equal(map_remove(&map, key), expected);
        present[slot] = adds;
    }
    assert_true(map.capacity < SLOTS);
    size_t position = 0;
    for (bool *value; (value = map_next(&map, &position)); *value = false)
        assert_true(*value);
    assert_null(memchr(present, true, sizeof present));
    map_free(&map);
}

static void a_buffer_is_found_if_any_range_holds_it(void **state)
{
    (void)state;
    static uint8_t space[1 << 22];
    static struct range all[SLOTS];
    struct ranges ranges = {0};
    unsigned hits = 0, turns = TURNS / 10;
    for (uint64_t turn = 0; turn < turns; turn++) {
        uint64_t dice = hash_mix(turn);
        struct range *range = &all[dice % SLOTS];
        ranges_remove(&ranges, range);
        *range = (struct range){.base = space + (dice >> 10) % (sizeof space / 2),
                                .length = (dice >> 32) % (2U << (dice >> 56) % 15)};
        assert_true(ranges_add(&ranges, range));

        dice = hash_mix(~turn);
        const uint8_t *buffer = all[dice % SLOTS].base ? all[dice % SLOTS].base : space;
        size_t length = (dice >> 32) % (2U << (dice >> 56) % 16);
        buffer += (dice >> 10) % 200;
        bool held = false;
        for (size_t i = 0; i < SLOTS; i++)
            held |= range_holds(&all[i], buffer, length);
        const struct range *found = ranges_find(&ranges, buffer, length);
        assert_int_equal(found && range_holds(found, buffer, length), held);
        hits += held;
    }
    assert_in_range(hits, turns / 10, turns - turns / 10);
    for (size_t i = 0; i < SLOTS; i++)
        ranges_remove(&ranges, &all[i]);
    assert_true(!ranges.blocks.count && !ranges.orders);
    map_free(&ranges.blocks);
}

static void a_stale_or_made_up_id_finds_nothing(void **state)
{
    (void)state;
    static uint64_t live[SLOTS];
    struct ids ids = {0};
    uint64_t stale = 1;
    assert_null(ids_find(&ids, stale));
    for (uint64_t turn = 0; turn < TURNS; turn++) {
        uint64_t *id = &live[hash_mix(turn) % SLOTS];
        if (*id) {
            assert_ptr_equal(ids_find(&ids, *id), id);
            ids_remove(&ids, stale = *id);
            *id = 0;
        } else {
            assert_int_not_equal(*id = ids_add(&ids, id), 0);
        }
        assert_true(stale == live[hash_mix(0) % SLOTS] || !ids_find(&ids, stale));
        assert_null(ids_find(&ids, hash_mix(turn)));
    }
    assert_true(ids.used <= SLOTS);
    ids_free(&ids);
}

static void the_first_timer_is_always_the_earliest(void **state)
{
    (void)state;
    static struct timer all[100];
    struct timers timers = {0};
    for (uint64_t turn = 0; turn < TURNS; turn++) {
        struct timer *timer = &all[hash_mix(turn) % COUNT_OF(all)];
        uint64_t choice = hash_mix(~turn), earliest = NEVER;
        if (choice % 4 > 1)
            timers_start(&timers, timer, choice >> 56);
        else
            timers_stop(&timers, choice % 4 && timers.first ? timers.first : timer);
        for (size_t i = 0; i < COUNT_OF(all); i++)
            if (all[i].deadline && all[i].deadline < earliest)
                earliest = all[i].deadline;
        assert_int_equal(timers.first ? timers.first->deadline : NEVER, earliest);
    }
}

static void numbers_are_little_endian_and_reading_past_the_end_is_noticed(void **state)
{
    (void)state;
    uint8_t bytes[15];
    write_u64(write_u32(write_u16(write_u8(bytes, 1), 0x0302), 0x07060504), 0x0f0e0d0c0b0a0908);
    assert_memory_equal(bytes, "\1\2\3\4\5\6\7\10\11\12\13\14\15\16\17", sizeof bytes);
    for (size_t length = 0; length <= sizeof bytes; length++) {
        struct reader reader = reader_of(bytes, length);
        assert_int_equal(read_u64(&reader), length >= 8 ? 0x0807060504030201 : 0);
        assert_int_equal(read_bytes(&reader, 7) && !reader.overrun, length == sizeof bytes);
        assert_null(read_bytes(&reader, SIZE_MAX));
    }
}

static void a_cursor_passes_over_empty_pieces_and_drops_what_does_not_fit(void **state)
{
    (void)state;
    char text[] = "........";
    struct iovec pieces[] = {{NULL, 0}, {text + 5, 2}, {text, 0}, {text + 1, 3}};
    struct cursor cursor;
    size_t total;
    assert_true(cursor_open(&cursor, pieces, COUNT_OF(pieces), &total));
    assert_int_equal(total, 5);
    cursor_write(&cursor, (const uint8_t *)"abcdefg", 7);
    assert_string_equal(text, ".cde.ab.");
    assert_int_equal(cursor_span(&cursor), 0);
    assert_false(cursor_open(&cursor, &(struct iovec){NULL, 1}, 1, &total));
    assert_false(cursor_open(&cursor, (struct iovec[]){{text, PTRDIFF_MAX}, {text, 1}}, 2, &total));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_map_agrees_with_an_array_as_it_grows_and_shrinks),
        cmocka_unit_test(a_buffer_is_found_if_any_range_holds_it),
        cmocka_unit_test(a_stale_or_made_up_id_finds_nothing),
        cmocka_unit_test(the_first_timer_is_always_the_earliest),
        cmocka_unit_test(numbers_are_little_endian_and_reading_past_the_end_is_noticed),
        cmocka_unit_test(a_cursor_passes_over_empty_pieces_and_drops_what_does_not_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
