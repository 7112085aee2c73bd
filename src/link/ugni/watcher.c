#include "link/ugni/watcher.h"

#include "base/thread.h"

#include <errno.h>
#include <sys/eventfd.h>

enum {
    WATCHERS = 3,
    WAIT_MS = 1000, /* bounds a close if the wake-up fails */
};

static struct watcher *watcher_at(struct ugni *ugni, unsigned index)
{
    struct watcher *all[WATCHERS] = {&ugni->local, &ugni->remote, &ugni->datagram_watcher};
    return all[index];
}

static gni_return_t wait_once(struct watcher *watcher)
{
    uint64_t id;
    return watcher->queue ? GNI_CqWaitEvent(watcher->queue, WAIT_MS, &watcher->event)
                          : GNI_PostdataProbeWaitById(watcher->ugni->nic, WAIT_MS, &id);
}

static void *run_watcher(void *argument)
{
    struct watcher *watcher = argument;
    struct ugni *ugni = watcher->ugni;
    while (!ugni->stopping) {
        if (sem_wait(&watcher->go) != 0)
            continue;
        gni_return_t code = GNI_RC_TIMEOUT;
        while (code == GNI_RC_TIMEOUT && !ugni->stopping)
            code = wait_once(watcher);
        if (code != GNI_RC_TIMEOUT) {
            watcher->code = code;
            watcher->state = WATCHER_FOUND;
            eventfd_write(ugni->wakeup.fd, 1);
        }
    }
    /* A source that was handed over goes back, with nothing in it. */
    if (watcher->state == WATCHER_WAITING)
        watcher->state = WATCHER_IDLE;
    return NULL;
}

static bool start_thread(struct watcher *watcher)
{
    int error = thread_start(&watcher->thread, run_watcher, watcher);
    struct cause cause;
    if (error && cause_errno(&cause, error, "ugni: cannot start a watcher thread, so polling"))
        log_line(watcher->ugni->transport.host->log, LOG_LEVEL_ERROR, "%s", cause.text);
    watcher->started = !error;
    return watcher->started;
}

bool watchers_arm(struct ugni *ugni)
{
    for (unsigned i = 0; i < WATCHERS; i++) {
        struct watcher *watcher = watcher_at(ugni, i);
        if (watcher->state == WATCHER_FOUND)
            return false;
        if (!watcher->started && !start_thread(watcher)) {
            loop_start_timer(ugni_loop(ugni), &ugni->poll_timer, 10 * MILLISECOND);
        } else if (watcher->state == WATCHER_IDLE) {
            watcher->state = WATCHER_WAITING;
            sem_post(&watcher->go);
        }
    }
    return true;
}

gni_return_t watcher_next(struct watcher *watcher, gni_cq_entry_t *event)
{
    switch (atomic_load(&watcher->state)) {
    case WATCHER_WAITING:
        return GNI_RC_NOT_DONE;
    case WATCHER_FOUND:
        watcher->state = WATCHER_IDLE;
        *event = watcher->event;
        return watcher->code;
    default:
        return GNI_CqGetEvent(watcher->queue, event);
    }
}

/* Both only end a sleep; the poller does the work. */
static void drain_eventfd(struct watch *watch, uint32_t events)
{
    (void)events;
    eventfd_t count;
    eventfd_read(watch->fd, &count);
}

static void poll_due(struct timer *timer)
{
    (void)timer;
}

weft_status watchers_open(struct ugni *ugni, struct cause *cause)
{
    for (unsigned i = 0; i < WATCHERS; i++) {
        watcher_at(ugni, i)->ugni = ugni;
        sem_init(&watcher_at(ugni, i)->go, 0, 0);
    }
    ugni->poll_timer.fire = poll_due;
    ugni->wakeup =
        (struct watch){.ready = drain_eventfd, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    int error = ugni->wakeup.fd < 0 ? errno : loop_watch(ugni_loop(ugni), &ugni->wakeup, EPOLLIN);
    return error ? cause_errno(cause, error, "cannot make the watchers' descriptor") : WEFT_OK;
}

void watchers_close(struct ugni *ugni)
{
    for (unsigned i = 0; i < WATCHERS; i++) {
        struct watcher *watcher = watcher_at(ugni, i);
        sem_post(&watcher->go);
        if (watcher->started)
            pthread_join(watcher->thread, NULL);
        sem_destroy(&watcher->go);
    }
    loop_stop_timer(ugni_loop(ugni), &ugni->poll_timer);
    loop_close_watch(ugni_loop(ugni), &ugni->wakeup);
}
