/* Atomics. Their arithmetic has a unit test; here it matters that each name means the right one. */
#include "fixture.h"

#include <complex.h>

#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

static struct fi_context context;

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

/* Stores a small number as an element, and returns its size. */
static size_t store(enum fi_datatype type, void *array, size_t index, int number)
{
#define STORE(name, T)                                                                             \
    case name:                                                                                     \
        ((T *)array)[index] = (T)number; /* NOLINT(bugprone-macro-parentheses) */                  \
        return sizeof(T)
    switch (type) {
        STORE(FI_INT8, int8_t);
        STORE(FI_UINT8, uint8_t);
        STORE(FI_INT16, int16_t);
        STORE(FI_UINT16, uint16_t);
        STORE(FI_INT32, int32_t);
        STORE(FI_UINT32, uint32_t);
        STORE(FI_INT64, int64_t);
        STORE(FI_UINT64, uint64_t);
        STORE(FI_INT128, __int128);
        STORE(FI_UINT128, unsigned __int128);
        STORE(FI_FLOAT, float);
        STORE(FI_DOUBLE, double);
        STORE(FI_LONG_DOUBLE, long double);
        STORE(FI_FLOAT_COMPLEX, float complex);
        STORE(FI_DOUBLE_COMPLEX, double complex);
        STORE(FI_LONG_DOUBLE_COMPLEX, long double complex);
    default:
        return 0;
    }
}

static bool is_floating(enum fi_datatype type)
{
    return type >= FI_FLOAT && type <= FI_LONG_DOUBLE_COMPLEX;
}

static bool is_defined(enum fi_datatype type, enum fi_op op)
{
    bool bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
    bool ordering = op == FI_MIN || op == FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);
    bool real = type == FI_FLOAT || type == FI_DOUBLE || type == FI_LONG_DOUBLE;
    return !is_floating(type) || (!bitwise && (real || !ordering));
}

enum { COUNT = 4 };

static const int elements[COUNT] = {12, 6, 3, 0}, operands[COUNT] = {5, 7, 0, 9},
                 compares[COUNT] = {6, 6, 6, 0};
static const int outcomes[][COUNT] = {
    [FI_MIN] = {5, 6, 0, 0},          [FI_MAX] = {12, 7, 3, 9},
    [FI_SUM] = {17, 13, 3, 9},        [FI_PROD] = {60, 42, 0, 0},
    [FI_LOR] = {1, 1, 1, 1},          [FI_LAND] = {1, 1, 0, 0},
    [FI_LXOR] = {0, 0, 1, 1},         [FI_BOR] = {13, 7, 3, 9},
    [FI_BAND] = {4, 6, 0, 0},         [FI_BXOR] = {9, 1, 3, 9},
    [FI_ATOMIC_READ] = {12, 6, 3, 0}, [FI_ATOMIC_WRITE] = {5, 7, 0, 9},
    [FI_CSWAP] = {12, 7, 3, 9},       [FI_CSWAP_NE] = {5, 6, 0, 0},
    [FI_CSWAP_LE] = {5, 7, 3, 9},     [FI_CSWAP_LT] = {5, 6, 3, 0},
    [FI_CSWAP_GE] = {12, 7, 0, 9},    [FI_CSWAP_GT] = {12, 6, 0, 0},
    [FI_MSWAP] = {12, 6, 1, 0},
};

static struct {
    _Alignas(16) char target[COUNT * 32], operands[COUNT * 32], compares[COUNT * 32],
        old[COUNT * 32];
} arrays;

static size_t store_all(enum fi_datatype type, void *array, const int *numbers)
{
    size_t width = 0;
    for (size_t i = 0; i < COUNT; i++)
        width = store(type, array, i, numbers[i]);
    return width;
}

static void expect_all(enum fi_datatype type, const void *array, const int *numbers)
{
    _Alignas(16) char expected[COUNT * 32];
    size_t length = COUNT * store_all(type, expected, numbers);
    if (type != FI_LONG_DOUBLE && type != FI_LONG_DOUBLE_COMPLEX)
        assert_memory_equal(array, expected, length);
    else
        for (size_t i = 0; i < length / sizeof(long double); i++)
            assert_true(((const long double *)array)[i] == ((long double *)expected)[i]);
}

static ssize_t apply(enum fi_datatype type, enum fi_op op, bool fetching)
{
    if (!fetching)
        return fi_atomic(a->ep, arrays.operands, COUNT, NULL, 0, 0, KEY, type, op, &context);
    if (op < FI_CSWAP)
        return fi_fetch_atomic(a->ep, arrays.operands, COUNT, NULL, arrays.old, NULL, 0, 0, KEY,
                               type, op, &context);
    return fi_compare_atomic(a->ep, arrays.operands, COUNT, NULL, arrays.compares, NULL, arrays.old,
                             NULL, 0, 0, KEY, type, op, &context);
}

static void try_one(enum fi_datatype type, enum fi_op op, bool fetching)
{
    memset(&arrays, 0x55, sizeof arrays);
    size_t width = store_all(type, arrays.target, elements);
    store_all(type, arrays.operands, operands);
    store_all(type, arrays.compares, compares);
    bool defined = is_defined(type, op) && (fetching || (op < FI_CSWAP && op != FI_ATOMIC_READ));
    struct fi_atomic_attr offered;
    uint64_t family = !fetching ? 0 : op < FI_CSWAP ? FI_FETCH_ATOMIC : FI_COMPARE_ATOMIC;
    assert_int_equal(fi_query_atomic(a->domain, type, op, &offered, family),
                     defined ? 0 : -FI_EOPNOTSUPP);
    assert_int_equal(apply(type, op, fetching), defined ? 0 : -FI_EOPNOTSUPP);
    if (!defined)
        return;
    assert_true(offered.size == width && offered.count >= LARGE);
    expect_success(a, &context);
    expect_all(type, arrays.target, outcomes[op]);
    if (fetching)
        expect_all(type, arrays.old, elements);
}

TEST(every_operation_works_on_an_array_of_every_type)
{
    pair((struct setup){0});
    node_expose(b, arrays.target, sizeof arrays.target, REMOTE);
    for (enum fi_datatype type = FI_INT8; type <= FI_UINT128; type++) {
        for (enum fi_op op = FI_MIN; op <= FI_MSWAP; op++) {
            try_one(type, op, false);
            try_one(type, op, true);
        }
        if (!is_defined(type, FI_MAX))
            continue;
        static const int ones[COUNT] = {1, 1, 1, 1}, negative[COUNT] = {-1, -1, -1, -1};
        store_all(type, arrays.target, ones);
        store_all(type, arrays.operands, negative);
        OK(apply(type, FI_MAX, false));
        expect_success(a, &context);
        expect_all(type, arrays.target, is_floating(type) || type % 2 == 0 ? ones : negative);
    }
}

TEST(the_lists_of_an_atomic_may_be_cut_anywhere)
{
    static int16_t target[] = {1, 2, 3, 4, 5, 6};
    int16_t new[] = {10, 20, 30, 40, 50}, wanted[] = {1, 0, 3, 0, 5}, old[6] = {0};
    pair((struct setup){0});
    node_expose(b, target, sizeof target, REMOTE);
    struct fi_msg_atomic message = {.msg_iov = (struct fi_ioc[]){{new, 2}, {NULL, 0}, {new + 2, 3}},
                                    .iov_count = 3,
                                    .rma_iov = &(struct fi_rma_ioc){0, 5, KEY},
                                    .rma_iov_count = 1,
                                    .datatype = FI_INT16,
                                    .op = FI_CSWAP};
    struct fi_ioc tests[] = {{wanted, 1}, {wanted + 1, 4}}, results[] = {{old + 3, 3}, {old, 2}};
    OK(fi_compare_atomicmsg(a->ep, &message, tests, NULL, 2, results, NULL, 2, 0));
    expect_success(a, NULL);
    assert_memory_equal(target, ((int16_t[]){10, 2, 30, 4, 50, 6}), sizeof target);
    assert_memory_equal(old, ((int16_t[]){4, 5, 0, 1, 2, 3}), sizeof old);

    wanted[1] = 2;
    OK(fi_compare_atomicmsg(a->ep, &message, tests, NULL, 2, results, NULL, 2, FI_INJECT));
    new[1] = wanted[1] = 0;
    expect_success(a, NULL);
    assert_memory_equal(target, ((int16_t[]){10, 20, 30, 4, 50, 6}), sizeof target);

    assert_int_equal(fi_compare_atomicmsg(a->ep, &message, tests, NULL, 1, results, NULL, 2, 0),
                     -FI_EINVAL);
    assert_int_equal(fi_inject_atomic(a->ep, pattern(), 257, 0, 0, KEY, FI_INT16, FI_SUM),
                     -FI_EMSGSIZE);
}

TEST(an_atomic_needs_only_the_rights_for_what_it_does)
{
    static uint64_t word = 5;
    uint64_t one = 1, old = 0;
    pair((struct setup){0});
    node_expose(b, &word, sizeof word, FI_REMOTE_WRITE);
    OK(fi_atomic(a->ep, &one, 1, NULL, 0, 0, KEY, FI_UINT64, FI_SUM, &context));
    expect_success(a, &context);
    OK(fi_fetch_atomic(a->ep, &one, 1, NULL, &old, NULL, 0, 0, KEY, FI_UINT64, FI_SUM, &context));
    expect_failure(a, &context, FI_EACCES);

    node_expose(a, &word, sizeof word, FI_REMOTE_READ);
    OK(fi_fetch_atomic(b->ep, NULL, 1, NULL, &old, NULL, 0, 0, KEY, FI_UINT64, FI_ATOMIC_READ,
                       &context));
    expect_success(b, &context);
    OK(fi_atomic(b->ep, &one, 1, NULL, 0, 0, KEY, FI_UINT64, FI_SUM, &context));
    expect_failure(b, &context, FI_EACCES);
    assert_true(word == 6 && old == 6);
}
