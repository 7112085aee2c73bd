#include "memory/reduce.h"

#include <float.h>
#include <string.h>

typedef unsigned __int128 uint128;
typedef uint64_t block __attribute__((vector_size(16), may_alias));

/* Zeroed before it is filled, so on a little-endian CPU `integer` holds one of any width. */
union element {
    uint8_t bytes[REDUCE_WIDTH_MAX];
    uint8_t u8;
    uint128 integer;
    float f;
    double d;
    long double ld;
    float _Complex fc;
    double _Complex dc;
    long double _Complex ldc;
};

_Static_assert(sizeof(union element) == REDUCE_WIDTH_MAX, "an element is too wide");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "integers are widened in place");

enum family { SIGNED, UNSIGNED, REAL, COMPLEX };

static const struct {
    uint8_t width, family;
} types[] = {
    [WEFT_TYPE_INT8] = {1, SIGNED},
    [WEFT_TYPE_UINT8] = {1, UNSIGNED},
    [WEFT_TYPE_INT16] = {2, SIGNED},
    [WEFT_TYPE_UINT16] = {2, UNSIGNED},
    [WEFT_TYPE_INT32] = {4, SIGNED},
    [WEFT_TYPE_UINT32] = {4, UNSIGNED},
    [WEFT_TYPE_INT64] = {8, SIGNED},
    [WEFT_TYPE_UINT64] = {8, UNSIGNED},
    [WEFT_TYPE_INT128] = {16, SIGNED},
    [WEFT_TYPE_UINT128] = {16, UNSIGNED},
    [WEFT_TYPE_FLOAT] = {sizeof(float), REAL},
    [WEFT_TYPE_DOUBLE] = {sizeof(double), REAL},
    [WEFT_TYPE_LONG_DOUBLE] = {sizeof(long double), REAL},
    [WEFT_TYPE_FLOAT_COMPLEX] = {2 * sizeof(float), COMPLEX},
    [WEFT_TYPE_DOUBLE_COMPLEX] = {2 * sizeof(double), COMPLEX},
    [WEFT_TYPE_LONG_DOUBLE_COMPLEX] = {2 * sizeof(long double), COMPLEX},
};

size_t weft_accumulate_width(weft_type type, weft_reduction reduction)
{
    const unsigned bitwise = 1U << WEFT_REDUCE_OR | 1U << WEFT_REDUCE_AND | 1U << WEFT_REDUCE_XOR |
                             1U << WEFT_REDUCE_SWAP_MASKED;
    const unsigned ordering = 1U << WEFT_REDUCE_MIN | 1U << WEFT_REDUCE_MAX |
                              1U << WEFT_REDUCE_SWAP_LE | 1U << WEFT_REDUCE_SWAP_LT |
                              1U << WEFT_REDUCE_SWAP_GE | 1U << WEFT_REDUCE_SWAP_GT;
    const unsigned undefined[] = {[REAL] = bitwise, [COMPLEX] = bitwise | ordering};
    if ((unsigned)type > WEFT_TYPE_LONG_DOUBLE_COMPLEX ||
        (unsigned)reduction > WEFT_REDUCE_SWAP_MASKED)
        return 0;
    return undefined[types[type].family] >> reduction & 1 ? 0 : types[type].width;
}

size_t reduce_alignment(weft_type type)
{
    size_t part = types[type].family == COMPLEX ? types[type].width / 2 : types[type].width;
    return part < 8 ? part : 8;
}

/* ---- Values ---- */

/* The widest floating type holds every other exactly, so it serves to compare them. */
static long double _Complex floating(weft_type type, const union element *element)
{
    switch (type) {
    case WEFT_TYPE_FLOAT:
        return element->f;
    case WEFT_TYPE_DOUBLE:
        return element->d;
    case WEFT_TYPE_LONG_DOUBLE:
        return element->ld;
    case WEFT_TYPE_FLOAT_COMPLEX:
        return element->fc;
    case WEFT_TYPE_DOUBLE_COMPLEX:
        return element->dc;
    default:
        return element->ldc;
    }
}

static bool equal(weft_type type, const union element *a, const union element *b)
{
    if (types[type].family >= REAL)
        return floating(type, a) == floating(type, b);
    return a->integer == b->integer;
}

static bool less(weft_type type, const union element *a, const union element *b)
{
    if (types[type].family >= REAL)
        return (long double)floating(type, a) < (long double)floating(type, b);
    uint128 sign = (uint128)(types[type].family == SIGNED) << (8 * types[type].width - 1);
    return (a->integer ^ sign) < (b->integer ^ sign);
}

static bool is_true(weft_type type, const union element *element)
{
    return !equal(type, element, &(union element){0});
}

static void set_truth(weft_type type, union element *element, bool truth)
{
    memset(element, 0, sizeof *element);
    if (type == WEFT_TYPE_FLOAT || type == WEFT_TYPE_FLOAT_COMPLEX)
        element->f = truth;
    else if (type == WEFT_TYPE_DOUBLE || type == WEFT_TYPE_DOUBLE_COMPLEX)
        element->d = truth;
    else if (types[type].family >= REAL)
        element->ld = truth;
    else
        element->u8 = truth;
}

/* Each floating type rounds in its own precision. Integers wrap. */
static void calculate(weft_type type, union element *a, const union element *b, bool adds)
{
    switch (type) {
    case WEFT_TYPE_FLOAT:
        a->f = adds ? a->f + b->f : a->f * b->f;
        break;
    case WEFT_TYPE_DOUBLE:
        a->d = adds ? a->d + b->d : a->d * b->d;
        break;
    case WEFT_TYPE_LONG_DOUBLE:
        a->ld = adds ? a->ld + b->ld : a->ld * b->ld;
        break;
    case WEFT_TYPE_FLOAT_COMPLEX:
        a->fc = adds ? a->fc + b->fc : a->fc * b->fc;
        break;
    case WEFT_TYPE_DOUBLE_COMPLEX:
        a->dc = adds ? a->dc + b->dc : a->dc * b->dc;
        break;
    case WEFT_TYPE_LONG_DOUBLE_COMPLEX:
        a->ldc = adds ? a->ldc + b->ldc : a->ldc * b->ldc;
        break;
    default:
        a->integer = adds ? a->integer + b->integer : a->integer * b->integer;
    }
}

/* For the reductions that choose between the element and the operand. */
static bool takes_operand(weft_type type, weft_reduction reduction, const union element *value,
                          const union element *operand, const union element *compare)
{
    switch (reduction) {
    case WEFT_REDUCE_MIN:
        return less(type, operand, value);
    case WEFT_REDUCE_MAX:
        return less(type, value, operand);
    case WEFT_REDUCE_SWAP_EQ:
        return equal(type, compare, value);
    case WEFT_REDUCE_SWAP_NE:
        return !equal(type, compare, value);
    case WEFT_REDUCE_SWAP_LE:
        return less(type, compare, value) || equal(type, compare, value);
    case WEFT_REDUCE_SWAP_LT:
        return less(type, compare, value);
    case WEFT_REDUCE_SWAP_GE:
        return less(type, value, compare) || equal(type, compare, value);
    case WEFT_REDUCE_SWAP_GT:
        return less(type, value, compare);
    default:
        return true;
    }
}

static void combine(weft_type type, weft_reduction reduction, union element *value,
                    const union element *operand, const union element *compare)
{
    switch (reduction) {
    case WEFT_REDUCE_SUM:
    case WEFT_REDUCE_PRODUCT:
        calculate(type, value, operand, reduction == WEFT_REDUCE_SUM);
        break;
    case WEFT_REDUCE_LOGICAL_OR:
        set_truth(type, value, is_true(type, value) || is_true(type, operand));
        break;
    case WEFT_REDUCE_LOGICAL_AND:
        set_truth(type, value, is_true(type, value) && is_true(type, operand));
        break;
    case WEFT_REDUCE_LOGICAL_XOR:
        set_truth(type, value, is_true(type, value) != is_true(type, operand));
        break;
    case WEFT_REDUCE_OR:
        value->integer |= operand->integer;
        break;
    case WEFT_REDUCE_AND:
        value->integer &= operand->integer;
        break;
    case WEFT_REDUCE_XOR:
        value->integer ^= operand->integer;
        break;
    case WEFT_REDUCE_SWAP_MASKED:
        value->integer ^= (value->integer ^ operand->integer) & compare->integer;
        break;
    default:
        if (takes_operand(type, reduction, value, operand, compare))
            *value = *operand;
    }
}

/* The x87's long double fills 10 of its 16 bytes, and the rest is whatever was on some stack. */
static void clear_padding(weft_type type, union element *element)
{
    if (LDBL_MANT_DIG == 64 &&
        (type == WEFT_TYPE_LONG_DOUBLE || type == WEFT_TYPE_LONG_DOUBLE_COMPLEX)) {
        memset(element->bytes + 10, 0, 6);
        memset(element->bytes + 26, 0, 6);
    }
}

/* ---- Memory ---- */

/* libatomic's calls for any size and alignment. It takes a lock of its own where the CPU has no
 * instruction. They are named here because the builtins take 16 bytes to be aligned to 16. */
void any_load(size_t width, const void *place, void *value, int order) __asm__("__atomic_load");
bool any_exchange(size_t width, void *place, void *expected, const void *desired, int success,
                  int failure) __asm__("__atomic_compare_exchange");

/* libatomic may load from within an aligned 16 bytes by a compare-exchange, which writes. A vector
 * load is atomic from AVX and Armv8.4 on; older CPUs may split it, hence the second look. */
__attribute__((no_sanitize("address", "thread"))) static block load_block(uintptr_t address)
{
    const volatile block *place = (const volatile block *)address;
    for (;;) {
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        block first = *place, second = *place;
        if (first[0] == second[0] && first[1] == second[1])
            return first;
    }
}

static void load(const void *place, size_t width, union element *value)
{
    size_t skipped = (uintptr_t)place % sizeof(block);
    bool is_word = width <= 8 && (skipped & (width - 1)) == 0;
    if (is_word || skipped + width > sizeof(block)) {
        any_load(width, place, value, __ATOMIC_SEQ_CST);
        return;
    }
    block around = load_block((uintptr_t)place - skipped);
    memcpy(value, (const uint8_t *)&around + skipped, width);
}

static void take(union element *element, const void *array, size_t at, size_t width)
{
    if (array)
        memcpy(element, (const uint8_t *)array + at, width);
}

void reduce_apply(void *target, const void *operands, const void *compares, void *old, size_t count,
                  weft_type type, weft_reduction reduction)
{
    size_t width = types[type].width;
    for (size_t at = 0; at < count * width; at += width) {
        uint8_t *place = (uint8_t *)target + at;
        union element seen = {0}, operand = {0}, compare = {0}, next;
        load(place, width, &seen);
        if (reduction != WEFT_REDUCE_READ) {
            take(&operand, operands, at, width);
            take(&compare, reduction >= WEFT_REDUCE_SWAP_EQ ? compares : NULL, at, width);
            do { /* the exchange compares bytes, so a NaN or padding cannot keep it failing */
                memcpy(&next, &seen, sizeof next);
                combine(type, reduction, &next, &operand, &compare);
                clear_padding(type, &next);
            } while (!any_exchange(width, place, &seen, &next, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
        }
        clear_padding(type, &seen);
        if (old)
            memcpy((uint8_t *)old + at, &seen, width);
    }
}
