#include "link/ugni/liveness.h"

#define PROBE_INTERVAL (250 * MILLISECOND)

uint64_t probe_request(struct ugni_link *link)
{
    link->probes_wanted = link->probes_started + 1;
    ugni_schedule(link);
    return link->probes_wanted;
}

static void probe_landed(struct ugni_link *link)
{
    char text[128];
    link->probe.state = POST_IDLE;
    if (link->probe.code == GNI_RC_SUCCESS) {
        link->probes_answered = link->probes_started;
        link->silent_intervals = 0;
        if (*link->probe_result != link->serial)
            link->serial = 0;
        if (!link->retry.deadline)
            link->waiting_since = 0;
    } else if (post_is_recoverable(&link->probe)) {
        ugni_retry(link);
    } else {
        ugni_fail_later(link, link->state < STATE_OPEN ? WEFT_ERR_REFUSED : WEFT_ERR_PEER_LOST,
                        "the peer has gone (%s)",
                        fault_text(link->probe.code, link->probe.event, text, sizeof text));
    }
}

static void probe_post(struct ugni_link *link)
{
    link->probe.descriptor = (gni_post_descriptor_t){
        .type = GNI_POST_FMA_GET,
        .local_addr = (uintptr_t)link->probe_result,
        .local_mem_hndl = link->mailbox.handle,
        .remote_addr = link->probe_target.address,
        .remote_mem_hndl = link->probe_target.handle,
        .length = sizeof(uint64_t),
    };
    post_start(link->ugni, link->endpoint, &link->probe);
    link->probes_started += link->probe.state != POST_IDLE;
}

static bool is_watched(const struct ugni_link *link)
{
    return link->probe_target.address &&
           (link->state <= STATE_OPEN || link->state == STATE_CLOSING);
}

void probe_advance(struct ugni_link *link)
{
    if (!is_watched(link))
        return;
    if (link->probe.state == POST_LANDED) {
        probe_landed(link);
        if (link->probe.code != GNI_RC_SUCCESS)
            return;
    }
    if (link->probe.state == POST_IDLE && link->probes_answered < link->probes_wanted)
        probe_post(link);
}

/* Intervals are counted, not time, so that our own absence is not held against a peer. */
static void check_link(struct ugni_link *link, uint64_t limit)
{
    bool is_due = link->state == STATE_CLOSING || (link->state == STATE_REACHED && !link->serial);
    if (is_due && ++link->waiting_intervals > limit)
        ugni_fail_later(link, WEFT_ERR_TIMEOUT, "the peer saw the request but sent no answer");
    else if (link->heard)
        link->silent_intervals = 0;
    else if (++link->silent_intervals > limit)
        ugni_fail_later(link, WEFT_ERR_TIMEOUT,
                        "the peer's NIC did not answer within the peer timeout");
    else if (link->probes_answered >= link->probes_wanted)
        probe_request(link);
    link->heard = false;
    probe_advance(link);
}

static void check_links(struct timer *timer)
{
    struct ugni *ugni = container_of(timer, struct ugni, probe_timer);
    uint64_t timeout = ugni->transport.host->settings->peer_timeout;
    uint64_t limit = max_size((timeout + PROBE_INTERVAL - 1) / PROBE_INTERVAL, 2);
    for (uint32_t number = 1; number <= ugni->links.used; number++) {
        struct ugni_link *link = find_by_number(&ugni->links, number);
        if (link && is_watched(link))
            check_link(link, limit);
    }
    probe_timer_start(ugni);
}

void probe_timer_start(struct ugni *ugni)
{
    ugni->probe_timer.fire = check_links;
    loop_start_timer(ugni_loop(ugni), &ugni->probe_timer, PROBE_INTERVAL);
}
