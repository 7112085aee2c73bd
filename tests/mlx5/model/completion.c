/* Writes completion entries, and raises an event on a queue that was armed. */
#include "model.h"

#include <sys/ioctl.h>
#include <unistd.h>

enum { ENTRY = 64, ARM_REGISTER = 0x20, INDEX_MASK = 0xffffff };
enum { DONE_SEND = 0, DONE_RECEIVE = 2, FAILED_SEND = 13, FAILED_RECEIVE = 14 };

/* `entry` is a long one, whose second half is all of a short one. Its last byte goes last. */
static void publish(struct completions *completions, const struct queue *queue,
                    uint8_t entry[2 * ENTRY], enum syndrome syndrome)
{
    uint32_t record = load_record(completions->record);
    REQUIRE(record <= INDEX_MASK, "a completion record of %#x has more than 24 bits", record);
    REQUIRE(((completions->produced - record) & INDEX_MASK) < completions->count,
            "a completion queue overran");
    uint8_t *fields = entry + ENTRY;
    store_big(fields + 32, 4, queue->user_index);
    store_big(fields + 57, 3, queue->number);
    fields[55] = syndrome;

    size_t size = completions->entry_size;
    uint8_t *slot = completions->ring + (completions->produced & (completions->count - 1)) * size;
    uint8_t owner = (completions->produced & completions->count) != 0;
    memcpy(slot, fields + ENTRY - size, size - 1);
    __atomic_store_n(slot + size - 1, fields[63] | owner, __ATOMIC_RELEASE);
    completions->produced++;
}

void complete_send(struct queue *queue, const struct work *work, enum syndrome syndrome)
{
    uint8_t entry[2 * ENTRY] = {0}, *fields = entry + ENTRY;
    store_big(fields + 44, 4, syndrome ? 0 : work->length);
    fields[56] = work->opcode;
    store_big(fields + 60, 2, work->index);
    model.counts.completions++;
    fields[63] = (syndrome ? FAILED_SEND : DONE_SEND) << 4;
    publish(queue->send_completions, queue, entry, syndrome);
}

void complete_receive(struct queue *queue, const struct arrival *arrival, enum syndrome syndrome)
{
    uint8_t entry[2 * ENTRY] = {0}, *fields = entry + ENTRY;
    const struct packet *packet = arrival->packet;
    store_big(fields + 60, 2, arrival->index);
    fields[63] = (syndrome ? FAILED_RECEIVE : DONE_RECEIVE) << 4;
    if (!syndrome) {
        store_big(fields + 22, 2, model.switches.roce ? 0 : packet->source >> NODE_SHIFT);
        fields[24] = (uint8_t)(packet->route.global << 4 | packet->route.level);
        store_big(fields + 25, 3, packet->source);
        store_big(fields + 44, 4, arrival->length);
    }
    if (!syndrome && arrival->scattered) {
        bool is_short = arrival->length <= ENTRY / 2;
        memcpy(is_short ? fields : entry, arrival->scattered, arrival->length);
        fields[63] |= is_short ? 4 : 8;
    }
    publish(queue->receive_completions, queue, entry, syndrome);
}

/* All queues of a context share the register, so a write for another may hide this one's. */
static bool arming_was_rung(const struct completions *completions, uint32_t arm)
{
    const uint8_t *at = completions->object.context->pages[0] + ARM_REGISTER;
    uint64_t doorbell = be64toh(__atomic_load_n((const uint64_t *)at, __ATOMIC_ACQUIRE));
    if ((uint32_t)doorbell == completions->object.handle)
        return doorbell >> 32 == arm;
    const struct object *other = map_find(&model.objects, (uint32_t)doorbell);
    return other && other->kind == KIND_COMPLETIONS;
}

bool completions_poll(struct completions *completions)
{
    if (completions->channel < 0)
        return false;
    /* Until its event has been read, a program cannot know that the sequence has moved on. */
    bool excused = completions->event_unread;
    int unread = 0;
    if (excused && ioctl(completions->channel, FIONREAD, &unread) == 0)
        completions->event_unread = unread > 0;

    uint32_t arm = load_record(completions->record + 4);
    bool changed = arm != completions->last_arm;
    completions->last_arm = arm;
    if (arm >> 28 != completions->events % 4) {
        REQUIRE(!changed || excused, "a completion queue is armed with a stale sequence number");
        return false;
    }
    REQUIRE(!(arm >> 24 & 15), "arming for solicited completions is not modelled");
    if (!((completions->produced - arm) & INDEX_MASK) || !arming_was_rung(completions, arm))
        return false;

    struct ib_uverbs_comp_event_desc event = {completions->user_handle};
    REQUIRE(write(completions->channel, &event, sizeof event) == sizeof event,
            "a completion channel is closed before its queue");
    completions->events++;
    completions->event_unread = true;
    return true;
}
