/* What transports build on: the event loop, shared memory and locators. */
#include "base/locator.h"
#include "base/loop.h"
#include "base/shared_memory.h"
#include "unit.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each of two twins removes both when its turn comes. */
static struct twins {
    struct loop loop;
    struct watch watches[2];
    struct poller pollers[2];
    struct task task;
    struct timer timer;
    unsigned calls;
} twins;

static int open_loop(void **state)
{
    (void)state;
    struct cause cause;
    twins = (struct twins){0};
    return loop_open(&twins.loop, &cause);
}

static int close_loop(void **state)
{
    (void)state;
    loop_close(&twins.loop);
    return 0;
}

static void close_both_watches(struct watch *watch, uint32_t events)
{
    (void)watch, (void)events;
    twins.calls++;
    loop_close_watch(&twins.loop, &twins.watches[0]);
    loop_close_watch(&twins.loop, &twins.watches[1]);
}

static unsigned remove_both_pollers(struct poller *poller)
{
    (void)poller;
    loop_remove_poller(&twins.loop, &twins.pollers[0]);
    loop_remove_poller(&twins.loop, &twins.pollers[1]);
    return ++twins.calls;
}

static void what_a_callback_removes_is_not_called(void **state)
{
    (void)state;
    for (int i = 0; i < 2; i++) {
        twins.watches[i] = (struct watch){close_both_watches, .fd = eventfd(1, EFD_CLOEXEC)};
        twins.pollers[i].poll = remove_both_pollers;
        assert_int_equal(loop_watch(&twins.loop, &twins.watches[i], EPOLLIN), 0);
        loop_add_poller(&twins.loop, &twins.pollers[i]);
    }
    assert_true(loop_run(&twins.loop));
    assert_int_equal(loop_run(&twins.loop), 0);
    assert_int_equal(twins.calls, 2);
}

static void defer_again(struct task *task)
{
    twins.calls++;
    loop_defer(&twins.loop, task);
}

static void a_task_that_defers_itself_neither_stalls_a_round_nor_lets_it_sleep(void **state)
{
    (void)state;
    twins.task.run = defer_again;
    loop_defer(&twins.loop, &twins.task);
    assert_true(loop_run(&twins.loop));
    assert_in_range(twins.calls, 1, 2);
    assert_false(loop_arm(&twins.loop));
    task_cancel(&twins.task);
    assert_true(loop_arm(&twins.loop));
}

static void count_firing(struct timer *timer)
{
    assert_int_equal(timer->deadline, 0);
    twins.calls++;
}

static unsigned always_busy(struct poller *poller)
{
    (void)poller;
    return 1;
}

static void a_timer_ends_a_sleep_and_gets_past_busy_pollers(void **state)
{
    (void)state;
    twins.timer.fire = count_firing;
    loop_start_timer(&twins.loop, &twins.timer, 3600 * SECOND);
    assert_true(loop_arm(&twins.loop));
    loop_start_timer(&twins.loop, &twins.timer, MILLISECOND);
    assert_true(loop_arm(&twins.loop));
    assert_int_equal(poll(&(struct pollfd){twins.loop.epoll_fd, .events = POLLIN}, 1, 30000), 1);
    loop_run(&twins.loop);
    assert_int_equal(twins.calls, 1);

    twins.pollers[0].poll = always_busy;
    loop_add_poller(&twins.loop, &twins.pollers[0]);
    loop_start_timer(&twins.loop, &twins.timer, 5 * MILLISECOND);
    for (uint64_t end = clock_now() + 30 * SECOND; twins.calls < 2 && clock_now() < end;)
        loop_run(&twins.loop);
    assert_int_equal(twins.calls, 2);
}

static void replaced_memory_keeps_its_bytes_and_loses_its_other_mappings(void **state)
{
    (void)state;
    struct cause cause;
    struct shared_block block;
    assert_true(shared_block_open(&block, NULL, 100, &cause));
    char *own = block.base, *other = shared_memory_map(block.fd, 100, &cause);
    if (!other) {
        fail_msg("%s", cause.text);
        return;
    }
    other[99] = 'a';
    assert_int_equal(shared_block_replace(&block, &cause), WEFT_OK);
    assert_true(shared_memory_withdrawn(other) && !block.withdrawn);
    other[99] = 'b';
    assert_int_equal(own[99], 'a');
    assert_null(shared_memory_map(block.fd, 101, &cause));
    assert_int_not_equal(ftruncate(block.fd, 0), 0);
    shared_block_close(&block);
    shared_memory_unmap(other, 100);
}

static void memory_that_could_shrink_is_not_mapped(void **state)
{
    (void)state;
    struct cause cause;
    int fd = memfd_create("unsealed", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    assert_int_equal(ftruncate(fd, sysconf(_SC_PAGESIZE) + 100), 0);
    assert_null(shared_memory_map(fd, 100, &cause));
    assert_int_equal(cause.status, WEFT_ERR_PROTOCOL);
    close(fd);
}

static void a_short_locator_keeps_a_route_however_many_entries_there_are(void **state)
{
    (void)state;
    struct locator full = {0}, shortened = {.length = LOCATOR_SHORT};
    struct net_address address = {.v4.sin_family = AF_INET};
    for (int kind = LOCATOR_RC; kind <= LOCATOR_UGNI; kind++)
        locator_add(&full, kind, "sixteen bytes...", LOCATOR_ENTRY_MAX);
    locator_add_port(&full, LOCATOR_TCP, 4000);
    for (uint32_t i = 0; i < 250; i++) {
        address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK + i / 2);
        locator_add_ip(&full, &address);
    }
    assert_true(full.length <= LOCATOR_MAX);
    assert_true(locator_ip_route(&full, LOCATOR_TCP, 1, &address));
    assert_int_equal(ntohl(address.v4.sin_addr.s_addr), INADDR_LOOPBACK + 1);

    locator_shorten(&full, shortened.bytes);
    assert_true(locator_ip_route(&shortened, LOCATOR_TCP, 0, &address));
    assert_int_equal(ntohl(address.v4.sin_addr.s_addr), INADDR_LOOPBACK);
    assert_int_equal(net_port(&address), 4000);
    assert_int_equal(locator_ip_routes(&shortened, LOCATOR_UDP), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(what_a_callback_removes_is_not_called, open_loop,
                                        close_loop),
        cmocka_unit_test_setup_teardown(
            a_task_that_defers_itself_neither_stalls_a_round_nor_lets_it_sleep, open_loop,
            close_loop),
        cmocka_unit_test_setup_teardown(a_timer_ends_a_sleep_and_gets_past_busy_pollers, open_loop,
                                        close_loop),
        cmocka_unit_test(replaced_memory_keeps_its_bytes_and_loses_its_other_mappings),
        cmocka_unit_test(memory_that_could_shrink_is_not_mapped),
        cmocka_unit_test(a_short_locator_keeps_a_route_however_many_entries_there_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
