/* The model's completion queues, and the operations in flight that end on them. */
#include "model.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The fields of an event, before it is scrambled. */
enum {
    AT_SERIAL = 32,
    AT_STATUS = 56,
    AT_TYPE = 59,
    AT_OVERRUN = 61,
    AT_ARIES = 62,
    AT_SHORT = 63,
    LOW_24 = 0xffffff,
};
#define SCRAMBLE UINT64_C(0x5bd1e9955bd1e995)

static gni_cq_entry_t encode(const struct model_nic *nic, uint64_t fields)
{
    fields |= (uint64_t) !(nic->switches & SWITCH_GEMINI) << AT_ARIES;
    fields |= (uint64_t) !!(nic->switches & SWITCH_SHORT_IDS) << AT_SHORT;
    return (fields << 13 | fields >> 51) ^ SCRAMBLE;
}

static uint64_t field(gni_cq_entry_t event, unsigned at, uint64_t mask)
{
    event ^= SCRAMBLE;
    return (event >> 13 | event << 51) >> at & mask;
}

uint64_t GNI_CQ_GET_TYPE(gni_cq_entry_t event)
{
    return field(event, AT_TYPE, 3);
}

uint64_t GNI_CQ_GET_MSG_ID(gni_cq_entry_t event)
{
    return field(event, 0, UINT32_MAX);
}

uint64_t GNI_CQ_GET_REM_INST_ID(gni_cq_entry_t event)
{
    return field(event, 0, field(event, AT_SHORT, 1) ? LOW_24 : UINT32_MAX);
}

uint64_t GNI_CQ_GET_INST_ID(gni_cq_entry_t event)
{
    return GNI_CQ_GET_REM_INST_ID(event) & (field(event, AT_ARIES, 1) ? LOW_24 : UINT32_MAX);
}

uint64_t GNI_CQ_GET_STATUS(gni_cq_entry_t event)
{
    return field(event, AT_STATUS, 7);
}

uint64_t GNI_CQ_OVERRUN(gni_cq_entry_t event)
{
    return field(event, AT_OVERRUN, 1);
}

gni_return_t GNI_CqErrorStr(gni_cq_entry_t event, void *buffer, uint32_t size)
{
    static const char *const texts[] = {"no error", "no such memory at the target",
                                        "write to read-only memory", "no answer from the target",
                                        "transient network error"};
    uint64_t status = GNI_CQ_GET_STATUS(event);
    if (status > FAULT_TRANSIENT)
        return GNI_RC_INVALID_PARAM;
    int length = snprintf(buffer, size, "%s", texts[status]);
    return (uint32_t)length < size ? GNI_RC_SUCCESS : GNI_RC_SIZE_ERROR;
}

gni_return_t GNI_CqErrorRecoverable(gni_cq_entry_t event, uint32_t *recoverable)
{
    if (GNI_CQ_STATUS_OK(event))
        return GNI_RC_INVALID_STATE;
    *recoverable = GNI_CQ_GET_STATUS(event) == FAULT_TRANSIENT;
    return GNI_RC_SUCCESS;
}

/* ---- Queues ---- */

gni_return_t GNI_CqCreate(gni_nic_handle_t nic, uint32_t entries, uint32_t delay_count,
                          gni_cq_mode_t mode, void (*handler)(gni_cq_entry_t *, void *),
                          void *context, gni_cq_handle_t *queue)
{
    if (delay_count || handler || context)
        violation("delayed events and handlers are not modelled");
    if (!entries || mode > GNI_CQ_BLOCKING)
        return GNI_RC_INVALID_PARAM;
    if (call_fails(__func__))
        return GNI_RC_ERROR_RESOURCE;
    nic_enter(nic);
    struct model_queue *fresh = allocate(sizeof *fresh + entries * sizeof *fresh->events);
    fresh->nic = nic;
    fresh->capacity = entries;
    fresh->blocking = mode == GNI_CQ_BLOCKING;
    pthread_cond_init(&fresh->filled, NULL);
    list_append(&nic->queues, &fresh->node);
    tally(GNI_MODEL_OBJECTS, 1);
    *queue = fresh;
    return nic_leave(nic, GNI_RC_SUCCESS);
}

void queue_free(struct model_queue *queue)
{
    if (queue->waiters)
        violation("a completion queue was destroyed under a waiting thread");
    list_remove(&queue->node);
    free(queue);
    tally(GNI_MODEL_OBJECTS, -1);
}

gni_return_t GNI_CqDestroy(gni_cq_handle_t queue)
{
    struct model_nic *nic = queue->nic;
    nic_enter(nic);
    if (queue->users || queue->promised)
        return nic_leave(nic, GNI_RC_ERROR_RESOURCE);
    queue_free(queue);
    return nic_leave(nic, GNI_RC_SUCCESS);
}

void queue_use(struct model_queue *queue, bool remote)
{
    if (queue->use == (remote ? USE_LOCAL : USE_REMOTE))
        violation("one completion queue serves both local and remote events");
    queue->use = remote ? USE_REMOTE : USE_LOCAL;
}

static void push(struct model_queue *queue, uint64_t fields)
{
    queue->events[(queue->first + queue->count++) % queue->capacity] = encode(queue->nic, fields);
    pthread_cond_signal(&queue->filled);
}

void queue_notify(struct model_queue *queue, unsigned type, uint32_t data)
{
    if (queue->dropping)
        return;
    if (queue->count < queue->capacity && !nic_chance(queue->nic, SWITCH_OVERRUN, 8)) {
        push(queue, (uint64_t)type << AT_TYPE | data);
        return;
    }
    queue->overrun = queue->dropping = true;
    tally(GNI_MODEL_OVERRUNS, 1);
    pthread_cond_signal(&queue->filled);
}

/* ---- Flights ---- */

struct flight *flight_start(struct model_endpoint *endpoint, struct model_queue *queue)
{
    queue_use(queue, false);
    if (++queue->promised > queue->capacity)
        violation("the local completion queue can overflow: %u operations are in flight",
                  queue->promised);
    struct flight *flight = allocate(sizeof *flight);
    flight->endpoint = endpoint;
    flight->queue = queue;
    flight->serial = ++endpoint->nic->serial & LOW_24;
    endpoint->flights++;
    list_append(&endpoint->nic->flights, &flight->node);
    return flight;
}

void flight_borrow(struct flight *flight, unsigned index, const void *bytes, size_t length)
{
    flight->sources[index].bytes = bytes;
    flight->sources[index].length = length;
    flight->sources[index].digest = digest_of(bytes, length);
}

static struct flight *flight_find(struct model_nic *nic, uint64_t serial)
{
    for (struct list *node = nic->flights.next; node != &nic->flights; node = node->next) {
        struct flight *flight = container_of(node, struct flight, node);
        if (flight->serial == serial)
            return flight;
    }
    return NULL;
}

static void flight_land(struct flight *flight, enum fault fault)
{
    if (fault && !(flight->endpoint->nic->modes & GNI_CDM_MODE_ERR_NO_KILL))
        violation("a network error killed the process, whose domain lacks ERR_NO_KILL");
    uint64_t type = flight->descriptor ? GNI_CQ_EVENT_TYPE_POST : GNI_CQ_EVENT_TYPE_SMSG;
    flight->landed = true;
    push(flight->queue,
         type << AT_TYPE | (uint64_t)fault << AT_STATUS | flight->serial << AT_SERIAL | flight->id);
}

static void flight_end(struct flight *flight)
{
    for (int i = 0; i < 2; i++)
        if (flight->sources[i].digest !=
            digest_of(flight->sources[i].bytes, flight->sources[i].length))
            violation("a buffer was changed while in flight");
    flight->queue->promised--;
    flight->endpoint->flights--;
    list_remove(&flight->node);
    free(flight);
}

void flight_reply(struct model_nic *nic, const struct parcel *reply)
{
    struct flight *flight = flight_find(nic, reply->packet.serial);
    if (!flight || flight->landed)
        return;
    if (reply->packet.payload_length)
        memcpy((void *)flight->copy.local_addr, reply->payload, reply->packet.payload_length);
    flight_land(flight, reply->packet.fault);
}

void flights_fail(struct model_nic *nic, struct place peer)
{
    for (struct list *node = nic->flights.next; node != &nic->flights; node = node->next) {
        struct flight *flight = container_of(node, struct flight, node);
        if (!flight->landed && same_place(flight->endpoint->peer, peer))
            flight_land(flight, FAULT_NO_PEER);
    }
}

/* ---- Taking events ---- */

static gni_return_t pop(struct model_queue *queue, gni_cq_entry_t *event)
{
    if (queue->overrun) {
        queue->overrun = false;
        *event = encode(queue->nic, UINT64_C(1) << AT_OVERRUN);
        return GNI_RC_ERROR_RESOURCE;
    }
    if (!queue->count) {
        queue->dropping = false;
        return GNI_RC_NOT_DONE;
    }
    *event = queue->events[queue->first];
    queue->first = (queue->first + 1) % queue->capacity;
    queue->count--;
    if (queue->use == USE_LOCAL && GNI_CQ_GET_TYPE(*event) == GNI_CQ_EVENT_TYPE_SMSG)
        flight_end(flight_find(queue->nic, field(*event, AT_SERIAL, LOW_24)));
    return GNI_CQ_STATUS_OK(*event) ? GNI_RC_SUCCESS : GNI_RC_TRANSACTION_ERROR;
}

/* The blocking wait may run beside other calls, but it takes events: so not beside this one. */
gni_return_t GNI_CqGetEvent(gni_cq_handle_t queue, gni_cq_entry_t *event)
{
    nic_enter(queue->nic);
    if (queue->waiters)
        violation("two threads read one completion queue");
    return nic_leave(queue->nic, pop(queue, event));
}

gni_return_t GNI_CqWaitEvent(gni_cq_handle_t queue, uint64_t timeout, gni_cq_entry_t *event)
{
    if (!queue->blocking)
        return GNI_RC_INVALID_PARAM;
    uint64_t deadline = deadline_after(timeout);
    gni_return_t code;
    pthread_mutex_lock(&queue->nic->lock);
    queue->waiters++;
    while ((code = pop(queue, event)) == GNI_RC_NOT_DONE &&
           nic_wait(queue->nic, &queue->filled, deadline))
        continue;
    queue->waiters--;
    pthread_mutex_unlock(&queue->nic->lock);
    return code == GNI_RC_NOT_DONE ? GNI_RC_TIMEOUT : code;
}

gni_return_t GNI_GetCompleted(gni_cq_handle_t queue, gni_cq_entry_t event,
                              gni_post_descriptor_t **descriptor)
{
    nic_enter(queue->nic);
    struct flight *flight = flight_find(queue->nic, field(event, AT_SERIAL, LOW_24));
    *descriptor = NULL;
    if (GNI_CQ_GET_TYPE(event) != GNI_CQ_EVENT_TYPE_POST)
        return nic_leave(queue->nic, GNI_RC_INVALID_PARAM);
    if (!flight || !flight->landed || flight->queue != queue)
        return nic_leave(queue->nic, GNI_RC_DESCRIPTOR_ERROR);
    if (digest_of(flight->descriptor, sizeof flight->copy) !=
        digest_of(&flight->copy, sizeof flight->copy))
        violation("a descriptor was changed while in flight");

    gni_return_t code = GNI_CQ_STATUS_OK(event) ? GNI_RC_SUCCESS : GNI_RC_TRANSACTION_ERROR;
    *descriptor = flight->descriptor;
    flight->descriptor->status = code;
    flight_end(flight);
    return nic_leave(queue->nic, code);
}
