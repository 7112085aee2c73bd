#include "core/threads.h"

#include "base/thread.h"
#include "core/wait.h"

#include <sched.h>
#include <stdlib.h>

void threads_enter(struct threads *threads)
{
    if (pthread_mutex_trylock(&threads->lock) != 0) {
        atomic_fetch_add(&threads->contenders, 1);
        pthread_mutex_lock(&threads->lock);
        atomic_fetch_sub(&threads->contenders, 1);
    }
    threads->depth++;
}

void threads_leave(struct threads *threads)
{
    if (--threads->depth == 0) {
        if (threads->armed)
            loop_wake(&threads->worker->loop);
        threads->armed = false;
        if (threads->followers)
            pthread_cond_broadcast(&threads->changed);
    }
    pthread_mutex_unlock(&threads->lock);
}

void threads_leave_armed(struct threads *threads)
{
    threads->armed = true;
    threads->depth--;
    pthread_mutex_unlock(&threads->lock);
}

void threads_give_way(struct threads *threads, bool changed)
{
    bool roused = changed && threads->followers, contended = atomic_load(&threads->contenders);
    if (roused)
        pthread_cond_broadcast(&threads->changed);
    if (!threads->followers && !contended)
        return;
    /* The mutex is not fair: without a pause we would have it back before anyone woke. */
    threads->depth--;
    pthread_mutex_unlock(&threads->lock);
    spinner_give_way(&threads->worker->spinner, roused || contended);
    threads_enter(threads);
}

void threads_follow(struct threads *threads, uint64_t deadline)
{
    struct timespec until = timespec_of(deadline);
    threads->followers++;
    threads->depth--;
    pthread_cond_timedwait(&threads->changed, &threads->lock, &until);
    threads->depth++;
    threads->followers--;
}

static bool told_to_stop(void *context)
{
    const weft_worker *worker = context;
    return !worker->threads->has_thread;
}

static void *progress_thread_main(void *context)
{
    weft_worker *worker = context;
    worker_enter(worker);
    worker_block(worker, told_to_stop, worker, WEFT_FOREVER);
    if (worker->threads->has_thread)
        worker_destroy(worker); /* one of our callbacks closed it */
    else
        worker_leave(worker);
    return NULL;
}

static int start_progress_thread(struct threads *threads)
{
    threads_enter(threads);
    int error = thread_start(&threads->thread, progress_thread_main, threads->worker);
    threads->has_thread = !error;
    if (!error)
        threads_leave(threads);
    return error;
}

weft_status threads_start(weft_worker *worker, bool progress_thread, struct cause *cause)
{
    struct threads *threads = malloc(sizeof *threads);
    if (!threads)
        return cause_no_memory(cause);
    *threads = (struct threads){.worker = worker, .lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&threads->changed, &attributes);
    pthread_condattr_destroy(&attributes);
    worker->threads = threads;

    int error = progress_thread ? start_progress_thread(threads) : 0;
    return error ? cause_errno(cause, error, "cannot start the progress thread") : WEFT_OK;
}

void threads_stop(weft_worker *worker)
{
    struct threads *threads = worker->threads;
    if (!threads)
        return;
    if (threads->has_thread) {
        threads->has_thread = false;
        if (pthread_equal(threads->thread, pthread_self())) {
            pthread_detach(threads->thread);
        } else {
            threads_leave(threads);
            pthread_join(threads->thread, NULL);
            threads_enter(threads);
        }
    }
    /* Threads that were blocked on the worker see that it is closing, and go. */
    while (threads->followers || threads->led) {
        threads_leave(threads);
        sched_yield();
        threads_enter(threads);
    }
}

void threads_free(weft_worker *worker)
{
    struct threads *threads = worker->threads;
    if (!threads)
        return;
    pthread_mutex_unlock(&threads->lock);
    pthread_mutex_destroy(&threads->lock);
    pthread_cond_destroy(&threads->changed);
    free(threads);
}
