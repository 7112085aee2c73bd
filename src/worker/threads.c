#include "worker/threads.h"

#include "base/thread.h"
#include "worker/round.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* For how long a notice stays readable for a thread that has armed and not come back. */
#define NOTICE_HOLD (10 * MILLISECOND)

/* ---- The descriptor ---- */

static void notify(struct threads *threads)
{
    if (!threads->notified_at)
        eventfd_write(threads->notice_fd, 1);
    threads->notified_at = clock_now();
    threads->lock.watched = false;
}

/* A thread that is overdue may have gone for good, or be about to sleep. So it is notified again,
 * ever less often. */
static void remind(struct timer *timer)
{
    struct threads *threads = container_of(timer, struct threads, reminder);
    threads->reminder_delay *= 2;
    loop_start_timer(&threads->worker->loop, timer, threads->reminder_delay);
    threads->reminding = true;
    notify(threads);
}

bool threads_disarm(struct threads *threads, struct viewer *viewer)
{
    struct loop *loop = &threads->worker->loop;
    if (viewer->armed_in)
        --*(viewer->armed_in == threads->era ? &threads->armed : &threads->overdue);
    viewer->armed_in = 0;
    if (!threads->overdue) {
        loop_stop_timer(loop, &threads->reminder);
        threads->reminding = false;
    }
    threads->lock.watched &= threads->armed || threads->overdue;
    if (!threads->notified_at)
        return true;
    if ((threads->armed || threads->reminding) && clock_now() < threads->notified_at + NOTICE_HOLD)
        return false;
    if (threads->armed) {
        threads->overdue += threads->armed;
        threads->armed = 0;
        threads->era++;
        threads->reminder_delay = NOTICE_HOLD;
        loop_start_timer(loop, &threads->reminder, NOTICE_HOLD);
    }
    eventfd_t count;
    eventfd_read(threads->notice_fd, &count);
    threads->notified_at = 0;
    threads->reminding = false;
    return true;
}

void threads_arm(struct threads *threads, struct viewer *viewer)
{
    viewer->armed_in = threads->era;
    threads->armed++;
    if (!threads->lock.watched)
        threads->watched_news = threads->worker->news;
    threads->lock.watched = true;
    /* The progress thread may have to set its alarm for a reminder. */
    if (threads->reminder.deadline)
        lock_leave(&threads->lock);
    else
        lock_release(&threads->lock);
}

/* ---- The lock ---- */

static void rouse(struct waiter *follower)
{
    list_remove(&follower->node);
    sem_post(&follower->roused);
}

/* Returns true if it roused a follower. */
static bool tell_others(struct threads *threads)
{
    weft_worker *worker = threads->worker;
    bool any = false;
    for (struct list *at = threads->followers.next; at != &threads->followers;) {
        struct waiter *follower = container_of(at, struct waiter, node);
        at = at->next;
        if (worker->closing || follower->done(follower->context)) {
            rouse(follower);
            any = true;
        }
    }
    if (threads->lock.watched && worker->news != threads->watched_news)
        notify(threads);
    return any;
}

/* Before the lock is let go by any thread but the leader. */
static void publish(struct lock *lock)
{
    struct threads *threads = container_of(lock, struct threads, lock);
    weft_worker *worker = threads->worker;
    if (threads->leader_sleeps)
        eventfd_write(threads->leader_fd, 1);
    threads->leader_sleeps = false;
    tell_others(threads);
    if (!threads->led && !list_empty(&threads->followers))
        rouse(container_of(threads->followers.next, struct waiter, node));
    /* This call has undone the arming, which a leader will make good by itself. */
    if (threads->lock.watched && (worker->closing || (!threads->led && !worker_arm(worker))))
        notify(threads);
}

void threads_give_way(struct threads *threads, bool changed)
{
    bool roused = changed && tell_others(threads);
    if (!roused && !atomic_load(&threads->lock.contenders))
        return;
    /* The mutex is not fair: without a pause we would have it back before anyone woke. */
    lock_release(&threads->lock);
    spinner_give_way(&threads->worker->waits->spinner, true);
    lock_enter(&threads->lock);
}

void threads_before_sleep(struct threads *threads)
{
    threads->leader_sleeps = true;
    lock_release(&threads->lock);
}

void threads_after_sleep(struct threads *threads)
{
    lock_enter(&threads->lock);
    eventfd_t count;
    if (!threads->leader_sleeps)
        eventfd_read(threads->leader_fd, &count);
    threads->leader_sleeps = false;
}

void threads_follow(struct threads *threads, struct waiter *waiter)
{
    publish(&threads->lock);
    sem_init(&waiter->roused, 0, 0);
    list_append(&threads->followers, &waiter->node);
    lock_release(&threads->lock);
    /* With a time limit, a signal ends this wait even if its handler asks for restarts. */
    struct timespec until = timespec_of(min_size(waiter->deadline, clock_now() + 3600 * SECOND));
    if (sem_clockwait(&waiter->roused, CLOCK_MONOTONIC, &until) != 0 && errno == EINTR)
        waiter->interrupted = waiter->interruptible;
    lock_enter(&threads->lock);
    list_remove(&waiter->node);
    sem_destroy(&waiter->roused);
}

struct viewer *threads_viewer(struct threads *threads, struct viewer *blank)
{
    uint64_t self = (uint64_t)pthread_self();
    struct viewer *viewer = map_find(&threads->viewers, self);
    if (viewer)
        return viewer;
    viewer = calloc(1, sizeof *viewer);
    if (viewer && map_put(&threads->viewers, self, viewer))
        return viewer;
    free(viewer);
    *blank = (struct viewer){0};
    return blank;
}

/* ---- Start and end ---- */

static int start_progress_thread(struct threads *threads, void *(*progress)(void *))
{
    lock_enter(&threads->lock);
    int error = thread_start(&threads->thread, progress, threads->worker);
    threads->has_thread = !error;
    if (!error)
        lock_leave(&threads->lock);
    return error;
}

static bool watch_for_program(struct threads *threads, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};
    return fd >= 0 && epoll_ctl(threads->program_fd, EPOLL_CTL_ADD, fd, &event) == 0;
}

/* A progress thread deals with the loop's events, so they need not wake the program. */
static int open_descriptors(struct threads *threads, bool progress_thread)
{
    bool opened =
        (threads->leader_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) >= 0 &&
        (threads->program_fd = epoll_create1(EPOLL_CLOEXEC)) >= 0 &&
        watch_for_program(threads, threads->notice_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) &&
        (progress_thread || watch_for_program(threads, threads->worker->loop.epoll_fd));
    return opened ? 0 : errno;
}

weft_status threads_start(weft_worker *worker, void *(*progress)(void *worker), struct cause *cause)
{
    struct threads *threads = malloc(sizeof *threads);
    if (!threads)
        return cause_no_memory(cause);
    *threads = (struct threads){.worker = worker,
                                .lock.tell_others = publish,
                                .leader_fd = -1,
                                .program_fd = -1,
                                .notice_fd = -1,
                                .era = 1,
                                .reminder.fire = remind};
    lock_init(&threads->lock, !progress);
    list_init(&threads->followers);
    worker->lock = &threads->lock;

    int error = open_descriptors(threads, progress != NULL);
    if (error) {
        lock_enter(&threads->lock);
        return cause_errno(cause, error, "cannot make the worker's descriptors");
    }
    error = progress ? start_progress_thread(threads, progress) : 0;
    return error ? cause_errno(cause, error, "cannot start the progress thread") : WEFT_OK;
}

void threads_stop(weft_worker *worker)
{
    struct threads *threads = threads_of(worker);
    if (!threads)
        return;
    if (threads->has_thread) {
        threads->has_thread = false;
        if (pthread_equal(threads->thread, pthread_self())) {
            pthread_detach(threads->thread);
        } else {
            lock_leave(&threads->lock);
            pthread_join(threads->thread, NULL);
            lock_enter(&threads->lock);
        }
    }
    /* They see that the worker is closing, and go. */
    while (threads->lock.blocked || threads->lock.watched ||
           atomic_load(&threads->lock.contenders)) {
        lock_leave(&threads->lock);
        sched_yield();
        lock_enter(&threads->lock);
    }
}

void threads_free(weft_worker *worker)
{
    struct threads *threads = threads_of(worker);
    if (!threads)
        return;
    lock_release(&threads->lock);
    pthread_mutex_destroy(&threads->lock.mutex);
    const int fds[] = {threads->leader_fd, threads->program_fd, threads->notice_fd};
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    size_t position = 0;
    for (struct viewer *viewer; (viewer = map_next(&threads->viewers, &position));)
        free(viewer);
    map_free(&threads->viewers);
    free(threads);
}
