/* What an idle wait does, alone on its CPU and beside a process that computes. */
#include "base/spinner.h"
#include "base/timer.h"
#include "unit.h"

#include <sched.h>
#include <stdatomic.h>
#include <unistd.h>
#include <weft.h>

#define SLICE (2 * MILLISECOND)

struct idling {
    unsigned yields, microseconds;
};

/* Runs one idle period until it sleeps, with a round every microsecond. */
static struct idling idle(struct spinner *spinner, uint64_t start)
{
    struct idling seen = {0};
    for (uint64_t now = start;; now += MICROSECOND, seen.microseconds++) {
        enum spin_step step = spinner_next(spinner, start, now);
        if (step == SPIN_SLEEP)
            return seen;
        if (step == SPIN_YIELD) {
            seen.yields++;
            spinner_learn(spinner, now, now);
        }
    }
}

static void quick_yields_go_on_until_the_spin_ends(void **state)
{
    (void)state;
    struct spinner spinner = {0};
    for (uint64_t start = SECOND; start < 4 * SECOND; start += SECOND) {
        struct idling seen = idle(&spinner, start);
        assert_int_equal(seen.microseconds, 60);
        assert_int_equal(seen.yields, 19);
    }
}

static void a_crowded_cpu_gets_no_yield_and_a_spin_only_now_and_then(void **state)
{
    (void)state;
    struct spinner spinner = {0};
    spinner_learn(&spinner, SECOND - SLICE, SECOND);
    for (unsigned wait = 0; wait < 200; wait++) {
        struct idling seen = idle(&spinner, SECOND + 100 * MICROSECOND * wait);
        assert_int_equal(seen.microseconds, wait % 65 ? 0 : 25);
        assert_int_equal(seen.yields, 0);
    }
    assert_int_equal(idle(&spinner, SECOND + 64 * SLICE).yields, 19);
}

static void a_process_that_was_stopped_for_long_yields_again_within_a_second(void **state)
{
    (void)state;
    struct spinner spinner = {0};
    spinner_learn(&spinner, SECOND, 600 * SECOND);
    assert_int_equal(idle(&spinner, 601 * SECOND).yields, 19);
}

static void the_clock_is_read_every_round_only_near_a_pause(void **state)
{
    (void)state;
    struct spinner spinner = {0};
    assert_false(spinner_is_due(&spinner, 1));
    assert_true(spinner_is_due(&spinner, 16));
    idle(&spinner, SECOND);
    assert_true(spinner_is_due(&spinner, 1));
    spinner_next(&spinner, 2 * SECOND, 2 * SECOND);
    assert_true(spinner_is_due(&spinner, 2));
    spinner_next(&spinner, 3 * SECOND, 3 * SECOND);
    assert_false(spinner_is_due(&spinner, 2));
}

static atomic_uint yields;

/* Stands in for the C library's, as if a busy process shared the CPU. */
__attribute__((visibility("default"))) int sched_yield(void)
{
    yields++;
    return usleep(SLICE / MICROSECOND);
}

static void check_few_slices_are_lost(bool progress_thread)
{
    weft_worker *worker;
    weft_worker_options options = {.progress_thread = progress_thread};
    uint64_t start = clock_now();
    yields = 0;
    assert_int_equal(weft_worker_open(&options, &worker), WEFT_OK);
    for (int i = 0; i < 100; i++) {
        weft_op op = {0};
        weft_timer(worker, 1, &op);
        assert_int_equal(weft_wait(worker, &op, WEFT_FOREVER), WEFT_OK);
    }
    unsigned lost = yields;
    assert_in_range(lost, 1, 1 + (clock_now() - start) / (64 * SLICE));
    weft_worker_close(worker);
}

static void a_wait_beside_a_busy_process_seldom_yields(void **state)
{
    (void)state;
    check_few_slices_are_lost(false);
}

static void a_progress_thread_beside_a_busy_process_seldom_yields(void **state)
{
    (void)state;
    check_few_slices_are_lost(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quick_yields_go_on_until_the_spin_ends),
        cmocka_unit_test(a_crowded_cpu_gets_no_yield_and_a_spin_only_now_and_then),
        cmocka_unit_test(a_process_that_was_stopped_for_long_yields_again_within_a_second),
        cmocka_unit_test(the_clock_is_read_every_round_only_near_a_pause),
        cmocka_unit_test(a_wait_beside_a_busy_process_seldom_yields),
        cmocka_unit_test(a_progress_thread_beside_a_busy_process_seldom_yields),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
