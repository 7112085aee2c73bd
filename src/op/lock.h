/* The lock of a thread-safe worker. It is recursive, since callbacks call back in.
 *
 * A locked instruction waits until the last frame's line has been won from its reader, which costs
 * a third of the message rate. So the lock is biased: a thread that has long been its only user
 * takes it with plain stores. Any other ends that with membarrier(), which stands in for the fence.
 */
#ifndef WEFT_OP_LOCK_H
#define WEFT_OP_LOCK_H

#include "base/bytes.h"

#include <pthread.h>
#include <stdatomic.h>

struct lock {
    _Atomic(void *) favourite; /* the one thread that may ever have the bias, or NULL */
    atomic_bool biased;
    atomic_bool inside; /* the favourite has it by the bias, or is trying to */
    atomic_uint contenders;

    /* Its holder's. */
    bool by_bias;     /* rather than by the mutex */
    bool watched;     /* someone has armed the worker's descriptor, and has not been notified */
    unsigned blocked; /* threads that wait on the worker */
    unsigned depth;
    /* While there are any of those two, the outermost lock_leave() calls this before it lets go. */
    void (*tell_others)(struct lock *lock);
    pthread_mutex_t mutex;
    void *last_user;
    uint64_t streak, streak_needed; /* of that user, to get the bias; 0 if nobody may */
};

/* For a lock that is otherwise zeroed. */
void lock_init(struct lock *lock, bool may_be_biased);

void lock_enter(struct lock *lock);
void lock_leave(struct lock *lock);

/* As lock_leave(), and tells nobody. */
void lock_release(struct lock *lock);

#endif
