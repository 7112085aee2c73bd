#include "op/lock.h"

void lock_enter(struct lock *lock)
{
    if (pthread_mutex_trylock(&lock->mutex) != 0) {
        atomic_fetch_add(&lock->contenders, 1);
        pthread_mutex_lock(&lock->mutex);
        atomic_fetch_sub(&lock->contenders, 1);
    }
    lock->depth++;
}

void lock_release(struct lock *lock)
{
    lock->depth--;
    pthread_mutex_unlock(&lock->mutex);
}

void lock_leave(struct lock *lock)
{
    if (lock->depth == 1 && (lock->blocked || lock->watched))
        lock->tell_others(lock);
    lock_release(lock);
}
