/* Each allocation and system call fails in turn, on one side, from opening to the first traffic.
 * The connect limit is 1, so a place in it that leaks would block the next try. */
#include "support/faults.h"
#include "support/mix.h"
#include "support/usage.h"

#include <errno.h>
#include <string.h>

static void check_true_cause(weft_status status, const char *text)
{
    struct fault fault = fault_seen();
    if (!fault.call)
        check_failed("\"%s\" without a fault: %s", weft_status_text(status), text);
    bool memory = fault.error == ENOMEM;
    if (status != WEFT_ERR_LIMIT && !(memory && status == WEFT_ERR_NO_MEMORY))
        check_failed("%s failed, but the status is \"%s\": %s", fault.call,
                     weft_status_text(status), text);
    CHECK_CONTAINS(text, memory ? "memory" : strerror(fault.error));
}

/* For a loop around a call: true if it failed, with the true cause. The fault comes only once. */
static bool must_retry(weft_status status, unsigned *tries)
{
    if (status >= 0)
        return false;
    check_true_cause(status, weft_last_error());
    check_equal("failed tries", ++*tries, 1);
    return true;
}

static void open_despite_fault(struct side *side, unsigned *tries)
{
    weft_worker_options options = {.connect_limit = 1, .peer_timeout_ms = stretched(5000)};
    weft_address address;
    while (must_retry(weft_worker_open(&options, &side->worker), tries))
        continue;
    while (must_retry(weft_worker_address(side->worker, &address), tries))
        continue;
    side_publish(side, NULL);
}

static void accept_if_possible(void *context, weft_request *request)
{
    (void)context;
    weft_endpoint *endpoint;
    weft_accept(request, NULL, 0, &endpoint);
}

static void serve(struct side *side, bool dials)
{
    weft_listen_options options = {.on_request = accept_if_possible};
    weft_listener *listener = NULL;
    struct sink sink;
    unsigned tries = 0;
    open_despite_fault(side, &tries);
    while (dials &&
           must_retry(weft_listen(side->worker, listen_address(), &options, &listener), &tries))
        continue;
    side_publish(side, listener);
    fault_pause(true);
    sink_open(&sink, side);
    fault_pause(false);
    tell(side, 1, 0);
    hear(side, 1);
    fault_pause(true);
    tell(side, 1, 0);
    hear(side, 1);
    sink_close(&sink, side);
}

static weft_status try_to_work(struct side *side, bool dials, bool is_victim)
{
    weft_endpoint *endpoint;
    weft_status status = dials ? weft_dial(side->worker, published_listener(), NULL, &endpoint)
                               : weft_connect(side->worker, side_address(0), &endpoint);
    if (status != WEFT_OK) {
        check_true_cause(status, weft_last_error());
        return status;
    }
    status = flush_endpoint(side, endpoint) ?: burst_run(side, endpoint);
    if (status != WEFT_OK && is_victim && weft_endpoint_status(endpoint) < 0)
        check_true_cause(weft_endpoint_status(endpoint), weft_endpoint_error(endpoint));
    else if (status != WEFT_OK && is_victim)
        CHECK(fault_seen().call && (status == WEFT_ERR_NO_MEMORY || status == WEFT_ERR_LIMIT));
    close_endpoint(side, endpoint);
    return status;
}

static void visit(struct side *side, bool dials, bool is_victim)
{
    unsigned tries = 0;
    open_despite_fault(side, &tries);
    hear(side, 0);
    try_to_work(side, dials, is_victim);
    fault_pause(true);
    tell(side, 0, 0);
    hear(side, 0);
    CHECK_OK(try_to_work(side, dials, false));
    side_close(side);
    tell(side, 0, 0);
}

static void fail_each_step(struct side *side, int victim, bool dials)
{
    struct usage before = usage_baseline(side);
    bool is_victim = side->rank == victim;
    unsigned nth = 1;
    for (bool happened = true; happened; nth += 1 + slowdown() / 10) {
        note("call %u", nth);
        fault_plan(is_victim ? nth : 0);
        if (side->rank)
            visit(side, dials, is_victim);
        else
            serve(side, dials);
        note("call %u, %s", nth, fault_seen().call ?: "none here");
        check_nothing_held(before);
        tell(side, !side->rank, fault_seen().call != NULL);
        happened = hear(side, !side->rank) || fault_seen().call;
    }
    CHECK(nth > 10);
}

TEST(each_step_of_connecting_fails_in_turn, .manual = true)
{
    fail_each_step(side, 1, false);
}

TEST(each_step_of_being_connected_to_fails_in_turn, .manual = true)
{
    fail_each_step(side, 0, false);
}

TEST(each_step_of_dialing_fails_in_turn, .manual = true)
{
    fail_each_step(side, 1, true);
}

TEST(each_step_of_listening_and_accepting_fails_in_turn, .manual = true)
{
    fail_each_step(side, 0, true);
}

static void make_regions(struct side *side)
{
    static uint64_t memory[8];
    weft_region *registered, *allocated;
    unsigned tries = 0;
    while (must_retry(weft_region_register(side->worker, memory, sizeof memory, WEFT_ACCESS_ALL,
                                           NULL, &registered),
                      &tries))
        continue;
    while (must_retry(weft_region_allocate(side->worker, 5000, WEFT_ACCESS_ALL, NULL, &allocated),
                      &tries))
        continue;
    fill(weft_region_base(allocated), 5000, 1);
    fault_pause(true);
    tell(side, 1, weft_region_key(allocated));
    hear(side, 1);
    weft_endpoint *reader = side_connect(side, 1);
    fault_pause(false);
    while (must_retry(weft_region_revoke(registered), &tries))
        continue;
    while (must_retry(weft_region_revoke(allocated), &tries))
        continue;
    fault_pause(true);

    /* Telling the reader may need memory too, and then the fault costs the connection. A link may
     * say so only in a later round, which a flush with nothing to confirm does not wait for. */
    weft_status told = send_message(side, reader, 1, 8);
    if (told == WEFT_OK)
        told = flush_endpoint(side, reader);
    if (told != WEFT_OK) {
        CHECK_STATUS(told, WEFT_ERR_NO_MEMORY);
        CHECK(fault_seen().error == ENOMEM && tries == 0);
    }
    tell(side, 1, told == WEFT_OK);
    tell(side, 1, weft_region_key(allocated));
    hear(side, 1);
}

static void read_regions(struct side *side)
{
    weft_key key = hear(side, 0);
    weft_endpoint *owner = side_connect(side, 0);
    CHECK_OK(get_bytes(side, owner, key, 0, 5000, 1));
    tell(side, 0, 0);
    if (!hear(side, 0))
        CHECK(await_failure(side, owner) < 0);
    key = hear(side, 0);
    CHECK_OK(get_bytes(side, side_connect(side, 0), key, 0, 5000, 1));
    tell(side, 0, 0);
}

TEST(each_step_of_making_and_revoking_a_region_fails_in_turn, .manual = true)
{
    struct usage before = usage_baseline(side);
    for (unsigned nth = 1, happened = 1; happened; nth++) {
        note("call %u", nth);
        side_open(side, NULL);
        meet(side);
        fault_plan(side->rank ? 0 : nth);
        if (side->rank == 0)
            make_regions(side);
        else
            read_regions(side);
        side_close(side);
        check_nothing_held(before);
        tell(side, !side->rank, fault_seen().call != NULL);
        happened = hear(side, !side->rank) || fault_seen().call;
        CHECK(happened || nth > 3);
    }
}
