/* Control calls beside data calls, automatic progress, fences and canceling. */
#include "fixture.h"

#include <stdatomic.h>
#include <unistd.h>

static struct fi_context first, second, third;
static atomic_bool finished;

/* Makes the tables of the vector, the endpoint and the worker grow, and grow again. */
static void *insert_and_register(void *unused __attribute__((unused)))
{
    enum { MEMORIES = 300 };
    static struct fid_mr *memories[MEMORIES];
    intptr_t failures = 0;
    for (int round = 0; round < 20; round++) {
        for (uint64_t i = 0; i < MEMORIES; i++) {
            fi_addr_t address;
            failures += fi_av_insert(b->av, b->name, 1, &address, 0, NULL) != 1;
            failures += fi_mr_reg(b->domain, scratch(), 8, FI_REMOTE_READ, 0, 1000 + i, 0,
                                  &memories[i], NULL) != 0;
        }
        for (int i = 0; i < MEMORIES && !failures; i++)
            failures += fi_close(&memories[i]->fid) != 0;
    }
    finished = true;
    return (void *)failures;
}

TEST(control_calls_come_from_any_thread_though_data_calls_are_serialized)
{
    pair((struct setup){.caps = USUAL_CAPS | FI_SOURCE, .threading = FI_THREAD_DOMAIN});
    fi_addr_t self = node_insert(b, b->name);
    node_expose(b, scratch(), 8, FI_REMOTE_WRITE);
    finished = false;
    pthread_t controller = start(insert_and_register, 0);
    intptr_t failures = 0;
    while (!finished) {
        struct fi_cq_tagged_entry entry;
        struct fid_mr *own;
        ssize_t result = fi_write(b->ep, "x", 1, NULL, self, 0, KEY, NULL);
        failures += fi_mr_reg(b->domain, scratch(), 8, FI_REMOTE_READ, 0, 1, 0, &own, NULL) ||
                    fi_close(&own->fid);
        while (result == 0 && (result = fi_cq_read(b->cq, &entry, 1)) == -FI_EAGAIN)
            result = 0;
        failures += result != 1;
    }
    OK(join(controller));
    OK(failures);
}

static void await_text(const volatile char *place, char expected)
{
    for (int64_t deadline = now_ms() + PATIENCE_MS; *place != expected; usleep(100))
        assert_true(now_ms() < deadline);
}

TEST(automatic_progress_serves_peers_while_the_program_makes_no_call)
{
    a = node_open((struct setup){.automatic = true});
    b = node_open((struct setup){.automatic = true});
    assert_int_equal(b->info->domain_attr->data_progress, FI_PROGRESS_AUTO);
    node_expose(b, scratch(), LARGE, FI_REMOTE_WRITE);
    node_insert(a, b->name);
    for (char round = 1; round < 100; round++) {
        OK(fi_inject_write(a->ep, &round, 1, 0, 0, KEY));
        await_text(scratch(), round);
    }
    OK(fi_trecv(b->ep, scratch(), LARGE, NULL, FI_ADDR_UNSPEC, 1, 0, &first));
    OK(fi_tsend(a->ep, pattern(), LARGE, NULL, 0, 1, &second));
    OK(fi_cntr_wait(a->sent, 1, PATIENCE_MS));
    expect_success(b, &first);
    assert_memory_equal(scratch(), pattern(), LARGE);

    int64_t used = cpu_ms(CLOCK_PROCESS_CPUTIME_ID);
    usleep(200000);
    assert_true(cpu_ms(CLOCK_PROCESS_CPUTIME_ID) - used < 50);
}

TEST(progress_is_manual_unless_asked_for)
{
    assert_int_equal(node_open((struct setup){0})->info->domain_attr->data_progress,
                     FI_PROGRESS_MANUAL);
}

static ssize_t fenced_write(const void *buffer, size_t length, uint64_t offset, uint64_t flags)
{
    struct fi_msg_rma message = {.msg_iov = &(struct iovec){(void *)buffer, length},
                                 .iov_count = 1,
                                 .rma_iov = &(struct fi_rma_iov){offset, length, KEY},
                                 .rma_iov_count = 1,
                                 .context = &second};
    return fi_writemsg(a->ep, &message, FI_FENCE | flags);
}

TEST(a_fenced_write_follows_an_earlier_read)
{
    pair((struct setup){.caps = USUAL_CAPS | FI_FENCE});
    memcpy(scratch(), pattern(), LARGE);
    node_expose(b, scratch(), LARGE, FI_REMOTE_READ | FI_REMOTE_WRITE);
    OK(fi_read(a->ep, scratch() + LARGE, LARGE, NULL, 0, 0, KEY, &first));
    OK(fenced_write("changed", 8, LARGE - 8, 0));
    expect_success(a, &first);
    expect_success(a, &second);
    assert_memory_equal(scratch() + LARGE, pattern(), LARGE);
    assert_string_equal(scratch() + LARGE - 8, "changed");
}

TEST(a_fence_holds_what_follows_until_an_earlier_send_has_ended)
{
    pair((struct setup){.caps = USUAL_CAPS | FI_FENCE});
    node_expose(b, scratch(), LARGE, FI_REMOTE_WRITE);
    char text[] = "changed";
    OK(fi_tsend(a->ep, pattern(), LARGE, NULL, 0, 1, &first));
    OK(fenced_write(text, sizeof text, LARGE - 8, FI_INJECT));
    OK(fi_tinject(a->ep, text, sizeof text, 0, 2));
    text[0] = 0;
    OK(fi_trecv(b->ep, scratch() + LARGE, 8, NULL, 0, 2, 0, &third));
    expect_nothing(b);
    assert_string_equal(scratch() + LARGE - 8, "");

    OK(fi_trecv(b->ep, scratch(), LARGE, NULL, 0, 1, 0, &first));
    expect_success(b, &first);
    expect_success(b, &third);
    expect_success(a, &first);
    expect_success(a, &second);
    assert_memory_equal(scratch(), pattern(), LARGE - 8);
    assert_string_equal(scratch() + LARGE - 8, "changed");
    assert_string_equal(scratch() + LARGE, "changed");
}

TEST(cancel_leaves_a_send_that_the_peer_has_matched)
{
    pair((struct setup){0});
    OK(fi_tsend(a->ep, pattern(), LARGE, NULL, 0, 1, &first));
    expect_nothing(b);
    OK(fi_trecv(b->ep, scratch(), LARGE, NULL, 0, 1, 0, &second));
    OK(fi_cancel(&a->ep->fid, &first));
    expect_success(b, &second);
    expect_success(a, &first);
    assert_memory_equal(scratch(), pattern(), LARGE);
}

TEST(cancel_ends_a_send_of_which_nothing_has_left)
{
    a = node_open((struct setup){0});
    b = node_open((struct setup){0});
    OK(fi_tsend(a->ep, "first", 6, NULL, node_insert(a, b->name), 1, &first));
    OK(fi_tsend(a->ep, "other", 6, NULL, 0, 1, &second));
    OK(fi_cancel(&a->ep->fid, &first));
    expect_failure(a, &first, FI_ECANCELED);
    OK(fi_trecv(b->ep, scratch(), 6, NULL, FI_ADDR_UNSPEC, 1, 0, &third));
    expect_success(b, &third);
    assert_string_equal(scratch(), "other");
}

static int64_t time_to_cancel(size_t count, size_t stride)
{
    struct fi_cq_err_entry entry = {0};
    for (size_t i = 0; i < count; i++)
        OK(fi_trecv(b->ep, NULL, 0, NULL, 0, i, 0, scratch() + i));
    int64_t began = cpu_ms(CLOCK_THREAD_CPUTIME_ID);
    for (size_t i = 0; i < count; i++) {
        char *context = scratch() + i * stride % count;
        OK(fi_cancel(&b->ep->fid, context));
        assert_int_equal(fi_cq_readerr(b->cq, &entry, 0), 1);
        assert_ptr_equal(entry.op_context, context);
    }
    return cpu_ms(CLOCK_THREAD_CPUTIME_ID) - began;
}

TEST(canceling_costs_the_same_in_any_order)
{
    enum { COUNT = 1 << 15 };
    pair((struct setup){0});
    int64_t in_order = time_to_cancel(COUNT, 1);
    assert_in_range(time_to_cancel(COUNT, COUNT - 1), 0, 5 * in_order + 100);
    assert_in_range(time_to_cancel(COUNT, 7919), 0, 5 * in_order + 100);
}
