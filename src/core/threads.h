/* The thread-safe worker: one lock, and an optional thread that makes progress.
 *
 * Of the threads that block on a worker, one leads: it runs the rounds and sleeps on the
 * descriptor. The others follow, and look again whenever someone leaves the lock. */
#ifndef WEFT_CORE_THREADS_H
#define WEFT_CORE_THREADS_H

#include "core/worker.h"

#include <pthread.h>
#include <stdatomic.h>

struct threads {
    weft_worker *worker;
    pthread_mutex_t lock; /* recursive, since callbacks call back in */
    pthread_cond_t changed;
    unsigned depth;
    atomic_uint contenders;
    unsigned followers;
    bool led;
    bool armed; /* someone sleeps on the descriptor, and must be woken by any change */
    bool has_thread;
    pthread_t thread;
    uint64_t seen_rounds; /* busy rounds that weft_worker_wait() has reported */
};

weft_status threads_start(weft_worker *worker, bool progress_thread, struct cause *cause);

/* Both are called with the lock held once, if there is one. */
void threads_stop(weft_worker *worker);
void threads_free(weft_worker *worker);

/* Leaves the lock of a worker that was just armed, without undoing that. */
void threads_leave_armed(struct threads *threads);

/* The leader lets others have the lock between two rounds. */
void threads_give_way(struct threads *threads, bool changed);

/* Waits, without the lock, until something may have changed. */
void threads_follow(struct threads *threads, uint64_t deadline);

#endif
