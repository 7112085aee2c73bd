/* The worker's lock, with and without its bias. */
#include "op/lock.h"
#include "unit.h"

enum { CONTESTS = 8, VISITS = 1000 };

static struct lock lock;
static volatile uint64_t counter;
static atomic_bool visited;

/* A slow increment, so that two at once lose one. */
static void count(void)
{
    lock_enter(&lock);
    uint64_t before = counter;
    lock_enter(&lock);
    lock_leave(&lock);
    for (volatile int i = 0; i < 100; i = i + 1)
        continue;
    counter = before + 1;
    lock_leave(&lock);
}

static void *visit(void *unused)
{
    for (unsigned i = 0; i < VISITS; i++)
        count();
    visited = true;
    return unused;
}

static void a_sole_user_earns_the_bias_and_loses_no_update_to_a_visitor(void **state)
{
    (void)state;
    lock_init(&lock, true);
    uint64_t expected = 0;
    for (unsigned contest = 0; contest < CONTESTS; contest++) {
        for (uint64_t limit = expected + (1 << 21); !lock.biased && expected < limit; expected++)
            count();
        assert_true(lock.biased);
        pthread_t visitor;
        visited = false;
        assert_int_equal(pthread_create(&visitor, NULL, visit, NULL), 0);
        for (; !visited; expected++)
            count();
        pthread_join(visitor, NULL);
        assert_int_equal(counter, expected += VISITS);
    }
}

static void a_visitor_waits_for_a_holder_who_has_the_bias(void **state)
{
    (void)state;
    memset(&lock, 0, sizeof lock);
    lock_init(&lock, true);
    for (unsigned i = 0; i < VISITS; i++)
        count();
    counter = 0;
    lock_enter(&lock);
    assert_true(lock.by_bias);
    pthread_t visitor;
    assert_int_equal(pthread_create(&visitor, NULL, visit, NULL), 0);
    while (lock.biased)
        sched_yield();
    count();
    nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    assert_int_equal(counter, 1);
    lock_leave(&lock);
    pthread_join(visitor, NULL);
    assert_int_equal(counter, 1 + VISITS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sole_user_earns_the_bias_and_loses_no_update_to_a_visitor),
        cmocka_unit_test(a_visitor_waits_for_a_holder_who_has_the_bias),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
