/* Random posts, arrivals, probes, claims and cancels, against two plain lists.
 * Rank 0 receives, and tells the others what to send. */
#include "support/traffic.h"

#include <stdlib.h>
#include <string.h>

enum { LIST_MAX = 200, BATCH = 4 };

#define STOP UINT64_MAX

struct posted {
    weft_op op;
    weft_filter filter;
    uint64_t serial;
};

/* A message's serial number is both its payload and its `data`. */
struct model {
    struct side *side;
    weft_endpoint *senders[2];
    struct posted *posted[LIST_MAX];
    weft_envelope unexpected[LIST_MAX + BATCH];
    size_t posted_count, unexpected_count;
    uint64_t next_serial;
};

static uint64_t spread(uint64_t bits)
{
    return (bits & 3) | (bits >> 2 & 1) << 31 | (bits >> 3 & 1) << 63;
}

static weft_envelope message_of(uint64_t serial)
{
    uint64_t bits = serial * UINT64_C(0x9e3779b97f4a7c15) >> 40;
    return (weft_envelope){.tag = spread(bits), .data = serial, .channel = bits / 16 % 5 == 0};
}

static void send_on_demand(struct side *side)
{
    for (uint64_t first; (first = hear(side, 0)) != STOP; tell(side, 0, 0)) {
        for (uint64_t serial = first; serial < first + BATCH; serial++) {
            weft_envelope message = message_of(serial);
            weft_send_options options = {serial, WEFT_WITH_DATA, message.channel};
            weft_op op = {0};
            weft_sendv(side->peer, message.tag, &(struct iovec){&serial, 8}, 1, &options, &op);
            CHECK_OK(finish(side, &op));
        }
        CHECK_OK(flush_endpoint(side, side->peer));
    }
}

static bool matches(const weft_filter *filter, const weft_envelope *message)
{
    return (!filter->source || filter->source == message->sender) &&
           filter->channel == message->channel && !((filter->tag ^ message->tag) & filter->mask);
}

static weft_filter random_filter(struct model *model)
{
    struct side *side = model->side;
    uint64_t source = random_below(side, 3), partial = spread(random_below(side, 16));
    return (weft_filter){.source = source < 2 ? model->senders[source] : NULL,
                         .tag = spread(random_below(side, 16)),
                         .mask = random_below(side, 2) ? WEFT_TAG_EXACT : partial,
                         .channel = random_below(side, 5) == 0};
}

static void check_same(const weft_envelope *actual, const weft_envelope *expected)
{
    CHECK_EQUAL(actual->data, expected->data);
    CHECK(actual->sender == expected->sender && actual->tag == expected->tag &&
          actual->channel == expected->channel);
}

static void check_got(struct model *model, struct posted *posted, const weft_envelope *expected)
{
    CHECK_OK(finish(model->side, &posted->op));
    check_same(&posted->op.received, expected);
    CHECK_EQUAL(posted->serial, expected->data);
    free(posted);
}

static struct posted *take_posted(struct model *model, size_t index)
{
    struct posted *posted = model->posted[index];
    memmove(&model->posted[index], &model->posted[index + 1],
            (--model->posted_count - index) * sizeof(struct posted *));
    return posted;
}

/* Copies out the oldest message that matches, if there is one. */
static bool find_unexpected(struct model *model, const weft_filter *filter, bool take,
                            weft_envelope *found)
{
    for (size_t i = 0; i < model->unexpected_count; i++) {
        if (!matches(filter, &model->unexpected[i]))
            continue;
        *found = model->unexpected[i];
        if (take)
            memmove(&model->unexpected[i], &model->unexpected[i + 1],
                    (--model->unexpected_count - i) * sizeof *found);
        return true;
    }
    return false;
}

static void arrive(struct model *model)
{
    int sender = (int)random_below(model->side, 2);
    tell(model->side, 1 + sender, model->next_serial);
    hear(model->side, 1 + sender);
    for (int i = 0; i < BATCH; i++) {
        weft_envelope message = message_of(model->next_serial++);
        message.sender = model->senders[sender];
        size_t at = 0;
        while (at < model->posted_count && !matches(&model->posted[at]->filter, &message))
            at++;
        if (at < model->posted_count)
            check_got(model, take_posted(model, at), &message);
        else
            model->unexpected[model->unexpected_count++] = message;
    }
    for (size_t i = 0; i < model->posted_count; i++)
        CHECK_STATUS(model->posted[i]->op.status, WEFT_PENDING);
}

static void post(struct model *model)
{
    struct posted *posted = allocate(1, sizeof *posted);
    weft_envelope expected;
    posted->filter = random_filter(model);
    weft_recvv(model->side->worker, &posted->filter, &(struct iovec){&posted->serial, 8}, 1,
               &posted->op);
    if (find_unexpected(model, &posted->filter, true, &expected)) {
        check_got(model, posted, &expected);
    } else {
        CHECK_STATUS(posted->op.status, WEFT_PENDING);
        model->posted[model->posted_count++] = posted;
    }
}

static void probe(struct model *model, bool claims)
{
    weft_filter filter = random_filter(model);
    weft_envelope expected, probed;
    weft_message *claimed = NULL;
    bool there = find_unexpected(model, &filter, claims, &expected);
    CHECK_STATUS(claims ? weft_claim(model->side->worker, &filter, &claimed)
                        : weft_probe(model->side->worker, &filter, &probed),
                 there ? WEFT_OK : WEFT_ERR_NO_MESSAGE);
    if (there)
        check_same(claims ? &claimed->envelope : &probed, &expected);
    if (there && claims)
        weft_message_release(claimed);
}

static void cancel(struct model *model)
{
    struct posted *posted = take_posted(model, random_below(model->side, model->posted_count));
    CHECK(weft_cancel(model->side->worker, &posted->op));
    CHECK_STATUS(finish(model->side, &posted->op), WEFT_ERR_CANCELED);
    free(posted);
}

TEST(matching_agrees_with_a_plain_list_model, .sides = 3)
{
    if (side->rank) {
        send_on_demand(side);
        return;
    }
    struct model model = {side, .senders = {side_connect(side, 1), side_connect(side, 2)}};
    for (size_t turn = 0; turn < scaled(40000); turn++) {
        /* The lists take turns at growing long. */
        uint64_t choice = random_below(side, 20), arrivals = turn / 1000 % 2 ? 1 : 5;
        note("turn %zu", turn);
        if (choice < arrivals && model.unexpected_count < LIST_MAX)
            arrive(&model);
        else if (choice < 14 && model.posted_count < LIST_MAX)
            post(&model);
        else if (choice < 18)
            probe(&model, choice == 17);
        else if (model.posted_count)
            cancel(&model);
    }
    while (model.posted_count)
        cancel(&model);
    tell(side, 1, STOP);
    tell(side, 2, STOP);
}
