/* Sleeping on a shared ring without losing a wake-up.
 *
 * Each side has a doze word. The sleeper sets what it waits for, fences, and looks at the rings
 * again. The other side publishes, fences, and looks at the word. So one of them sees the other.
 *
 * That second fence halves the message rate, so it is paid only while the word is not 0, that is,
 * toward a side that has lately slept. When a word first leaves 0, a frame published without a
 * fence may still be in the other CPU's store buffer, unseen by either. The sleeper covers that by
 * looking once more after DOZE_RECHECK, which is thousands of times longer than a store can stay
 * there. */
#ifndef WEFT_LINK_SHM_DOZE_H
#define WEFT_LINK_SHM_DOZE_H

#include "base/bytes.h"
#include "base/timer.h"

#include <stdatomic.h>

enum { DOZE_SLEEPS = 1, DOZE_FOR_DATA = 2, DOZE_FOR_ROOM = 4 };
#define DOZE_RECHECK MILLISECOND

/* The sleeper; doze_fence() and the look at the rings follow. Returns true if it must recheck. */
static inline bool doze_set(atomic_uint *word, unsigned reasons)
{
    unsigned before = atomic_load_explicit(word, memory_order_relaxed);
    if (before != (DOZE_SLEEPS | reasons))
        atomic_store_explicit(word, DOZE_SLEEPS | reasons, memory_order_relaxed);
    return before == 0;
}

/* Pairs with the fence in doze_must_wake(). */
static inline void doze_fence(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

/* The other side, having published data or room. Returns true if it must send a wake-up. */
static inline bool doze_must_wake(atomic_uint *word, unsigned reason)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (likely(!atomic_load_explicit(word, memory_order_relaxed)))
        return false;
    /* Pairs with doze_fence(): either the sleeper sees what we published, or we see its word. */
    atomic_thread_fence(memory_order_seq_cst);
    return atomic_load_explicit(word, memory_order_relaxed) & reason &&
           atomic_fetch_and(word, DOZE_SLEEPS) & (DOZE_FOR_DATA | DOZE_FOR_ROOM);
}

#endif
