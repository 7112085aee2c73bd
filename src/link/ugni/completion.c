#include "link/ugni/completion.h"

#include "link/ugni/mailbox.h"
#include "link/ugni/watcher.h"

enum { EVENT_BATCH = 64, WAKEUP_PAUSES = 2000 };

#define PAUSE (50 * MICROSECOND)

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

/* This queue cannot overrun: `in_flight` stays within its size. */
unsigned completions_local(struct ugni *ugni)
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
        ugni_schedule(link);
    }
}

unsigned completions_remote(struct ugni *ugni)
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

void completions_pause(struct ugni *ugni)
{
    nanosleep(&(struct timespec){.tv_nsec = PAUSE}, NULL);
    completions_local(ugni);
}

/* Nothing interrupts a wait on a queue but an event, and a put to ourselves raises one on each. */
void completions_interrupt(struct ugni *ugni)
{
    gni_ep_handle_t endpoint = NULL;
    struct post *post = &ugni->wakeup_put;
    post->descriptor = (gni_post_descriptor_t){
        .type = GNI_POST_FMA_PUT,
        .cq_mode = GNI_CQMODE_REMOTE_EVENT,
        .local_addr = (uintptr_t)ugni->probe_page.bytes + sizeof(uint64_t),
        .remote_addr = (uintptr_t)ugni->probe_page.bytes,
        .remote_mem_hndl = ugni->probe_page.handle,
        .length = sizeof(uint64_t),
    };
    bool bound =
        !ugni_bind(ugni, ugni->local.queue, &ugni->location, &endpoint, &(struct cause){0});
    for (int i = 0; bound && i < WAKEUP_PAUSES && post->state != POST_LANDED; i++) {
        if (post->state == POST_IDLE)
            post_start(ugni, endpoint, post);
        completions_pause(ugni);
    }
    if (endpoint && post->state != POST_IN_FLIGHT)
        GNI_EpDestroy(endpoint);
}
