/* The thread-safe worker: one lock, who sleeps where, and an optional thread that makes progress.
 *
 * Of the threads that block on a worker, one leads: it runs the rounds, and sleeps on the loop's
 * descriptor. The others follow, each on its own semaphore. Threads of the program may also sleep
 * on weft_worker_fd(). Any thread can take the event that was to wake a sleeper. So whoever lets go
 * of the lock wakes those for whom something has changed, through something that only they read.
 *
 * A program looks at its own state without the lock, and then calls to sleep. To cover that gap,
 * each thread has a viewer that says how much news it has been told of.
 *
 * tests/model/threads.pml is a model of this file and block.c. */
#ifndef WEFT_WORKER_THREADS_H
#define WEFT_WORKER_THREADS_H

#include "base/map.h"
#include "base/spinner.h"
#include "op/runtime.h"
#include <semaphore.h>
#include <signal.h>

/* What a thread has been told. */
struct viewer {
    uint64_t news, wakes;
    uint64_t armed_in; /* the era in which it armed the descriptor, or 0 */
};

/* This room's part of a worker, thread-safe or not. */
struct waits {
    uint64_t wakes;         /* counts weft_worker_wake(), as far as rounds have noticed it */
    struct viewer viewer;   /* of a worker that is not thread-safe */
    struct spinner spinner; /* only the thread that leads uses it, so it needs no lock */
    bool aborting;
};

/* A blocked thread. */
struct waiter {
    bool (*done)(void *context);
    void *context;
    uint64_t deadline;
    bool interruptible; /* a signal ends the wait */
    bool interrupted;
    struct list node; /* among the followers */
    sem_t roused;
};

struct threads {
    struct lock lock;
    weft_worker *worker;

    struct list followers; /* that have not been roused */
    bool led;
    bool leader_sleeps;
    int leader_fd;
    bool has_thread;
    pthread_t thread;
    struct map viewers;

    /* For weft_worker_fd(): an epoll set of the loop's descriptor and `notice_fd`. */
    int program_fd, notice_fd;
    uint64_t watched_news; /* as of the first arming since the last notice */
    uint64_t notified_at;  /* 0 while `notice_fd` is not readable */
    uint64_t era;
    unsigned armed, overdue; /* viewers that armed it in this era, and in earlier ones */
    bool reminding;          /* the notice is also for those */
    struct timer reminder;
    uint64_t reminder_delay;
};

/* NULL unless the worker is thread-safe. */
static inline struct threads *threads_of(const weft_worker *worker)
{
    return (struct threads *)worker->lock;
}

/* `progress` is the main function of a progress thread, or NULL for none. */
weft_status threads_start(weft_worker *worker, void *(*progress)(void *worker),
                          struct cause *cause);

/* Both are called with the lock held once, if there is one. The first lets all other threads go. */
void threads_stop(weft_worker *worker);
void threads_free(weft_worker *worker);

/* Returns the calling thread's viewer or, without memory, a blank one that is all it will get. */
struct viewer *threads_viewer(struct threads *threads, struct viewer *blank);

/* The leader lets others have the lock between two rounds. */
void threads_give_way(struct threads *threads, bool changed);

/* The leader lets go of the lock in order to sleep, on `leader_fd` too; and takes it again. */
void threads_before_sleep(struct threads *threads);
void threads_after_sleep(struct threads *threads);

/* Waits, without the lock, until the waiter may be done or should lead. */
void threads_follow(struct threads *threads, struct waiter *waiter);

/* The two halves of weft_worker_arm(). The first takes back the last notice, or returns false if
 * another thread has yet to see that. The second also lets go of the lock. */
bool threads_disarm(struct threads *threads, struct viewer *viewer);
void threads_arm(struct threads *threads, struct viewer *viewer);

#endif
