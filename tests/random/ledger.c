/* The rules for messages: once, whole, in order, and there when Weft has said so. */
#include "random/actor.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct message *message_at(uint64_t number)
{
    EXPECT(number && number < MESSAGES_MAX && model->messages[number].written,
           "nobody has sent a message %" PRIu64, number);
    return &model->messages[number];
}

/* A tag is the message's number, and below it the class that the draft has as its tag. */
unsigned message_write(const struct message *draft)
{
    unsigned number = ++model->message_count;
    EXPECT(number < MESSAGES_MAX, "the ledger is full");
    struct message *message = &model->messages[number];
    size_t start = offsetof(struct message, sender), end = offsetof(struct message, fate);
    memcpy((char *)message + start, (const char *)draft + start, end - start);
    message->stream = draft->previous ? message_at(draft->previous)->stream : number;
    if (draft->reader != NOBODY)
        message->tag += (uint64_t)number * TAG_CLASSES;
    message->written = true;
    return number;
}

const char *message_text(unsigned number)
{
    static const char *const fates[] = {"starting", "open", "reported sent", "failed", "not sent"};
    static _Thread_local char text[160];
    const struct message *message = message_at(number);
    bool guest = message->from == NOBODY;
    enum fate fate = message->fate;
    snprintf(text, sizeof text, "%smessage %u (%zu bytes, flags %u, %s %d to host %d, %s%s%s%s)",
             message->reader == NOBODY ? "active " : "", number, message->length, message->flags,
             guest ? "guest" : "host", guest ? message->sender % RANKS_MAX : message->from,
             message->to, fates[fate], message->vouched ? ", vouched for" : "",
             message->copied ? ", no op" : "", message->exposed ? ", exposed" : "");
    return text;
}

bool message_is_owed(const struct message *message)
{
    if (!message->written || message->taken)
        return false;
    enum fate fate = message->fate;
    return (fate == OPEN && message->firm) || (fate == SENT && message->sturdy) || message->vouched;
}

/* Tagged messages may pass each other, as filters decide. Under a full budget they may also pass
 * active ones. */
void message_take(unsigned number, int rank)
{
    struct message *message = message_at(number);
    EXPECT(message->to == rank, "host %d got %s", rank, message_text(number));
    EXPECT(!atomic_exchange(&message->taken, true), "%s came twice", message_text(number));
    EXPECT(message->fate != UNSENT, "%s came", message_text(number));
    EXPECT(!message->overtaken, "%s came after a later one", message_text(number));
    pulse();
    if (message->reader != NOBODY && model->plan.hosts[rank].budget)
        return;
    for (unsigned at = message->previous; at; at = message_at(at)->previous)
        if (message_at(at)->reader == NOBODY)
            message_at(at)->overtaken = true;
}

/* A flush or close has succeeded, which was started after `last` and at the time `before`. */
void messages_vouch(unsigned last, unsigned before)
{
    for (unsigned at = last; at; at = message_at(at)->previous) {
        struct message *message = message_at(at);
        if (message->fate != SENT || message->sent_at > before || message->copied)
            continue;
        EXPECT(message->reader != NOBODY || message->taken,
               "a flush or close succeeded before %s was handled", message_text(at));
        message->vouched = true;
    }
}

uint64_t data_of(unsigned number)
{
    return number * UINT64_C(0x0123456789abcdef);
}

uint32_t channel_of(int thread)
{
    return thread == NOBODY ? 0 : (uint32_t)thread * 127;
}

unsigned check_envelope(const weft_envelope *envelope, unsigned number)
{
    const struct message *message = message_at(number);
    uint32_t with_data = message->flags & WEFT_WITH_DATA;
    EXPECT(envelope->sender && envelope->tag == message->tag &&
               envelope->length == message->length &&
               (envelope->flags & WEFT_WITH_DATA) == with_data &&
               envelope->data == (with_data ? data_of(number) : 0) &&
               envelope->channel == channel_of(message->reader),
           "%s has a wrong envelope", message_text(number));
    return number;
}

bool receipt_matches(const struct receipt *receipt, const struct message *message)
{
    return !((receipt->tag ^ message->tag) & receipt->mask) &&
           (receipt->source == NOBODY || receipt->source == message->from);
}

/* True if, when `receipt` was posted, another may have held the message, and let it go later. */
static bool may_have_been_held(const struct actor *actor, const struct receipt *receipt,
                               const struct message *message)
{
    for (unsigned i = 0, count = actor->receipt_count; i < count; i++) {
        const struct receipt *other = &actor->receipts[i];
        if (other->gave_up && other->posted <= receipt->posted && other->ended > receipt->posted &&
            receipt_matches(other, message))
            return true;
    }
    return false;
}

/* Of two messages of one stream that match a receive, it must not get the later while the earlier
 * is left for a receive that was posted after it. */
void check_order(const struct actor *actor)
{
    const struct receipt **takers = allocate(MESSAGES_MAX, sizeof(const struct receipt *));
    const struct receipt *end = actor->receipts + actor->receipt_count;
    doing("checks the order of its messages");
    for (const struct receipt *receipt = actor->receipts; receipt < end; receipt++)
        if (!receipt->peeked)
            takers[receipt->message] = receipt;

    for (const struct receipt *receipt = actor->receipts; receipt < end; receipt++) {
        if (!receipt->message)
            continue;
        for (unsigned at = receipt->message; (at = message_at(at)->previous);) {
            const struct receipt *taker = takers[at];
            if (taker && receipt_matches(receipt, message_at(at)) &&
                (taker->posted == receipt->posted ? taker > receipt
                                                  : taker->posted > receipt->posted))
                EXPECT(may_have_been_held(actor, receipt, message_at(at)), "message %u overtook %s",
                       receipt->message, message_text(at));
        }
    }
    free(takers);
}
