/* Wraps MPI_Fetch_and_op. Open MPI's osc/ucx makes an integer atomic of it for types that are not
 * such, and gives wrong results without an error: in 4.1 for all real and complex types and narrow
 * integers, and in 5 for some. Its MPI_Get_accumulate is right, and takes the same lock. */
#include "guard.h"

#include <dlfcn.h>
#include <stdio.h>

typedef int fetch_and_op(const void *operand, void *result, handle type, int target, intptr_t place,
                         handle operation, handle window);
typedef int get_accumulate(const void *operand, int count, handle type, void *result,
                           int result_count, handle result_type, int target, intptr_t place,
                           int target_count, handle target_type, handle operation, handle window);

static const char *const sound_names[] = {
    "int",      "unsigned", "long",     "unsigned_long", "long_long_int", "unsigned_long_long",
    "int32_t",  "int64_t",  "uint32_t", "uint64_t",      "aint",          "integer",
    "integer4", "integer8",
};

enum { SOUND_COUNT = sizeof sound_names / sizeof *sound_names };

/* Set inside MPI_Init, before any thread may call MPI. */
static handle sound_types[SOUND_COUNT];
static get_accumulate *detour;

void fetch_distrust_open_mpi(void *library)
{
    for (size_t i = 0; i < SOUND_COUNT; i++) {
        char name[64];
        snprintf(name, sizeof name, "ompi_mpi_%s", sound_names[i]);
        sound_types[i] = open_mpi_handle(library, name);
    }
    detour = dlsym(library, "PMPI_Get_accumulate");
}

static bool needs_detour(handle type)
{
    for (size_t i = 0; detour && i < SOUND_COUNT; i++)
        if (type == sound_types[i])
            return false;
    return detour != NULL;
}

static int fetch(fetch_and_op *next, const void *operand, void *result, handle type, int target,
                 intptr_t place, handle operation, handle window)
{
    if (needs_detour(type))
        return detour(operand, 1, type, result, 1, type, target, place, 1, type, operation, window);
    return next(operand, result, type, target, place, operation, window);
}

WRAP(MPI_Fetch_and_op, fetch,
     (const void *operand, void *result, handle type, int target, intptr_t place, handle operation,
      handle window),
     operand, result, type, target, place, operation, window)
