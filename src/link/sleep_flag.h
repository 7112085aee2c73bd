/* Sleeping on a shared ring without losing a wake-up.
 *
 * Each side has a sleep flag. The sleeper sets what it waits for, fences, and looks at the rings
 * again. The other side publishes, fences, and looks at the word. So one of them sees the other.
 *
 * That second fence halves the message rate, so it is paid only while the word is not 0, that is,
 * toward a side that has lately slept. When a word first leaves 0, a frame published without a
 * fence may still be in the other CPU's store buffer, unseen by either. The sleeper covers that by
 * looking once more after SLEEP_RECHECK, which is thousands of times longer than a store can stay
 * there. */
#ifndef WEFT_LINK_SLEEP_FLAG_H
#define WEFT_LINK_SLEEP_FLAG_H

#include "base/bytes.h"
#include "base/timer.h"

#include <stdatomic.h>

enum {
    SLEEP_LATELY = 1,
    SLEEP_FOR_DATA = 2,
    SLEEP_FOR_ROOM = 4,
    SLEEP_UNWATCHED = 8, /* even awake, it looks at this ring only when told; see shm/bell.h */
};
#define SLEEP_RECHECK MILLISECOND

/* The sleeper; sleep_flag_fence() and the look at the rings follow. Returns true if it must
 * recheck. */
static inline bool sleep_flag_set(atomic_uint *word, unsigned reasons)
{
    unsigned before = atomic_load_explicit(word, memory_order_relaxed);
    if (before != (SLEEP_LATELY | reasons))
        atomic_store_explicit(word, SLEEP_LATELY | reasons, memory_order_relaxed);
    return before == 0;
}

/* Pairs with the fence in sleep_flag_must_wake(). */
static inline void sleep_flag_fence(void)
{
    atomic_thread_fence(memory_order_seq_cst);
}

/* The other side, having published data or room, asks these two whether it must send a wake-up. */
static inline bool sleep_flag_is_set(atomic_uint *word)
{
    atomic_signal_fence(memory_order_seq_cst);
    return unlikely(atomic_load_explicit(word, memory_order_relaxed));
}

static inline bool sleep_flag_must_wake(atomic_uint *word, unsigned reason)
{
    /* Pairs with sleep_flag_fence(): either the sleeper sees what we published, or we see its flag.
     */
    atomic_thread_fence(memory_order_seq_cst);
    return atomic_load_explicit(word, memory_order_relaxed) & reason &&
           atomic_fetch_and(word, SLEEP_LATELY | SLEEP_UNWATCHED) &
               (SLEEP_FOR_DATA | SLEEP_FOR_ROOM);
}

#endif
