/* The arithmetic of accumulates against plain C, and its atomicity. */
#include "memory/reduce.h"

#include "memory/atomic.h"
#include "unit.h"

#include <complex.h>
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TYPES = WEFT_TYPE_LONG_DOUBLE_COMPLEX + 1, REDUCTIONS = WEFT_REDUCE_SWAP_MASKED + 1 };

typedef unsigned __int128 uint128;

/* What C makes of the element `v`, the operand `o` and the compare value `c`. */
#define ANY_CASES(wide)                                                                            \
    case WEFT_REDUCE_SUM:                                                                          \
        *v = (wide)*v + (wide)o;                                                                   \
        return true;                                                                               \
    case WEFT_REDUCE_PRODUCT:                                                                      \
        *v = (wide)*v * (wide)o;                                                                   \
        return true;                                                                               \
    case WEFT_REDUCE_LOGICAL_OR:                                                                   \
        *v = *v != 0 || o != 0;                                                                    \
        return true;                                                                               \
    case WEFT_REDUCE_LOGICAL_AND:                                                                  \
        *v = *v != 0 && o != 0;                                                                    \
        return true;                                                                               \
    case WEFT_REDUCE_LOGICAL_XOR:                                                                  \
        *v = (*v != 0) != (o != 0);                                                                \
        return true;                                                                               \
    case WEFT_REDUCE_READ:                                                                         \
        return true;                                                                               \
    case WEFT_REDUCE_WRITE:                                                                        \
        *v = o;                                                                                    \
        return true;                                                                               \
    case WEFT_REDUCE_SWAP_EQ:                                                                      \
        *v = c == *v ? o : *v;                                                                     \
        return true;                                                                               \
    case WEFT_REDUCE_SWAP_NE:                                                                      \
        *v = c != *v ? o : *v;                                                                     \
        return true;
#define ORDERED_CASES(wide)                                                                        \
    ANY_CASES(wide)                                                                                \
    case WEFT_REDUCE_MIN:                                                                          \
        *v = o < *v ? o : *v;                                                                      \
        return true;                                                                               \
    case WEFT_REDUCE_MAX:                                                                          \
        *v = o > *v ? o : *v;                                                                      \
        return true;                                                                               \
    case WEFT_REDUCE_SWAP_LE:                                                                      \
        *v = c <= *v ? o : *v;                                                                     \
        return true;                                                                               \
    case WEFT_REDUCE_SWAP_LT:                                                                      \
        *v = c < *v ? o : *v;                                                                      \
        return true;                                                                               \
    case WEFT_REDUCE_SWAP_GE:                                                                      \
        *v = c >= *v ? o : *v;                                                                     \
        return true;                                                                               \
    case WEFT_REDUCE_SWAP_GT:                                                                      \
        *v = c > *v ? o : *v;                                                                      \
        return true;
#define INTEGER_CASES                                                                              \
    ORDERED_CASES(uint128)                                                                         \
    case WEFT_REDUCE_OR:                                                                           \
        *v |= o;                                                                                   \
        return true;                                                                               \
    case WEFT_REDUCE_AND:                                                                          \
        *v &= o;                                                                                   \
        return true;                                                                               \
    case WEFT_REDUCE_XOR:                                                                          \
        *v ^= o;                                                                                   \
        return true;                                                                               \
    case WEFT_REDUCE_SWAP_MASKED:                                                                  \
        *v = (o & c) | (*v & ~c);                                                                  \
        return true;

/* Applies a reduction to one element, at the weakest alignments allowed and between guards. */
static void apply_one(weft_type type, weft_reduction reduction, size_t shift, void *value,
                      const void *operand, const void *compare, void *old)
{
    _Alignas(16) uint8_t memory[96], expected[96], arrays[3][REDUCE_WIDTH_MAX + 1];
    size_t width = weft_accumulate_width(type, reduction);
    size_t at = 16 + shift * reduce_alignment(type);
    memset(memory, 0xa5, sizeof memory);
    memset(expected, 0xa5, sizeof expected);
    memcpy(memory + at, value, width);
    memcpy(arrays[0] + 1, operand, width);
    memcpy(arrays[1] + 1, compare, width);
    reduce_apply(memory + at, reduction == WEFT_REDUCE_READ ? NULL : arrays[0] + 1,
                 reduction >= WEFT_REDUCE_SWAP_EQ ? arrays[1] + 1 : NULL, arrays[2] + 1, 1, type,
                 reduction);
    memcpy(value, memory + at, width);
    memcpy(old, arrays[2] + 1, width);
    memcpy(expected + at, value, width);
    assert_memory_equal(memory, expected, sizeof memory);
}

static bool same_part(long double a, long double b)
{
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

#define SAME_INTEGER(a, b) ((a) == (b))
#define SAME_FLOATING(a, b) (same_part(creall(a), creall(b)) && same_part(cimagl(a), cimagl(b)))

/* Defines a test that tries every reduction on every triple of some values. */
#define AGREES(name, T, type, cases, same, ...)                                                    \
    typedef T name##_value;                                                                        \
    static bool name##_in_c(weft_reduction reduction, name##_value *v, T o, T c)                   \
    {                                                                                              \
        switch (reduction) {                                                                       \
            cases default : return false;                                                          \
        }                                                                                          \
    }                                                                                              \
    static void name##_agrees_with_c(void **state)                                                 \
    {                                                                                              \
        (void)state;                                                                               \
        const T values[] = {__VA_ARGS__};                                                          \
        const size_t n = COUNT_OF(values);                                                         \
        for (size_t i = 0; i < REDUCTIONS * n * n * n; i++) {                                      \
            weft_reduction reduction = i / (n * n * n);                                            \
            T first = values[i % n], operand = values[i / n % n], compare = values[i / n / n % n]; \
            T expected = first, value = first, old;                                                \
            bool defined = name##_in_c(reduction, &expected, operand, compare);                    \
            assert_int_equal(weft_accumulate_width(type, reduction), defined ? sizeof(T) : 0);     \
            if (!defined)                                                                          \
                continue;                                                                          \
            apply_one(type, reduction, i / 3 % 4, &value, &operand, &compare, &old);               \
            if (!same(value, expected) || !same(old, first))                                       \
                fail_msg("reduction %d, case %zu", reduction, i % (n * n * n));                    \
        }                                                                                          \
    }
#define TOP_BIT(T) ((uint128)1 << (8 * sizeof(T) - 1))
#define INTEGER(name, T, type)                                                                     \
    AGREES(name, T, type, INTEGER_CASES, SAME_INTEGER, 0, 1, 6, (T)-1, (T)-7, (T)TOP_BIT(T),       \
           (T)(TOP_BIT(T) - 1), (T)(TOP_BIT(T) / 2))
#define REAL(name, T, type, epsilon)                                                               \
    AGREES(name, T, type, ORDERED_CASES(T), SAME_FLOATING, 0, -0.0, 1, -2.5, 1 + (epsilon),        \
           (epsilon) / 2 * (1 + (epsilon)), INFINITY, NAN)
#define COMPLEX(name, T, type)                                                                     \
    AGREES(name, T, type, ANY_CASES(T), SAME_FLOATING, 0, 1, I, 1 + I, 1.5 - 4 * I, NAN)

/* NOLINTBEGIN(bugprone-narrowing-conversions,bugprone-signed-char-misuse,cert-str34-c) */
INTEGER(int8, int8_t, WEFT_TYPE_INT8)
INTEGER(uint8, uint8_t, WEFT_TYPE_UINT8)
INTEGER(int16, int16_t, WEFT_TYPE_INT16)
INTEGER(uint16, uint16_t, WEFT_TYPE_UINT16)
INTEGER(int32, int32_t, WEFT_TYPE_INT32)
INTEGER(uint32, uint32_t, WEFT_TYPE_UINT32)
INTEGER(int64, int64_t, WEFT_TYPE_INT64)
INTEGER(uint64, uint64_t, WEFT_TYPE_UINT64)
INTEGER(int128, __int128, WEFT_TYPE_INT128)
INTEGER(uint128, uint128, WEFT_TYPE_UINT128)
REAL(float, float, WEFT_TYPE_FLOAT, FLT_EPSILON)
REAL(double, double, WEFT_TYPE_DOUBLE, DBL_EPSILON)
REAL(long_double, long double, WEFT_TYPE_LONG_DOUBLE, LDBL_EPSILON)
COMPLEX(float_complex, float _Complex, WEFT_TYPE_FLOAT_COMPLEX)
COMPLEX(double_complex, double _Complex, WEFT_TYPE_DOUBLE_COMPLEX)
COMPLEX(long_double_complex, long double _Complex, WEFT_TYPE_LONG_DOUBLE_COMPLEX)
/* NOLINTEND(bugprone-narrowing-conversions,bugprone-signed-char-misuse,cert-str34-c) */

static void what_is_out_of_range_has_no_width(void **state)
{
    (void)state;
    assert_int_equal(weft_accumulate_width((weft_type)TYPES, WEFT_REDUCE_SUM), 0);
    assert_int_equal(weft_accumulate_width((weft_type)-1, WEFT_REDUCE_SUM), 0);
    assert_int_equal(weft_accumulate_width(WEFT_TYPE_INT8, (weft_reduction)REDUCTIONS), 0);
    assert_int_equal(weft_accumulate_width(WEFT_TYPE_INT8, (weft_reduction)-1), 0);
}

static void *map_page(int sharing)
{
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(page, MAP_FAILED);
    return page;
}

static void an_array_is_read_from_memory_that_cannot_be_written(void **state)
{
    (void)state;
    uint8_t *page = map_page(MAP_PRIVATE), old[5 * REDUCE_WIDTH_MAX];
    for (size_t i = 0; i < 256; i++)
        page[i] = i % 8 < 2 ? (uint8_t)i : 0; /* nothing in any padding */
    assert_int_equal(mprotect(page, 4096, PROT_READ), 0);
    for (unsigned type = 0; type < TYPES; type++) {
        for (size_t at = 0; at < 16; at += reduce_alignment(type)) {
            reduce_apply(page + at, NULL, NULL, old, 5, type, WEFT_REDUCE_READ);
            size_t width = weft_accumulate_width(type, WEFT_REDUCE_READ);
            assert_memory_equal(old, page + at, 5 * width);
        }
    }
    munmap(page, 4096);
}

static void padding_is_neither_compared_nor_passed_on(void **state)
{
    (void)state;
    enum { USED = LDBL_MANT_DIG == 64 ? 10 : sizeof(long double) };
    static const long double clean[2] = {3, 4};
    _Alignas(8) uint8_t target[sizeof clean], operand[sizeof clean], old[sizeof clean];
    memset(target, 0x11, sizeof target);
    memset(operand, 0x22, sizeof operand);
    for (size_t i = 0; i < 2; i++) {
        memcpy(target + i * sizeof *clean, &clean[i], USED);
        memcpy(operand + i * sizeof *clean, &clean[i], USED);
    }
    reduce_apply(target, operand, operand, old, 1, WEFT_TYPE_LONG_DOUBLE_COMPLEX,
                 WEFT_REDUCE_SWAP_EQ);
    assert_memory_equal(old, clean, sizeof clean);
    assert_memory_equal(target, clean, sizeof clean);
}

enum { ADDITIONS = 200000, THREADS = 3 };

struct counters {
    _Alignas(16) float skip;
    float _Complex within_a_block, across_blocks;
    _Alignas(16) double _Complex aligned;
    double skip_again;
    double _Complex unaligned;
    long double _Complex widest;
};

/* Adds 1 + i to each counter, and returns NULL if both parts were always seen equal. */
static void *add_and_look(void *argument)
{
    struct counters *all = argument;
    const float _Complex f = 1 + I;
    const double _Complex d = 1 + I;
    const long double _Complex ld = 1 + I;
    bool torn = false;
    for (int i = 0; i < ADDITIONS; i++) {
        float fs[4];
        double ds[4];
        long double lds[2];
        const float _Complex both[2] = {f, f};
        reduce_apply(&all->within_a_block, both, NULL, NULL, 2, WEFT_TYPE_FLOAT_COMPLEX,
                     WEFT_REDUCE_SUM);
        reduce_apply(&all->aligned, &d, NULL, NULL, 1, WEFT_TYPE_DOUBLE_COMPLEX, WEFT_REDUCE_SUM);
        reduce_apply(&all->unaligned, &d, NULL, ds, 1, WEFT_TYPE_DOUBLE_COMPLEX, WEFT_REDUCE_SUM);
        reduce_apply(&all->widest, &ld, NULL, lds, 1, WEFT_TYPE_LONG_DOUBLE_COMPLEX,
                     WEFT_REDUCE_SUM);
        reduce_apply(&all->within_a_block, NULL, NULL, fs, 2, WEFT_TYPE_FLOAT_COMPLEX,
                     WEFT_REDUCE_READ);
        reduce_apply(&all->aligned, NULL, NULL, ds + 2, 1, WEFT_TYPE_DOUBLE_COMPLEX,
                     WEFT_REDUCE_READ);
        torn |= fs[0] != fs[1] || fs[2] != fs[3] || ds[0] != ds[1] || ds[2] != ds[3] ||
                lds[0] != lds[1];
    }
    return torn ? all : NULL;
}

static void threads_lose_no_update_of_a_wide_element_and_see_none_half_done(void **state)
{
    (void)state;
    static struct counters all;
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, add_and_look, &all), 0);
    for (int i = 0; i < THREADS; i++) {
        void *torn;
        assert_int_equal(pthread_join(threads[i], &torn), 0);
        assert_null(torn);
    }
    const double _Complex total = THREADS * ADDITIONS * (1.0 + I);
    assert_true(all.within_a_block == total && all.across_blocks == total);
    assert_true(all.aligned == total && all.unaligned == total && all.widest == total);
}

static void another_process_loses_no_atomic_on_the_same_word(void **state)
{
    (void)state;
    enum { TURNS = 10 * ADDITIONS };
    uint64_t *words = map_page(MAP_SHARED), one = 1;
    pid_t child = fork();
    assert_true(child >= 0);
    for (int i = 0; i < TURNS; i++) {
        if (child == 0) {
            atomic_apply(&words[0], 8, WEFT_ATOMIC_ADD, 1, 0);
            atomic_apply(&words[1], 4, WEFT_ATOMIC_ADD, 1, 0);
        } else {
            reduce_apply(&words[0], &one, NULL, NULL, 1, WEFT_TYPE_UINT64, WEFT_REDUCE_SUM);
            reduce_apply(&words[1], &one, NULL, NULL, 1, WEFT_TYPE_INT32, WEFT_REDUCE_SUM);
        }
    }
    if (child == 0)
        _exit(0);
    assert_int_equal(waitpid(child, NULL, 0), child);
    assert_int_equal(words[0], 2 * TURNS);
    assert_int_equal(words[1], 2 * TURNS);
    munmap(words, 4096);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(int8_agrees_with_c),
        cmocka_unit_test(uint8_agrees_with_c),
        cmocka_unit_test(int16_agrees_with_c),
        cmocka_unit_test(uint16_agrees_with_c),
        cmocka_unit_test(int32_agrees_with_c),
        cmocka_unit_test(uint32_agrees_with_c),
        cmocka_unit_test(int64_agrees_with_c),
        cmocka_unit_test(uint64_agrees_with_c),
        cmocka_unit_test(int128_agrees_with_c),
        cmocka_unit_test(uint128_agrees_with_c),
        cmocka_unit_test(float_agrees_with_c),
        cmocka_unit_test(double_agrees_with_c),
        cmocka_unit_test(long_double_agrees_with_c),
        cmocka_unit_test(float_complex_agrees_with_c),
        cmocka_unit_test(double_complex_agrees_with_c),
        cmocka_unit_test(long_double_complex_agrees_with_c),
        cmocka_unit_test(what_is_out_of_range_has_no_width),
        cmocka_unit_test(an_array_is_read_from_memory_that_cannot_be_written),
        cmocka_unit_test(padding_is_neither_compared_nor_passed_on),
        cmocka_unit_test(threads_lose_no_update_of_a_wide_element_and_see_none_half_done),
        cmocka_unit_test(another_process_loses_no_atomic_on_the_same_word),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
