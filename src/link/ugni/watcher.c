/* Lets a worker sleep although uGNI has no descriptor to wait on.
 *
 * uGNI can block on one completion queue or on datagrams, so each of the three has a thread, which
 * starts when the worker first sleeps. Arming hands the source over; the thread waits for one
 * event, hands the source back with it, and rings a bell. It touches nothing else. */
#include "link/ugni/ugni.h"

#include "base/thread.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum {
    WATCHERS = 3,
    WAIT_MS = 1000, /* bounds a close if the knock fails */
    KNOCK_PAUSES = 2000,
};

static struct watcher *watcher_at(struct ugni *ugni, unsigned index)
{
    struct watcher *all[WATCHERS] = {&ugni->local, &ugni->remote, &ugni->datagrams};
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
            eventfd_write(ugni->bell.fd, 1);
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
            loop_start_timer(loop_of(ugni), &ugni->nap, 10 * MILLISECOND);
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
static void bell_rang(struct watch *watch, uint32_t events)
{
    (void)events;
    eventfd_t count;
    eventfd_read(watch->fd, &count);
}

static void nap_ended(struct timer *timer)
{
    (void)timer;
}

weft_status watchers_open(struct ugni *ugni, struct cause *cause)
{
    for (unsigned i = 0; i < WATCHERS; i++) {
        watcher_at(ugni, i)->ugni = ugni;
        sem_init(&watcher_at(ugni, i)->go, 0, 0);
    }
    ugni->nap.fire = nap_ended;
    ugni->bell = (struct watch){.ready = bell_rang, .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    int error = ugni->bell.fd < 0 ? errno : loop_watch(loop_of(ugni), &ugni->bell, EPOLLIN);
    return error ? cause_errno(cause, error, "cannot make the watchers' descriptor") : WEFT_OK;
}

/* Nothing interrupts a wait on a queue but an event, and a put to ourselves raises one on each. */
static void knock(struct ugni *ugni)
{
    gni_ep_handle_t endpoint;
    if (GNI_EpCreate(ugni->nic, ugni->local.queue, &endpoint) != GNI_RC_SUCCESS)
        return;
    struct post *post = &ugni->knock;
    post->descriptor = (gni_post_descriptor_t){
        .type = GNI_POST_FMA_PUT,
        .cq_mode = GNI_CQMODE_REMOTE_EVENT,
        .local_addr = (uintptr_t)ugni->beacon.bytes + sizeof(uint64_t),
        .remote_addr = (uintptr_t)ugni->beacon.bytes,
        .remote_mem_hndl = ugni->beacon.handle,
        .length = sizeof(uint64_t),
    };
    bool bound = GNI_EpBind(endpoint, ugni->place.address, ugni->place.instance) == GNI_RC_SUCCESS;
    for (int i = 0; bound && i < KNOCK_PAUSES && post->state != POST_LANDED; i++) {
        if (post->state == POST_IDLE)
            post_start(ugni, endpoint, post);
        progress_pause(ugni);
    }
    if (post->state != POST_IN_FLIGHT)
        GNI_EpDestroy(endpoint);
}

/* The canceled wildcards have ended the wait for datagrams. */
void watchers_close(struct ugni *ugni)
{
    ugni->stopping = true;
    if (ugni->local.state == WATCHER_WAITING || ugni->remote.state == WATCHER_WAITING)
        knock(ugni);
    for (unsigned i = 0; i < WATCHERS; i++) {
        struct watcher *watcher = watcher_at(ugni, i);
        sem_post(&watcher->go);
        if (watcher->started)
            pthread_join(watcher->thread, NULL);
        sem_destroy(&watcher->go);
    }
    loop_stop_timer(loop_of(ugni), &ugni->nap);
    loop_close_watch(loop_of(ugni), &ugni->bell);
}
