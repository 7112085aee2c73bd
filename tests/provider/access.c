/* Registered memory, reads, writes and atomics. */
#include "fixture.h"

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct fi_context context;

TEST(reads_and_writes_move_pieces_to_an_offset)
{
    pair((struct setup){0});
    node_expose(b, scratch(), LARGE, REMOTE);
    struct iovec out[] = {{(void *)pattern(), 1000}, {(void *)(pattern() + 1000), LARGE - 1007}};
    OK(fi_writev(a->ep, out, NULL, 2, 0, 7, KEY, &context));
    assert_int_equal(expect_success(a, &context).flags, FI_RMA | FI_WRITE);
    assert_memory_equal(scratch() + 7, pattern(), LARGE - 7);

    struct iovec in[] = {{scratch() + LARGE + 50, 100}, {scratch() + LARGE, 50}};
    OK(fi_readv(a->ep, in, NULL, 2, 0, 7, KEY, &context));
    assert_int_equal(expect_success(a, &context).flags, FI_RMA | FI_READ);
    assert_memory_equal(scratch() + LARGE + 50, pattern(), 100);
    assert_memory_equal(scratch() + LARGE, pattern() + 100, 50);
    expect_count(a->accessed, 2);
    expect_nothing(b);
}

TEST(a_write_with_data_tells_the_target_once)
{
    pair((struct setup){0});
    node_expose(b, scratch(), LARGE, FI_REMOTE_WRITE);
    struct iovec pieces[] = {{(void *)pattern(), 3000}, {(void *)(pattern() + 3000), 2000}};
    struct fi_msg_rma message = {.msg_iov = pieces,
                                 .iov_count = 2,
                                 .rma_iov = &(struct fi_rma_iov){0, 5000, KEY},
                                 .rma_iov_count = 1,
                                 .data = 99};
    OK(fi_writemsg(a->ep, &message, FI_REMOTE_CQ_DATA));
    struct fi_cq_tagged_entry entry = expect_success(b, NULL);
    assert_int_equal(entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
    assert_true(entry.data == 99 && entry.len == 5000);
    assert_memory_equal(scratch(), pattern(), 5000);
    expect_nothing(b);
}

TEST(an_injected_write_is_counted_only_when_it_has_landed)
{
    pair((struct setup){0});
    node_expose(b, scratch(), LARGE, REMOTE);
    char buffer[] = "before";
    OK(fi_inject_write(a->ep, buffer, sizeof buffer, 0, 0, KEY));
    strcpy(buffer, "after");
    assert_int_equal(fi_cntr_wait(a->accessed, 1, 20), -FI_ETIMEDOUT);
    expect_count(a->accessed, 1);
    assert_string_equal(scratch(), "before");
    expect_nothing(a);
}

TEST(injected_writes_to_an_idle_peer_are_pushed_back)
{
    pair((struct setup){0});
    node_expose(b, scratch(), LARGE, REMOTE);
    uint64_t taken = 0;
    while (taken < 100000 && fi_inject_write(a->ep, pattern() + taken, 1, 0, taken, KEY) == 0)
        taken++;
    assert_int_equal(taken, a->info->tx_attr->size);
    expect_count(a->accessed, taken);
    assert_memory_equal(scratch(), pattern(), taken);
}

TEST(a_wrong_key_right_or_range_fails_that_access_alone)
{
    pair((struct setup){0});
    node_expose(b, scratch(), 100, FI_REMOTE_WRITE);
    OK(fi_write(a->ep, "x", 1, NULL, 0, 0, KEY + 1, &context));
    expect_failure(a, &context, FI_EACCES);
    OK(fi_write(a->ep, "xx", 2, NULL, 0, 99, KEY, &context));
    expect_failure(a, &context, FI_EACCES);
    OK(fi_read(a->ep, scratch() + LARGE, 1, NULL, 0, 0, KEY, &context));
    expect_failure(a, &context, FI_EACCES);
    OK(fi_write(a->ep, "y", 1, NULL, 0, 99, KEY, &context));
    expect_success(a, &context);

    OK(fi_close(&b->mr->fid));
    b->mr = NULL;
    OK(fi_write(a->ep, "z", 1, NULL, 0, 99, KEY, &context));
    expect_failure(a, &context, FI_EACCES);
    assert_string_equal(scratch() + 99, "y");
    assert_int_equal(fi_cntr_readerr(a->accessed), 4);
}

TEST(memory_registered_before_an_endpoint_is_enabled_is_reached_through_it)
{
    struct fid_mr *twin;
    a = node_open((struct setup){0});
    b = node_open((struct setup){.disabled = true});
    node_expose(b, scratch(), 8, REMOTE);
    assert_int_equal(fi_mr_reg(b->domain, scratch(), 8, REMOTE, 0, KEY, 0, &twin, NULL),
                     -FI_ENOKEY);
    OK(fi_enable(b->ep));
    assert_int_equal(fi_mr_reg(b->domain, scratch(), 8, REMOTE, 0, KEY, 0, &twin, NULL),
                     -FI_ENOKEY);
    OK(fi_write(a->ep, "here", 5, NULL, node_insert(a, b->name), 0, KEY, &context));
    expect_success(a, &context);
    assert_string_equal(scratch(), "here");
}

/* MPICH tries this for a dynamic window, and uses messages when it is refused. */
TEST(the_whole_address_space_cannot_be_registered)
{
    struct fid_mr *memory;
    assert_int_equal(fi_mr_reg(node_open((struct setup){0})->domain, NULL, SIZE_MAX, REMOTE, 0, KEY,
                               0, &memory, NULL),
                     -FI_EINVAL);
}

TEST(atomics_apply_in_order_and_fetch_the_old_value)
{
    static struct {
        uint64_t wide;
        int32_t narrow, neighbor;
    } target = {0xf0, -5, 7};
    pair((struct setup){0});
    node_expose(b, &target, sizeof target, REMOTE);
    static const struct {
        enum fi_op operation;
        uint64_t operand, old;
    } steps[] = {{FI_SUM, 1, 0xf0},      {FI_BOR, 0x300, 0xf1},      {FI_BAND, 0x1ff, 0x3f1},
                 {FI_BXOR, 0x11, 0x1f1}, {FI_ATOMIC_READ, 9, 0x1e0}, {FI_ATOMIC_WRITE, 3, 0x1e0}};
    enum { STEPS = sizeof steps / sizeof *steps };
    uint64_t old[STEPS];
    for (int i = 0; i < STEPS; i++)
        OK(fi_fetch_atomic(a->ep, &steps[i].operand, 1, NULL, &old[i], NULL, 0, 0, KEY, FI_UINT64,
                           steps[i].operation, NULL));
    for (int i = 0; i < STEPS; i++)
        assert_int_equal(expect_success(a, NULL).flags, FI_ATOMIC | FI_READ);
    for (int i = 0; i < STEPS; i++)
        assert_int_equal(old[i], steps[i].old);

    int32_t ten = 10, five = 5, found = 0;
    OK(fi_inject_atomic(a->ep, &ten, 1, 0, 8, KEY, FI_INT32, FI_SUM));
    OK(fi_compare_atomicv(a->ep, &(struct fi_ioc){&ten, 1}, NULL, 1, &(struct fi_ioc){&five, 1},
                          NULL, 1, &(struct fi_ioc){&found, 1}, NULL, 1, 0, 8, KEY, FI_INT32,
                          FI_CSWAP, &context));
    expect_success(a, &context);
    assert_true(found == 5 && target.narrow == 10 && target.neighbor == 7 && target.wide == 3);
    expect_count(a->accessed, STEPS + 2);
}

TEST(an_atomic_is_accepted_exactly_if_it_is_advertised)
{
    pair((struct setup){0});
    node_expose(b, scratch(), 64, REMOTE);
    int advertised = 0;
    for (enum fi_datatype type = FI_INT8; type <= FI_UINT128; type++) {
        for (enum fi_op operation = FI_MIN; operation <= FI_MSWAP; operation++) {
            size_t count = 0;
            int valid = fi_fetch_atomicvalid(a->ep, type, operation, &count);
            assert_int_equal(fi_fetch_atomic(a->ep, pattern(), 1, NULL, scratch() + LARGE, NULL, 0,
                                             0, KEY, type, operation, &context),
                             valid);
            if (valid == 0)
                expect_success(a, &context);
            else
                assert_int_equal(valid, -FI_EOPNOTSUPP);
            advertised += (int)count;
        }
    }
    assert_int_equal(advertised, 4 * 6 + 2 * 2);
    assert_int_equal(fi_atomic(a->ep, pattern(), 2, NULL, 0, 0, KEY, FI_INT32, FI_SUM, NULL),
                     -FI_EMSGSIZE);
}
