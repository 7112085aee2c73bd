/* Finds dead peers, which uGNI does not report.
 *
 * A link that has been quiet for a pulse reads a word of the peer's mailbox, or of its beacon while
 * the request waits for an answer. The peer's NIC serves that, so a process that is only computing
 * passes, and one that has died or dropped the link gives a transaction error. */
#include "link/ugni/ugni.h"

#define PULSE (250 * MILLISECOND)

uint64_t liveness_ask(struct ugni_link *link)
{
    link->probes_wanted = link->probes_started + 1;
    link_mark(link);
    return link->probes_wanted;
}

static void probe_landed(struct ugni_link *link)
{
    char text[128];
    link->probe.state = POST_IDLE;
    if (link->probe.code == GNI_RC_SUCCESS) {
        link->probes_answered = link->probes_started;
        link->silent_pulses = 0;
        if (*mailbox_scratch(link) != link->ticket)
            link->ticket = 0;
        if (!link->retry.deadline)
            link->waiting_since = 0;
    } else if (post_is_recoverable(&link->probe)) {
        link_retry(link);
    } else {
        link_doom(link, link->state < STATE_OPEN ? WEFT_ERR_REFUSED : WEFT_ERR_PEER_LOST,
                  "the peer has gone (%s)",
                  fault_text(link->probe.code, link->probe.event, text, sizeof text));
    }
}

static void probe_start(struct ugni_link *link)
{
    link->probe.descriptor = (gni_post_descriptor_t){
        .type = GNI_POST_FMA_GET,
        .local_addr = (uintptr_t)mailbox_scratch(link),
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
           (link->state <= STATE_OPEN || link->state == STATE_LEAVING);
}

void liveness_advance(struct ugni_link *link)
{
    if (!is_watched(link))
        return;
    if (link->probe.state == POST_LANDED) {
        probe_landed(link);
        if (link->probe.code != GNI_RC_SUCCESS)
            return;
    }
    if (link->probe.state == POST_IDLE && link->probes_answered < link->probes_wanted)
        probe_start(link);
}

/* Pulses are counted, not time, so that our own absence is not held against a peer. */
static void check_link(struct ugni_link *link, uint64_t pulse_limit)
{
    bool is_due = link->state == STATE_LEAVING || (link->state == STATE_AWAITING && !link->ticket);
    if (is_due && ++link->waiting_pulses > pulse_limit)
        link_doom(link, WEFT_ERR_TIMEOUT, "the peer saw the request but sent no answer");
    else if (link->heard)
        link->silent_pulses = 0;
    else if (++link->silent_pulses > pulse_limit)
        link_doom(link, WEFT_ERR_TIMEOUT, "the peer's NIC did not answer within the peer timeout");
    else if (link->probes_answered >= link->probes_wanted)
        liveness_ask(link);
    link->heard = false;
    liveness_advance(link);
}

static void pulse(struct timer *timer)
{
    struct ugni *ugni = container_of(timer, struct ugni, pulse);
    uint64_t timeout = ugni->transport.host->settings->peer_timeout;
    uint64_t pulse_limit = max_size((timeout + PULSE - 1) / PULSE, 2);
    for (uint32_t number = 1; number <= ugni->links.used; number++) {
        struct ugni_link *link = find_by_number(&ugni->links, number);
        if (link && is_watched(link))
            check_link(link, pulse_limit);
    }
    liveness_start(ugni);
}

void liveness_start(struct ugni *ugni)
{
    ugni->pulse.fire = pulse;
    loop_start_timer(loop_of(ugni), &ugni->pulse, PULSE);
}
