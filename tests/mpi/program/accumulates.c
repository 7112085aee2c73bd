/* Accumulates of every predefined operation on every type that has it, against MPI_Reduce_local. */
#include "program.h"

#include <complex.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 8, WIDTH_MAX = 32, SLOT = COUNT * WIDTH_MAX };
enum family { INTEGER = 1, REAL = 2, COMPLEX = 4, BOOLEAN = 8, ANY = 15 };

struct type {
    MPI_Datatype handle;
    enum family family;
    const char *name;
    void (*store)(void *array, int index, int number);
    bool (*equal)(const void *a, const void *b, int index);
};

struct operation {
    MPI_Op handle;
    unsigned families;
    const char *name;
};

#define TYPES(X)                                                                                   \
    X(INT8_T, int8_t, INTEGER)                                                                     \
    X(UINT8_T, uint8_t, INTEGER)                                                                   \
    X(SHORT, short, INTEGER)                                                                       \
    X(UNSIGNED_SHORT, unsigned short, INTEGER)                                                     \
    X(INT, int, INTEGER)                                                                           \
    X(UNSIGNED, unsigned, INTEGER)                                                                 \
    X(LONG, long, INTEGER)                                                                         \
    X(UINT64_T, uint64_t, INTEGER)                                                                 \
    X(FLOAT, float, REAL)                                                                          \
    X(DOUBLE, double, REAL)                                                                        \
    X(LONG_DOUBLE, long double, REAL)                                                              \
    X(C_FLOAT_COMPLEX, float complex, COMPLEX)                                                     \
    X(C_DOUBLE_COMPLEX, double complex, COMPLEX)                                                   \
    X(C_LONG_DOUBLE_COMPLEX, long double complex, COMPLEX)                                         \
    X(C_BOOL, bool, BOOLEAN)

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define DEFINE(name, T, family)                                                                    \
    static void store_##name(void *array, int index, int number)                                   \
    {                                                                                              \
        ((T *)array)[index] = (T)number;                                                           \
    }                                                                                              \
    static bool equal_##name(const void *a, const void *b, int index)                              \
    {                                                                                              \
        return ((const T *)a)[index] == ((const T *)b)[index];                                     \
    }
TYPES(DEFINE)
/* NOLINTEND(bugprone-macro-parentheses) */
#define DESCRIBE(name, T, family) {MPI_##name, family, #name, store_##name, equal_##name},

/* The first elements have opposite signs, which shows a comparison that is taken as unsigned. */
static void fill_numbers(const struct type *type, void *array, int seed)
{
    for (int i = 0; i < COUNT; i++)
        type->store(array, i, (seed * (i + 1)) % 11);
}

static void try_one(MPI_Win window, char *memory, const struct type *type,
                    const struct operation *operation, int count, bool fetches)
{
    _Alignas(16) char operands[SLOT], old[SLOT], before[SLOT], expected[SLOT];
    fill_numbers(type, operands, -5);
    fill_numbers(type, old, 0);
    fill_numbers(type, before, 6);
    fill_numbers(type, expected, operation->handle == MPI_REPLACE ? -5 : 6);
    if (operation->handle != MPI_REPLACE && operation->handle != MPI_NO_OP)
        MPI_Reduce_local(operands, expected, count, type->handle, operation->handle);

    fill_numbers(type, memory, 6);
    MPI_Win_sync(window);
    MPI_Barrier(WORLD);
    if (!fetches)
        MPI_Accumulate(operands, count, type->handle, partner, 0, count, type->handle,
                       operation->handle, window);
    else if (count == 1)
        MPI_Fetch_and_op(operands, old, type->handle, partner, 0, operation->handle, window);
    else
        MPI_Get_accumulate(operands, count, type->handle, old, count, type->handle, partner, 0,
                           count, type->handle, operation->handle, window);
    MPI_Win_flush(partner, window);
    MPI_Barrier(WORLD);
    MPI_Win_sync(window);

    bool right = true;
    for (int i = 0; i < COUNT; i++)
        right &= type->equal(memory, i < count ? expected : before, i) &&
                 (!fetches || i >= count || type->equal(old, before, i));
    if (!right)
        fprintf(stderr, "%s of %d %s\n", operation->name, count, type->name);
    CHECK(right);
}

static void try_all(int count)
{
    const struct type types[] = {TYPES(DESCRIBE)};
#define OPERATION(name, families)                                                                  \
    {                                                                                              \
        MPI_##name, families, #name                                                                \
    }
    const struct operation operations[] = {OPERATION(MAX, INTEGER | REAL),
                                           OPERATION(MIN, INTEGER | REAL),
                                           OPERATION(SUM, INTEGER | REAL | COMPLEX),
                                           OPERATION(PROD, INTEGER | REAL | COMPLEX),
                                           OPERATION(LAND, INTEGER | BOOLEAN),
                                           OPERATION(LOR, INTEGER | BOOLEAN),
                                           OPERATION(LXOR, INTEGER | BOOLEAN),
                                           OPERATION(BAND, INTEGER),
                                           OPERATION(BOR, INTEGER),
                                           OPERATION(BXOR, INTEGER),
                                           OPERATION(REPLACE, ANY),
                                           OPERATION(NO_OP, ANY)};
    char *memory = allocate(SLOT);
    MPI_Win window;
    MPI_Win_create(memory, SLOT, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(0, window);
    for (size_t t = 0; t < sizeof types / sizeof *types; t++) {
        for (size_t o = 0; o < sizeof operations / sizeof *operations; o++) {
            if (!(operations[o].families & types[t].family))
                continue;
            try_one(window, memory, &types[t], &operations[o], count, true);
            if (operations[o].handle != MPI_NO_OP)
                try_one(window, memory, &types[t], &operations[o], count, false);
        }
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    free(memory);
}

static void every_operation_on_one_element(void)
{
    try_all(1);
}

static void every_operation_on_an_array(void)
{
    try_all(7);
}

const struct step accumulate_steps[] = {
    STEP(every_operation_on_one_element),
    STEP(every_operation_on_an_array),
    {NULL, NULL},
};
