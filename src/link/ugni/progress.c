/* The uGNI transport's poller: it takes completions, and attends to the links that they concern. */
#include "link/ugni/ugni.h"

#include "base/grace.h"

#include <stdio.h>
#include <time.h>

enum { EVENT_BATCH = 64 };

#define PAUSE (50 * MICROSECOND)

/* ---- Posts ---- */

static void post_land(struct post *post, gni_return_t code, gni_cq_entry_t event)
{
    post->state = POST_LANDED;
    post->code = code;
    post->event = event;
    if (post->link)
        link_mark(post->link);
}

void post_start(struct ugni *ugni, gni_ep_handle_t endpoint, struct post *post)
{
    gni_post_descriptor_t *descriptor = &post->descriptor;
    bool bte = descriptor->type == GNI_POST_RDMA_PUT || descriptor->type == GNI_POST_RDMA_GET;
    descriptor->cq_mode |= GNI_CQMODE_GLOBAL_EVENT;
    descriptor->dlvr_mode = GNI_DLVMODE_PERFORMANCE;
    descriptor->src_cq_hndl = ugni->local.queue;

    gni_return_t code = GNI_RC_ERROR_RESOURCE;
    if (ugni->in_flight < QUEUE_ENTRIES)
        code = bte ? GNI_PostRdma(endpoint, descriptor) : GNI_PostFma(endpoint, descriptor);
    if (code == GNI_RC_SUCCESS) {
        post->state = POST_IN_FLIGHT;
        ugni->in_flight++;
        if (post->link)
            post->link->in_flight++;
    } else if (code != GNI_RC_ERROR_RESOURCE && code != GNI_RC_ERROR_NOMEM) {
        post_land(post, code, 0);
    } else if (post->link) {
        link_retry(post->link);
    }
}

bool post_is_recoverable(const struct post *post)
{
    uint32_t recoverable = 0;
    return post->code == GNI_RC_TRANSACTION_ERROR &&
           GNI_CqErrorRecoverable(post->event, &recoverable) == GNI_RC_SUCCESS && recoverable;
}

const char *fault_text(gni_return_t code, gni_cq_entry_t event, char *text, size_t size)
{
    if (code != GNI_RC_TRANSACTION_ERROR ||
        GNI_CqErrorStr(event, text, (uint32_t)size) != GNI_RC_SUCCESS)
        snprintf(text, size, "%s", gni_err_str[code]);
    return text;
}

static void post_completed(struct ugni *ugni, gni_cq_entry_t event)
{
    gni_post_descriptor_t *descriptor = NULL;
    gni_return_t code = GNI_GetCompleted(ugni->local.queue, event, &descriptor);
    if (!descriptor) {
        log_line(ugni->transport.host->log, LOG_LEVEL_ERROR, "ugni: GNI_GetCompleted: %s",
                 gni_err_str[code]);
        return;
    }
    struct post *post = container_of(descriptor, struct post, descriptor);
    ugni->in_flight--;
    if (post->link)
        post->link->in_flight--;
    post_land(post, code, event);
}

/* ---- Completion queues ---- */

/* This queue cannot overrun: `in_flight` stays within its size. */
static unsigned take_local_events(struct ugni *ugni)
{
    unsigned count = 0;
    for (; count < EVENT_BATCH; count++) {
        gni_cq_entry_t event;
        gni_return_t code = watcher_next(&ugni->local, &event);
        if (code != GNI_RC_SUCCESS && code != GNI_RC_TRANSACTION_ERROR)
            break;
        if (GNI_CQ_GET_TYPE(event) == GNI_CQ_EVENT_TYPE_POST)
            post_completed(ugni, event);
        else
            mailbox_sent(ugni, event);
    }
    return count;
}

/* An event for a link that has gone costs its successor one look at an empty mailbox. */
static void mark_readable(struct ugni *ugni, uint64_t number)
{
    struct ugni_link *link = find_by_number(&ugni->links, number);
    if (link) {
        link->readable = true;
        link_mark(link);
    }
}

static unsigned take_remote_events(struct ugni *ugni)
{
    for (unsigned count = 0; count < EVENT_BATCH; count++) {
        gni_cq_entry_t event;
        gni_return_t code = watcher_next(&ugni->remote, &event);
        if (code == GNI_RC_SUCCESS) {
            mark_readable(ugni, GNI_CQ_GET_INST_ID(event) & EVENT_DATA_MAX);
        } else if (code == GNI_RC_ERROR_RESOURCE || code == GNI_RC_TRANSACTION_ERROR) {
            ugni->overrun = true;
        } else {
            /* Only an emptied queue takes events again; until then any mailbox may have filled. */
            for (uint32_t number = 1; ugni->overrun && number <= ugni->links.used; number++)
                mark_readable(ugni, number);
            ugni->overrun = false;
            return count;
        }
    }
    return EVENT_BATCH;
}

/* ---- The poller ---- */

static unsigned attend_to_links(struct ugni *ugni)
{
    /* Returning credits raise no event, so a link that holds frames has to keep trying. */
    for (struct list *node = ugni->stalled.next, *next; node != &ugni->stalled; node = next) {
        next = node->next;
        mailbox_push(&container_of(node, struct ugni_link, stalled)->link);
    }

    unsigned work = 0;
    struct list due;
    list_init(&due);
    list_splice(&due, &ugni->marked);
    for (struct list *node; (node = list_pop(&due)); work++)
        link_attend(container_of(node, struct ugni_link, marked));
    return work;
}

static unsigned poll_nic(struct poller *poller)
{
    struct ugni *ugni = container_of(poller, struct ugni, poller);
    unsigned work = letters_poll(ugni);
    work += take_local_events(ugni);
    work += take_remote_events(ugni);
    return work + attend_to_links(ugni);
}

static bool arm_nic(struct poller *poller)
{
    struct ugni *ugni = container_of(poller, struct ugni, poller);
    return list_empty(&ugni->marked) && !ugni->overrun && watchers_arm(ugni);
}

void progress_start(struct ugni *ugni)
{
    ugni->poller = (struct poller){.poll = poll_nic, .arm = arm_nic};
    loop_add_poller(loop_of(ugni), &ugni->poller);
}

void progress_pause(struct ugni *ugni)
{
    nanosleep(&(struct timespec){.tv_nsec = PAUSE}, NULL);
    take_local_events(ugni);
}

void progress_stop(struct ugni *ugni)
{
    struct grace grace = {0};
    while ((ugni->in_flight || !list_empty(&ugni->stalled)) && grace_lasts(&grace, false)) {
        take_local_events(ugni);
        take_remote_events(ugni);
        attend_to_links(ugni);
    }
    loop_remove_poller(loop_of(ugni), &ugni->poller);
    loop_stop_timer(loop_of(ugni), &ugni->pulse);
}
