/* Rank 1 is stopped just before each of its system calls in turn. Meanwhile rank 0 takes its memory
 * back and reuses it. */
#include "neighbors.h"

#include <string.h>

enum ending { REVOKE, CLOSE_REGION, CLOSE_DOMAIN, ABORT_ENDPOINT, CLOSE_WORKER, CANCEL_SEND };

/* A call that waited for the writer would take the whole peer timeout. */
enum { PATIENCE_MS = 30000, PROMPT_MS = 3000 };

static void hold(struct side *side)
{
    tell(side, 0, true);
    hear_idle(side, 0);
}

/* Each returns false if the errand ended before that call. */
static bool copy(struct side *side, enum errand errand, unsigned call)
{
    struct transfer transfer;
    pair_open(side, NULL);
    weft_key key = hear_idle(side, 0);
    copies = (struct copies){.trap_at = call, .trap = hold, .side = side};
    errand_start(&transfer, side, errand, key);
    weft_status status = errand_settle(side, &transfer);
    bool held = copies.count >= call;
    copies.trap_at = 0;
    CHECK(held ? status != WEFT_ERR_PROTOCOL : status == WEFT_OK);
    tell(side, 0, held && status == WEFT_OK);
    pair_close(side);
    return held;
}

static void take_back(struct side *side, enum ending ending, weft_region *region,
                      weft_domain **domain, weft_op *send)
{
    double begun = now_ms();
    if (ending == REVOKE) {
        CHECK_OK(weft_region_revoke(region));
    } else if (ending == CLOSE_REGION) {
        weft_region_close(region);
    } else if (ending == CLOSE_DOMAIN) {
        weft_domain_close(*domain);
        *domain = NULL;
    } else if (ending == ABORT_ENDPOINT) {
        weft_endpoint_abort(side->peer);
    } else if (ending == CLOSE_WORKER) {
        side_close(side);
    } else {
        CHECK(weft_cancel(side->worker, send));
    }
    if (side->worker && send->status == WEFT_PENDING)
        finish(side, send);
    CHECK_AT_MOST(now_ms() - begun, PROMPT_MS);
}

static bool own(struct side *side, enum errand errand, enum ending ending, bool in_domain)
{
    size_t length = errand_length(errand);
    bool is_put = errand == SHORT_PUT || errand == LONG_PUT;
    uint8_t *bytes = is_put ? buffer_new(length) : buffer_filled(length, ERRAND_SEED);
    weft_domain *domain = in_domain ? domain_new() : NULL;
    weft_region *region;
    weft_op send = {0};
    pair_open(side, &(weft_worker_options){.domain = domain, .peer_timeout_ms = PATIENCE_MS});
    CHECK_OK(
        domain ? weft_domain_register(domain, bytes, length, WEFT_ACCESS_ALL, NULL, &region)
               : weft_region_register(side->worker, bytes, length, WEFT_ACCESS_ALL, NULL, &region));
    if (errand == RECEIVE)
        CHECK_STATUS(weft_send(side->peer, ERRAND_SEED, bytes, length, &send), WEFT_PENDING);
    tell(side, 1, weft_region_key(region));

    bool held = hear_idle(side, 1);
    if (held) {
        side_stop(1);
        take_back(side, ending, region, &domain, &send);
        memset(bytes, SECRET, length);
        side_continue(1);
        tell(side, 1, 0);
        /* First with no call of ours, which might hide a late write or do the work for it. */
        for (double end = now_ms() + 3; !told(side, 1) && now_ms() < end;)
            sleep_for(1);
        bool succeeded = hear(side, 1);
        CHECK(!succeeded);
        CHECK_ALL(bytes, length, SECRET);
    }
    pair_close(side);
    weft_domain_close(domain);
    buffer_free(bytes, length);
    return held;
}

static void hold_at_each_call(struct side *side, enum errand errand, enum ending ending,
                              bool in_domain)
{
    unsigned call = 0;
    do
        note("errand %d, ending %d, in a domain %d, call %u", errand, ending, in_domain, ++call);
    while (side->rank ? copy(side, errand, call) : own(side, errand, ending, in_domain));
    CHECK(call > 2);
}

static void hold_accesses(struct side *side, enum ending ending, bool in_domain)
{
    for (enum errand errand = SHORT_PUT; errand < RECEIVE; errand++)
        hold_at_each_call(side, errand, ending, in_domain);
}

TEST(a_revoke_shuts_out_a_stopped_peer, .manual = true)
{
    hold_accesses(side, REVOKE, false);
}

TEST(closing_the_region_or_its_domain_shuts_out_a_stopped_peer, .manual = true)
{
    hold_accesses(side, CLOSE_REGION, false);
    hold_accesses(side, CLOSE_DOMAIN, true);
}

TEST(aborting_the_endpoint_shuts_out_a_stopped_peer, .manual = true)
{
    hold_accesses(side, ABORT_ENDPOINT, false);
    hold_at_each_call(side, RECEIVE, ABORT_ENDPOINT, false);
}

TEST(closing_the_worker_shuts_out_a_stopped_peer, .manual = true)
{
    hold_accesses(side, CLOSE_WORKER, false);
    hold_at_each_call(side, SHORT_PUT, CLOSE_WORKER, true);
    hold_at_each_call(side, SHORT_GET, CLOSE_WORKER, true);
    hold_at_each_call(side, RECEIVE, CLOSE_WORKER, false);
}

TEST(canceling_a_send_shuts_out_a_stopped_receiver, .manual = true)
{
    hold_at_each_call(side, RECEIVE, CANCEL_SEND, false);
}
