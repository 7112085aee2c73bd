/* Atomics done by the CPU. */
#ifndef WEFT_MEMORY_ATOMIC_H
#define WEFT_MEMORY_ATOMIC_H

#include <weft.h>

static inline uint64_t atomic_result(weft_atomic kind, uint64_t old, uint64_t operand,
                                     uint64_t compare)
{
    switch (kind) {
    case WEFT_ATOMIC_ADD:
        return old + operand;
    case WEFT_ATOMIC_AND:
        return old & operand;
    case WEFT_ATOMIC_OR:
        return old | operand;
    case WEFT_ATOMIC_XOR:
        return old ^ operand;
    case WEFT_ATOMIC_SWAP:
        return operand;
    default:
        return old == compare ? operand : old;
    }
}

/* Applies an atomic to an aligned word of 4 or 8 bytes, and returns the old value. */
static inline uint64_t atomic_apply(void *word, unsigned width, weft_atomic kind, uint64_t operand,
                                    uint64_t compare)
{
    if (width == 4) {
        uint32_t *narrow = word;
        if (kind == WEFT_ATOMIC_ADD)
            return __atomic_fetch_add(narrow, (uint32_t)operand, __ATOMIC_SEQ_CST);
        uint32_t old = __atomic_load_n(narrow, __ATOMIC_RELAXED);
        while (!__atomic_compare_exchange_n(narrow, &old,
                                            (uint32_t)atomic_result(kind, old, operand, compare),
                                            true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
            continue;
        return old;
    }
    uint64_t *wide = word;
    if (kind == WEFT_ATOMIC_ADD)
        return __atomic_fetch_add(wide, operand, __ATOMIC_SEQ_CST);
    uint64_t old = __atomic_load_n(wide, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(wide, &old, atomic_result(kind, old, operand, compare),
                                        true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED))
        continue;
    return old;
}

static inline void atomic_store_old(void *place, unsigned width, uint64_t old)
{
    if (place && width == 4)
        *(uint32_t *)place = (uint32_t)old;
    else if (place)
        *(uint64_t *)place = old;
}

#endif
