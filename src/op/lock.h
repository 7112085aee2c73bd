/* The lock of a thread-safe worker. It is recursive, since callbacks call back in. */
#ifndef WEFT_OP_LOCK_H
#define WEFT_OP_LOCK_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct lock {
    unsigned depth;
    unsigned blocked; /* threads that wait on the worker */
    bool watched;     /* someone has armed its descriptor, and has not been notified */
    /* While there are any of those, the outermost lock_leave() calls this before it lets go. */
    void (*tell_others)(struct lock *lock);
    atomic_uint contenders;
    pthread_mutex_t mutex;
};

void lock_enter(struct lock *lock);
void lock_leave(struct lock *lock);

/* As lock_leave(), and tells nobody. */
void lock_release(struct lock *lock);

#endif
