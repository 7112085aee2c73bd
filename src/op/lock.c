#include "op/lock.h"

#include "base/timer.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FIRST_STREAK = 256 };

void lock_init(struct lock *lock, bool may_be_biased)
{
    lock->mutex = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    if (may_be_biased &&
        syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0)
        lock->streak_needed = FIRST_STREAK;
}

/* Each time, the bias takes twice as long to earn again. */
static void end_bias(struct lock *lock)
{
    atomic_store(&lock->biased, false);
    /* If a filter has forbidden that since, no store stays in a CPU's buffer for a millisecond. */
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0)
        for (uint64_t end = clock_now() + MILLISECOND; clock_now() < end;)
            continue;
    while (atomic_load_explicit(&lock->inside, memory_order_acquire))
        nanosleep(&(struct timespec){.tv_nsec = 1000}, NULL);
    lock->streak_needed = min_size(2 * lock->streak_needed, 1 << 20);
}

static __attribute__((noinline)) void lock_enter_mutex(struct lock *lock)
{
    bool contends = pthread_mutex_trylock(&lock->mutex) != 0;
    if (contends || atomic_load_explicit(&lock->biased, memory_order_relaxed)) {
        atomic_fetch_add(&lock->contenders, 1);
        if (contends)
            pthread_mutex_lock(&lock->mutex);
        if (atomic_load_explicit(&lock->biased, memory_order_relaxed))
            end_bias(lock);
        atomic_fetch_sub(&lock->contenders, 1);
    }
    lock->by_bias = false;
    lock->depth++;
}

static __attribute__((noinline)) void lock_release_mutex(struct lock *lock)
{
    void *self = __builtin_thread_pointer(), *favourite = lock->favourite;
    lock->streak = lock->last_user == self ? lock->streak + 1 : 0;
    lock->last_user = self;
    if (--lock->depth == 0 && lock->streak_needed && lock->streak >= lock->streak_needed &&
        (!favourite || favourite == self)) {
        atomic_store_explicit(&lock->favourite, self, memory_order_relaxed);
        atomic_store_explicit(&lock->biased, true, memory_order_release);
    }
    pthread_mutex_unlock(&lock->mutex);
}

void lock_enter(struct lock *lock)
{
    if (atomic_load_explicit(&lock->favourite, memory_order_relaxed) ==
        __builtin_thread_pointer()) {
        if (atomic_load_explicit(&lock->inside, memory_order_relaxed)) {
            lock->depth++;
            return;
        }
        /* Pairs with the membarrier in end_bias(): it sees us inside, or we see the bias gone. */
        atomic_store_explicit(&lock->inside, true, memory_order_relaxed);
        atomic_signal_fence(memory_order_seq_cst);
        if (likely(atomic_load_explicit(&lock->biased, memory_order_acquire))) {
            lock->by_bias = true;
            lock->depth = 1;
            return;
        }
        atomic_store_explicit(&lock->inside, false, memory_order_release);
    }
    lock_enter_mutex(lock);
}

void lock_release(struct lock *lock)
{
    if (!lock->by_bias)
        lock_release_mutex(lock);
    else if (--lock->depth == 0)
        atomic_store_explicit(&lock->inside, false, memory_order_release);
}

void lock_leave(struct lock *lock)
{
    if (unlikely(lock->blocked || lock->watched) && lock->depth == 1)
        lock->tell_others(lock);
    lock_release(lock);
}
