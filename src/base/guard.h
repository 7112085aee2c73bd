/* Lets any thread withdraw memory that another thread touches now and then.
 *
 * The toucher holds the guard for one copy or system call, and never across a callback. So a
 * withdrawal waits for no longer than that, whatever else the toucher does. */
#ifndef WEFT_BASE_GUARD_H
#define WEFT_BASE_GUARD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct guard {
    bool locks; /* false where touches and the withdrawal exclude each other anyway */
    atomic_bool withdrawn;
    pthread_mutex_t mutex;
};

static inline struct guard guard_of(bool locks)
{
    return (struct guard){.locks = locks, .mutex = PTHREAD_MUTEX_INITIALIZER};
}

static inline bool guard_is_withdrawn(const struct guard *guard)
{
    return atomic_load_explicit(&guard->withdrawn, memory_order_relaxed);
}

static inline void guard_leave(struct guard *guard)
{
    if (guard->locks)
        pthread_mutex_unlock(&guard->mutex);
}

/* Returns true if the memory may be touched until guard_leave(). */
static inline bool guard_enter(struct guard *guard)
{
    if (guard->locks)
        pthread_mutex_lock(&guard->mutex);
    if (!guard_is_withdrawn(guard))
        return true;
    guard_leave(guard);
    return false;
}

/* On return the last touch is over. The flag comes first, so a busy toucher cannot keep us out. */
static inline void guard_withdraw(struct guard *guard)
{
    atomic_store(&guard->withdrawn, true);
    if (guard->locks)
        pthread_mutex_lock(&guard->mutex);
    guard_leave(guard);
}

#endif
