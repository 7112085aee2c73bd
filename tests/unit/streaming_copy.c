/* How shm copies long bodies into its ring. */
#include "link/shm/streaming_copy.h"
#include "unit.h"

#include <stdalign.h>

enum { LINE = 64, LEAST = 1024, PIECE = 32 << 10 };

static void streaming_moves_just_the_bytes_asked_for_at_every_alignment(void **state)
{
    (void)state;
    alignas(LINE) uint8_t from[LEAST + 2 * LINE], to[LEAST + 3 * LINE], expected[sizeof to];
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (uint8_t)(1 + i % 251);
    for (size_t offset = 0; offset < LINE; offset++) {
        for (size_t length = LEAST; length < LEAST + LINE; length++) {
            memset(to, 0, sizeof to);
            memset(expected, 0, sizeof expected);
            memcpy(expected + offset, from + length % 7, length);
            streaming_copy(&(struct streaming_copy){.way = COPY_STREAMED}, to + offset,
                           from + length % 7, length);
            assert_memory_equal(to, expected, sizeof to);
        }
    }
}

/* Takes the nanoseconds for a piece each way. */
static enum copy_way after_trial(struct streaming_copy *copy, uint64_t cached, uint64_t streamed)
{
    streaming_copy_learn(copy, COPY_STREAMED, PIECE, streamed);
    streaming_copy_learn(copy, COPY_CACHED, PIECE, cached);
    return copy->way;
}

static void the_way_follows_the_reader_as_it_moves_away_and_back(void **state)
{
    (void)state;
    struct streaming_copy copy = {0};
    for (int i = 0; i < 3; i++) /* a little faster for the writer, but not for both */
        assert_int_equal(after_trial(&copy, 1400, 750), COPY_CACHED);
    assert_int_equal(after_trial(&copy, 5000, 1600), COPY_CACHED); /* may be an interrupt */
    assert_int_equal(after_trial(&copy, 5000, 1600), COPY_STREAMED);
    assert_int_equal(after_trial(&copy, 5000, UINT32_MAX), COPY_STREAMED);
    assert_int_equal(after_trial(&copy, 1400, 1600), COPY_CACHED);
}

static void both_ways_are_timed_again_and_again(void **state)
{
    (void)state;
    static uint8_t from[PIECE], to[PIECE];
    struct streaming_copy copy = {0};
    for (int i = 0; i < 128; i++)
        streaming_copy(&copy, to, from, PIECE);
    assert_true(copy.cost[COPY_CACHED][1] && copy.cost[COPY_STREAMED][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(streaming_moves_just_the_bytes_asked_for_at_every_alignment),
        cmocka_unit_test(the_way_follows_the_reader_as_it_moves_away_and_back),
        cmocka_unit_test(both_ways_are_timed_again_and_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
