/* The model's datagrams.
 *
 * A bound post travels as an offer. Where it arrives it pairs with a post bound to its sender,
 * whose own offer completes the other side, or else with a wildcard, which answers. A cancel ends a
 * post at once, so the peer may still receive what was canceled. */
#include "model.h"

#include <stdlib.h>
#include <string.h>

enum { HESITATION = 1000000 /* nanoseconds for which a switch keeps an offer from wildcards */ };

static struct model_endpoint *endpoint_at(struct list *node)
{
    return container_of(node, struct model_endpoint, node);
}

static bool is_pending(const struct model_endpoint *endpoint)
{
    return endpoint->datagram.posted && endpoint->datagram.state == GNI_POST_PENDING;
}

/* The pending post that is bound to `peer`, or a wildcard if that is NULL. */
static struct model_endpoint *find_pending(struct model_nic *nic, const struct place *peer)
{
    for (struct list *node = nic->endpoints.next; node != &nic->endpoints; node = node->next) {
        struct model_endpoint *endpoint = endpoint_at(node);
        if (is_pending(endpoint) &&
            (peer ? endpoint->bound && same_place(endpoint->peer, *peer) : !endpoint->bound))
            return endpoint;
    }
    return NULL;
}

static struct parcel *find_offer(struct model_nic *nic, struct place from)
{
    for (struct list *node = nic->offers.next; node != &nic->offers; node = node->next) {
        struct parcel *offer = container_of(node, struct parcel, node);
        if (same_place(offer->packet.from, from))
            return offer;
    }
    return NULL;
}

static void discard(struct parcel *parcel)
{
    list_remove(&parcel->node);
    free(parcel);
}

static void end(struct model_endpoint *endpoint, gni_post_state_t state)
{
    endpoint->datagram.state = state;
    pthread_cond_broadcast(&endpoint->nic->datagram_ended);
}

static void complete(struct model_endpoint *endpoint, struct parcel *parcel)
{
    struct datagram *datagram = &endpoint->datagram;
    datagram->partner = parcel->packet.from;
    datagram->answer_length = (uint16_t)parcel->packet.payload_length;
    memcpy(datagram->answer, parcel->payload, datagram->answer_length);
    if (endpoint->bound && parcel->packet.kind == PACKET_OFFER)
        tally(GNI_MODEL_CROSSINGS, 1);
    end(endpoint, GNI_POST_COMPLETED);
    discard(parcel);
}

static void send_datagram(struct model_endpoint *endpoint, enum packet_kind kind, struct place to,
                          uint64_t serial)
{
    struct packet packet = {.kind = kind, .serial = serial};
    wire_send(endpoint->nic, to,
              parcel_new(&packet, endpoint->datagram.sent, endpoint->datagram.length));
}

static bool give_to_wildcard(struct model_nic *nic, struct parcel *offer)
{
    struct model_endpoint *wildcard = find_pending(nic, NULL);
    if (!wildcard)
        return false;
    struct packet packet = offer->packet;
    complete(wildcard, offer);
    send_datagram(wildcard, PACKET_MATCH, packet.from, packet.serial);
    return true;
}

/* Pairs waiting offers with wildcards, and returns when it is next worth trying. */
uint64_t datagrams_pair(struct model_nic *nic)
{
    for (struct list *node; (node = list_pop(&nic->offers));) {
        struct parcel *offer = container_of(node, struct parcel, node);
        bool early = offer->due > model_now();
        if (early || !give_to_wildcard(nic, offer)) {
            list_prepend(&nic->offers, node);
            return early ? offer->due : UINT64_MAX;
        }
    }
    return UINT64_MAX;
}

void datagram_land(struct model_nic *nic, struct parcel *parcel)
{
    const struct packet *packet = &parcel->packet;
    struct model_endpoint *bound = find_pending(nic, &packet->from);
    if (packet->kind == PACKET_WITHDRAW) {
        struct parcel *offer = find_offer(nic, packet->from);
        if (offer && offer->packet.serial == packet->serial)
            discard(offer);
        free(parcel);
    } else if (bound &&
               (packet->kind == PACKET_OFFER || packet->serial == bound->datagram.serial)) {
        complete(bound, parcel);
    } else if (packet->kind == PACKET_OFFER) {
        parcel->due = nic->switches & (SWITCH_CROSSED | SWITCH_RACE) ? model_now() + HESITATION : 0;
        list_append(&nic->offers, &parcel->node);
    } else {
        free(parcel);
    }
}

void datagrams_fail(struct model_nic *nic, struct place peer)
{
    struct model_endpoint *bound = find_pending(nic, &peer);
    if (bound && !(nic->switches & SWITCH_UNANSWERED))
        end(bound, GNI_POST_TIMEOUT);
}

/* An earlier post to the peer is in flight, or a wildcard has matched it and is not yet reaped. */
static bool is_busy_with(struct model_nic *nic, struct place peer)
{
    for (struct list *node = nic->endpoints.next; node != &nic->endpoints; node = node->next) {
        const struct model_endpoint *other = endpoint_at(node);
        if (other->datagram.posted &&
            (other->bound ? same_place(other->peer, peer)
                          : other->datagram.state == GNI_POST_COMPLETED &&
                                same_place(other->datagram.partner, peer)))
            return true;
    }
    return false;
}

static gni_return_t post(struct model_endpoint *endpoint, const struct datagram *datagram)
{
    struct model_nic *nic = endpoint->nic;
    if (!endpoint->bound) {
        endpoint->datagram = *datagram;
        if (!list_empty(&nic->offers))
            wire_wake_at(nic, 1);
        return GNI_RC_SUCCESS;
    }

    struct parcel *offer = find_offer(nic, endpoint->peer);
    if (is_busy_with(nic, endpoint->peer) ||
        (offer && nic_chance(nic, SWITCH_RACE, 2) && give_to_wildcard(nic, offer)))
        return GNI_RC_ERROR_RESOURCE;
    endpoint->datagram = *datagram;
    if (offer)
        complete(endpoint, offer);
    send_datagram(endpoint, PACKET_OFFER, endpoint->peer, datagram->serial);
    return GNI_RC_SUCCESS;
}

gni_return_t GNI_EpPostDataWId(gni_ep_handle_t endpoint, void *sent, uint16_t length,
                               void *received, uint16_t room, uint64_t id)
{
    struct model_nic *nic = endpoint->nic;
    if (id == UINT64_MAX || (length && !sent) || (room && !received))
        return GNI_RC_INVALID_PARAM;
    if (length > GNI_DATAGRAM_MAXSIZE || room > GNI_DATAGRAM_MAXSIZE)
        return GNI_RC_SIZE_ERROR;
    if (call_fails(__func__))
        return GNI_RC_ERROR_NOMEM;
    nic_enter(nic);
    if (endpoint->datagram.posted || nic_chance(nic, SWITCH_RESOURCE, 4))
        return nic_leave(nic, GNI_RC_ERROR_RESOURCE);
    struct datagram datagram = {
        .posted = true,
        .id = id,
        .serial = ++nic->serial,
        .digest = digest_of(sent, length),
        .sent = sent,
        .received = received,
        .length = length,
        .room = room,
    };
    return nic_leave(nic, post(endpoint, &datagram));
}

void datagram_cancel(struct model_endpoint *endpoint)
{
    if (!is_pending(endpoint))
        return;
    end(endpoint, GNI_POST_TERMINATED);
    if (endpoint->bound)
        send_datagram(endpoint, PACKET_WITHDRAW, endpoint->peer, endpoint->datagram.serial);
}

gni_return_t GNI_EpPostDataCancelById(gni_ep_handle_t endpoint, uint64_t id)
{
    nic_enter(endpoint->nic);
    if (!endpoint->datagram.posted || endpoint->datagram.id != id)
        return nic_leave(endpoint->nic, GNI_RC_NO_MATCH);
    datagram_cancel(endpoint);
    return nic_leave(endpoint->nic, GNI_RC_SUCCESS);
}

/* ---- Reaping ---- */

static gni_return_t probe(struct model_nic *nic, uint64_t *id)
{
    for (struct list *node = nic->endpoints.next; node != &nic->endpoints; node = node->next) {
        const struct model_endpoint *endpoint = endpoint_at(node);
        if (endpoint->datagram.posted && !is_pending(endpoint)) {
            *id = endpoint->datagram.id;
            return GNI_RC_SUCCESS;
        }
    }
    return GNI_RC_NO_MATCH;
}

gni_return_t GNI_PostDataProbeById(gni_nic_handle_t nic, uint64_t *id)
{
    nic_enter(nic);
    return nic_leave(nic, probe(nic, id));
}

gni_return_t GNI_PostdataProbeWaitById(gni_nic_handle_t nic, uint32_t timeout, uint64_t *id)
{
    uint64_t deadline = deadline_after(timeout);
    gni_return_t code;
    pthread_mutex_lock(&nic->lock);
    while ((code = probe(nic, id)) == GNI_RC_NO_MATCH &&
           nic_wait(nic, &nic->datagram_ended, deadline))
        continue;
    pthread_mutex_unlock(&nic->lock);
    return code == GNI_RC_NO_MATCH ? GNI_RC_TIMEOUT : code;
}

static gni_return_t reap(struct datagram *datagram, uint64_t id, gni_post_state_t *state,
                         uint32_t *address, uint32_t *instance)
{
    if (!datagram->posted || datagram->id != id)
        return GNI_RC_NO_MATCH;
    *state = datagram->state;
    *address = *instance = 0xdeadbeef;
    if (*state == GNI_POST_PENDING)
        return GNI_RC_SUCCESS;
    if (digest_of(datagram->sent, datagram->length) != datagram->digest)
        violation("a buffer was changed while in flight");
    datagram->posted = false;
    if (*state != GNI_POST_COMPLETED)
        return GNI_RC_SUCCESS;
    if (datagram->answer_length > datagram->room)
        return GNI_RC_SIZE_ERROR;
    if (datagram->answer_length)
        memcpy(datagram->received, datagram->answer, datagram->answer_length);
    *address = datagram->partner.address;
    *instance = datagram->partner.instance;
    return GNI_RC_SUCCESS;
}

gni_return_t GNI_EpPostDataTestById(gni_ep_handle_t endpoint, uint64_t id, gni_post_state_t *state,
                                    uint32_t *address, uint32_t *instance)
{
    nic_enter(endpoint->nic);
    return nic_leave(endpoint->nic, reap(&endpoint->datagram, id, state, address, instance));
}

gni_return_t GNI_EpPostDataWaitById(gni_ep_handle_t endpoint, uint64_t id, uint32_t timeout,
                                    gni_post_state_t *state, uint32_t *address, uint32_t *instance)
{
    struct model_nic *nic = endpoint->nic;
    if (!timeout)
        return GNI_RC_INVALID_PARAM;
    uint64_t deadline = deadline_after(timeout);
    pthread_mutex_lock(&nic->lock);
    while (is_pending(endpoint) && endpoint->datagram.id == id &&
           nic_wait(nic, &nic->datagram_ended, deadline))
        continue;
    gni_return_t code = reap(&endpoint->datagram, id, state, address, instance);
    pthread_mutex_unlock(&nic->lock);
    return code == GNI_RC_SUCCESS && *state == GNI_POST_PENDING ? GNI_RC_TIMEOUT : code;
}
