/* The model returns the documented codes, and each of its switches has its effect. */
#include "pair.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CASE(name) static void name(void **state __attribute__((unused)))

enum { TRIES = 5000 }; /* for an effect that a switch has only now and then */

static gni_return_t attach_with(uint8_t ptag, uint32_t device)
{
    gni_cdm_handle_t domain;
    gni_nic_handle_t nic;
    uint32_t address;
    assert_ok(GNI_CdmCreate((uint32_t)getpid(), ptag, COOKIE, 0, &domain));
    gni_return_t code = GNI_CdmAttach(domain, device, &address, &nic);
    if (code == GNI_RC_SUCCESS)
        assert_int_equal(GNI_CdmAttach(domain, device, &address, &nic), GNI_RC_INVALID_STATE);
    assert_ok(GNI_CdmDestroy(domain));
    return code;
}

CASE(only_granted_credentials_attach)
{
    setenv("GNI_MODEL_SWITCHES", "", 1);
    assert_ok(attach_with(PTAG, 0));
    assert_ok(attach_with(GNI_FIND_ALLOC_PTAG, 0));
    assert_int_equal(attach_with(PTAG + 1, 0), GNI_RC_PERMISSION_ERROR);
    assert_int_equal(attach_with(PTAG, 1), GNI_RC_NO_MATCH);
    setenv("GNI_MODEL_SWITCHES", "gemini", 1);
    assert_int_equal(attach_with(GNI_FIND_ALLOC_PTAG, 0), GNI_RC_PERMISSION_ERROR);
}

CASE(unbound_endpoints_and_busy_objects_are_refused)
{
    pair_open("");
    gni_post_descriptor_t put = descriptor_for(GNI_POST_FMA_PUT, 8), *completed;
    gni_cq_entry_t event;
    assert_ok(post(&put));
    assert_int_equal(GNI_EpUnbind(a.endpoint), GNI_RC_NOT_DONE);
    assert_ok(await_post(&completed, &event));
    assert_int_equal(GNI_GetCompleted(a.local, event, &completed), GNI_RC_DESCRIPTOR_ERROR);
    assert_ok(GNI_EpUnbind(a.endpoint));

    assert_int_equal(post(&put), GNI_RC_INVALID_PARAM);
    assert_int_equal(send_text("x", 1), GNI_RC_INVALID_PARAM);
    assert_int_equal(GNI_SmsgInit(a.endpoint, &a.attributes, &b.attributes), GNI_RC_INVALID_STATE);
    assert_int_equal(GNI_CqDestroy(a.local), GNI_RC_ERROR_RESOURCE);
    assert_ok(GNI_EpDestroy(a.endpoint));
    assert_ok(GNI_CqDestroy(a.local));
}

/* ---- Messages ---- */

static const char *next_text(void)
{
    void *message = NULL;
    uint8_t tag = GNI_SMSG_ANY_TAG;
    return GNI_SmsgGetNextWTag(b.endpoint, &message, &tag) == GNI_RC_SUCCESS ? message : NULL;
}

static void send_when_credit_returns(void)
{
    for (int i = 0; send_text("late", 1) == GNI_RC_NOT_DONE; i++) {
        assert_in_range(i, 0, PATIENCE_MS);
        usleep(1000);
    }
}

CASE(a_message_lies_in_the_mailbox_until_it_is_released)
{
    pair_open("");
    assert_ok(GNI_SmsgInit(a.endpoint, &a.attributes, &b.attributes));
    assert_ok(send_text("before the receiver is set up", 5));
    assert_ok(GNI_SmsgInit(b.endpoint, &b.attributes, &a.attributes));
    assert_int_equal(GNI_SmsgRelease(b.endpoint), GNI_RC_NOT_DONE);

    void *message;
    uint8_t tag = 6;
    assert_int_equal(GNI_SmsgGetNextWTag(b.endpoint, &message, &tag), GNI_RC_NO_MATCH);
    tag = GNI_SMSG_ANY_TAG;
    assert_ok(GNI_SmsgGetNextWTag(b.endpoint, &message, &tag));
    assert_int_equal(tag, 5);
    assert_in_range((uintptr_t)message - (uintptr_t)b.mailbox, 64, MEMORY_SIZE);
    assert_string_equal(message, "before the receiver is set up");
    assert_ok(GNI_SmsgRelease(b.endpoint));
    assert_int_equal(*(uint8_t *)message, GNI_MODEL_POISON);
    assert_null(next_text());
}

CASE(a_send_needs_a_credit_and_must_fit)
{
    pair_open("");
    pair_join();
    assert_int_equal(GNI_SmsgSendWTag(a.endpoint, a.memory, 1, a.memory, MESSAGE_MAX, 0, 1),
                     GNI_RC_ERROR_RESOURCE);
    assert_int_equal(send_text("x", GNI_SMSG_ANY_TAG), GNI_RC_INVALID_PARAM);
    for (int i = 0; i < CREDITS; i++)
        assert_ok(send_text("x", 1));
    assert_int_equal(send_text("x", 1), GNI_RC_NOT_DONE);
    assert_non_null(next_text());
    assert_ok(GNI_SmsgRelease(b.endpoint));
    send_when_credit_returns();
}

CASE(late_credits_are_short_and_come_in_batches)
{
    pair_open("late-credits");
    pair_join();
    for (int i = 0; i < CREDITS - 1; i++)
        assert_ok(send_text("x", 1));
    for (int i = 0; i < CREDITS / 2; i++) {
        usleep(5000);
        assert_int_equal(send_text("x", 1), GNI_RC_NOT_DONE);
        assert_non_null(next_text());
        assert_ok(GNI_SmsgRelease(b.endpoint));
    }
    send_when_credit_returns();
}

CASE(early_events_outnumber_messages)
{
    pair_open("early-events");
    pair_join();
    gni_cq_entry_t event;
    int events = 0;
    for (int i = 0; i < 64; i++) {
        send_when_credit_returns();
        assert_non_null(next_text());
        assert_ok(GNI_SmsgRelease(b.endpoint));
        while (GNI_CqGetEvent(b.remote, &event) == GNI_RC_SUCCESS)
            events++;
    }
    assert_in_range(events, 65, 128);
}

/* ---- Events ---- */

static gni_return_t raise_remote_event(gni_cq_entry_t *event)
{
    gni_post_descriptor_t put = descriptor_for(GNI_POST_FMA_PUT, 0);
    put.cq_mode |= GNI_CQMODE_REMOTE_EVENT;
    assert_ok(run_post(&put));
    return event ? GNI_CqGetEvent(b.remote, event) : GNI_RC_SUCCESS;
}

CASE(event_data_is_cut_as_the_device_would)
{
    static const struct {
        const char *switches;
        uint64_t instance, remote_instance;
    } cases[] = {{"", 0x345678, 0x12345678},
                 {"gemini", 0x12345678, 0x12345678},
                 {"gemini,short-ids", 0x345678, 0x345678}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        gni_cq_entry_t event;
        pair_open(cases[i].switches);
        assert_ok(GNI_EpSetEventData(a.endpoint, 0, 0x12345678));
        assert_ok(raise_remote_event(&event));
        assert_int_equal(GNI_CQ_GET_INST_ID(event), cases[i].instance);
        assert_int_equal(GNI_CQ_GET_REM_INST_ID(event), cases[i].remote_instance);
        assert_int_equal(pair_close(NULL), 0);
    }
}

CASE(a_full_remote_queue_loses_events_until_it_is_emptied)
{
    pair_open("");
    gni_cq_entry_t event;
    for (int i = 0; i < ENTRIES; i++)
        raise_remote_event(NULL);
    assert_int_equal(raise_remote_event(&event), GNI_RC_ERROR_RESOURCE);
    assert_true(GNI_CQ_OVERRUN(event));
    for (int i = 0; i < ENTRIES; i++)
        assert_ok(raise_remote_event(&event));
    assert_int_equal(raise_remote_event(&event), GNI_RC_NOT_DONE);
    assert_ok(raise_remote_event(&event));
    assert_int_equal(GNI_CqWaitEvent(b.remote, 1, &event), GNI_RC_TIMEOUT);
}

CASE(the_overrun_switch_loses_events_from_an_empty_queue)
{
    pair_open("overrun");
    gni_cq_entry_t event;
    for (int i = 0; raise_remote_event(&event) != GNI_RC_ERROR_RESOURCE; i++)
        assert_in_range(i, 0, TRIES);
}

/* ---- Posts ---- */

CASE(puts_take_any_alignment_and_gets_do_not)
{
    pair_open("");
    for (int bte = 0; bte < 2; bte++) {
        gni_post_descriptor_t put = descriptor_for(bte ? GNI_POST_RDMA_PUT : GNI_POST_FMA_PUT, 3);
        memcpy(a.memory, bte ? "bte" : "fma", 4);
        put.remote_addr++;
        assert_ok(run_post(&put));

        gni_post_descriptor_t get = descriptor_for(bte ? GNI_POST_RDMA_GET : GNI_POST_FMA_GET, 4);
        assert_ok(run_post(&get));
        assert_memory_equal(a.memory, bte ? "\0bte" : "\0fma", 4);
        uint64_t *fields[] = {&get.local_addr, &get.remote_addr, &get.length};
        for (int i = 0; i < 3; i++) {
            *fields[i] += 2;
            assert_int_equal(post(&get), GNI_RC_ALIGNMENT_ERROR);
            *fields[i] -= 2;
        }
        get.length = 0;
        assert_int_equal(post(&get), GNI_RC_INVALID_PARAM);
        put.cq_mode |= GNI_CQMODE_LOCAL_EVENT;
        assert_int_equal(post(&put), GNI_RC_INVALID_PARAM);
    }
}

static gni_post_descriptor_t atomic_for(gni_fma_cmd_type_t command, uint64_t width, uint64_t first)
{
    gni_post_descriptor_t atomic = descriptor_for(GNI_POST_AMO, width);
    atomic.amo_cmd = command;
    atomic.first_operand = first;
    atomic.second_operand = 99;
    return atomic;
}

CASE(atomics_compute_and_fetch)
{
    static const struct {
        gni_fma_cmd_type_t command;
        uint64_t width, operand, result, fetched;
    } cases[] = {
        {GNI_FMA_ATOMIC_FADD, 8, 10, 22, 12},      {GNI_FMA_ATOMIC_FAND, 8, 10, 8, 12},
        {GNI_FMA_ATOMIC_OR, 8, 10, 14, 0},         {GNI_FMA_ATOMIC_XOR, 8, 10, 6, 0},
        {GNI_FMA_ATOMIC_CSWAP, 8, 12, 99, 12},     {GNI_FMA_ATOMIC_CSWAP, 8, 10, 12, 12},
        {GNI_FMA_ATOMIC2_FSWAP, 8, 10, 10, 12},    {GNI_FMA_ATOMIC2_FIADD_S, 4, UINT32_MAX, 11, 12},
        {GNI_FMA_ATOMIC2_FCSWAP_S, 4, 12, 99, 12},
    };
    pair_open("");
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        gni_post_descriptor_t atomic =
            atomic_for(cases[i].command, cases[i].width, cases[i].operand);
        memset(a.memory, 0, 8);
        memcpy(b.memory, &(uint64_t){12}, 8);
        assert_ok(run_post(&atomic));
        assert_memory_equal(b.memory, &cases[i].result, 8);
        assert_memory_equal(a.memory, &cases[i].fetched, 8);
        atomic.remote_addr += cases[i].width / 2;
        assert_int_equal(post(&atomic), GNI_RC_ALIGNMENT_ERROR);
    }
}

CASE(gemini_lacks_the_second_set_of_atomics)
{
    pair_open("gemini");
    gni_post_descriptor_t atomic = atomic_for(GNI_FMA_ATOMIC2_FIADD_S, 4, 1);
    assert_int_equal(post(&atomic), GNI_RC_INVALID_PARAM);
}

static void assert_fails(gni_post_descriptor_t descriptor, const char *why)
{
    gni_post_descriptor_t *completed;
    gni_cq_entry_t event;
    uint32_t recoverable = 1;
    char text[64];
    assert_ok(post(&descriptor));
    assert_int_equal(await_post(&completed, &event), GNI_RC_TRANSACTION_ERROR);
    assert_ok(GNI_CqErrorRecoverable(event, &recoverable));
    assert_false(recoverable);
    assert_ok(GNI_CqErrorStr(event, text, sizeof text));
    assert_non_null(strstr(text, why));
}

CASE(bad_memory_and_dead_peers_give_transaction_errors)
{
    pair_open("");
    pair_join();
    gni_post_descriptor_t put = descriptor_for(GNI_POST_FMA_PUT, 8);
    put.remote_addr += MEMORY_SIZE - 7;
    assert_fails(put, "no such memory");
    put = descriptor_for(GNI_POST_RDMA_PUT, 8);
    put.local_mem_hndl = (gni_mem_handle_t){0};
    assert_fails(put, "no such memory");
    put = descriptor_for(GNI_POST_FMA_PUT, 8);
    put.remote_mem_hndl = register_memory(&b, b.memory, 8, NULL, GNI_MEM_READ_ONLY);
    assert_fails(put, "read-only");
    assert_ok(GNI_MemDeregister(b.nic, &put.remote_mem_hndl));
    assert_fails(put, "no such memory");
    node_close(&b);
    assert_fails(descriptor_for(GNI_POST_FMA_GET, 8), "no answer");
    assert_int_equal(send_text("x", 1), GNI_RC_TRANSACTION_ERROR);
}

CASE(the_reorder_switch_lets_a_post_pass_another)
{
    pair_open("reorder");
    gni_post_descriptor_t first = descriptor_for(GNI_POST_FMA_PUT, 8), second = first, *last;
    gni_cq_entry_t event;
    for (int i = 0; i == 0 || last == &second; i++) {
        assert_in_range(i, 0, TRIES);
        assert_ok(post(&first));
        assert_ok(post(&second));
        assert_ok(await_post(&last, &event));
        assert_ok(await_post(&last, &event));
    }
}

CASE(the_resource_switch_turns_posts_down)
{
    pair_open("resource");
    gni_post_descriptor_t put = descriptor_for(GNI_POST_FMA_PUT, 8);
    for (int i = 0; run_post(&put) != GNI_RC_ERROR_RESOURCE; i++)
        assert_in_range(i, 0, TRIES);
}

/* Posts until it fails, and returns how many posts that took. */
static uint64_t post_until_recoverable(gni_post_descriptor_t descriptor)
{
    gni_post_descriptor_t *completed;
    gni_cq_entry_t event;
    uint64_t count = 0;
    do {
        assert_in_range(++count, 1, TRIES);
        assert_ok(post(&descriptor));
    } while (await_post(&completed, &event) == GNI_RC_SUCCESS);
    uint32_t recoverable = 0;
    assert_ok(GNI_CqErrorRecoverable(event, &recoverable));
    assert_true(recoverable);
    return count;
}

CASE(a_recoverable_error_may_follow_the_effect)
{
    pair_open("recoverable,lost-atomics");
    uint64_t count = post_until_recoverable(atomic_for(GNI_FMA_ATOMIC_FADD, 8, 1));
    assert_memory_equal(b.memory, &count, 8);
    post_until_recoverable(descriptor_for(GNI_POST_RDMA_GET, 64));
}

/* ---- Datagrams ---- */

/* Sends the node's instance id; the answer goes to its memory. */
static gni_return_t post_datagram(struct node *node, gni_ep_handle_t endpoint, uint64_t id)
{
    return GNI_EpPostDataWId(endpoint, &node->instance, 4, node->memory, 4, id);
}

static gni_post_state_t await_datagram(gni_ep_handle_t endpoint, uint64_t id)
{
    gni_post_state_t result;
    uint32_t address, instance;
    assert_ok(GNI_EpPostDataWaitById(endpoint, id, PATIENCE_MS, &result, &address, &instance));
    return result;
}

static void assert_pending(gni_ep_handle_t endpoint, uint64_t id)
{
    gni_post_state_t result;
    uint32_t address, instance;
    assert_int_equal(GNI_EpPostDataWaitById(endpoint, id, 20, &result, &address, &instance),
                     GNI_RC_TIMEOUT);
}

CASE(a_wildcard_exchanges_data_with_one_bound_post)
{
    pair_open("");
    gni_ep_handle_t wildcard = new_endpoint(&b, NULL);
    assert_int_equal(GNI_EpPostDataWId(a.endpoint, a.memory, GNI_DATAGRAM_MAXSIZE + 1, NULL, 0, 1),
                     GNI_RC_SIZE_ERROR);
    assert_int_equal(post_datagram(&a, a.endpoint, UINT64_MAX), GNI_RC_INVALID_PARAM);
    assert_ok(post_datagram(&a, a.endpoint, 1));
    assert_int_equal(post_datagram(&a, a.endpoint, 2), GNI_RC_ERROR_RESOURCE);
    assert_int_equal(post_datagram(&a, new_endpoint(&a, &b), 2), GNI_RC_ERROR_RESOURCE);
    assert_pending(a.endpoint, 1);

    uint64_t id;
    gni_post_state_t result;
    uint32_t address, instance;
    assert_ok(post_datagram(&b, wildcard, 3));
    assert_ok(GNI_PostdataProbeWaitById(b.nic, PATIENCE_MS, &id));
    assert_int_equal(post_datagram(&b, b.endpoint, 4), GNI_RC_ERROR_RESOURCE);
    assert_int_equal(GNI_EpPostDataTestById(b.endpoint, id, &result, &address, &instance),
                     GNI_RC_NO_MATCH);
    assert_ok(GNI_EpPostDataTestById(wildcard, id, &result, &address, &instance));
    assert_int_equal(instance, a.instance);
    assert_int_equal(GNI_PostDataProbeById(b.nic, &id), GNI_RC_NO_MATCH);
    assert_int_equal(await_datagram(a.endpoint, 1), GNI_POST_COMPLETED);
    assert_memory_equal(a.memory, &b.instance, 4);
    assert_memory_equal(b.memory, &a.instance, 4);
}

CASE(bound_posts_complete_each_other)
{
    pair_open("");
    assert_ok(post_datagram(&a, a.endpoint, 1));
    assert_ok(post_datagram(&b, b.endpoint, 2));
    assert_int_equal(await_datagram(a.endpoint, 1), GNI_POST_COMPLETED);
    assert_int_equal(await_datagram(b.endpoint, 2), GNI_POST_COMPLETED);
    assert_memory_equal(a.memory, &b.instance, 4);
    assert_memory_equal(b.memory, &a.instance, 4);
}

CASE(a_post_to_nobody_times_out_or_waits_for_its_cancel)
{
    pair_open("");
    node_close(&b);
    assert_ok(post_datagram(&a, a.endpoint, 1));
    assert_int_equal(await_datagram(a.endpoint, 1), GNI_POST_TIMEOUT);
    node_close(&a);

    pair_open("unanswered");
    node_close(&b);
    assert_ok(post_datagram(&a, a.endpoint, 1));
    assert_pending(a.endpoint, 1);
    assert_int_equal(GNI_EpPostDataCancelById(a.endpoint, 2), GNI_RC_NO_MATCH);
    assert_ok(GNI_EpPostDataCancelById(a.endpoint, 1));
    assert_int_equal(await_datagram(a.endpoint, 1), GNI_POST_TERMINATED);
}

/* b, which has a wildcard, posts to a just after a has posted to b. Returns b's code. */
static gni_return_t post_against_a_wildcard(const char *switches, bool *crossed)
{
    pair_open(switches);
    long before = gni_model_count(GNI_MODEL_CROSSINGS);
    assert_ok(post_datagram(&b, new_endpoint(&b, NULL), 1));
    assert_ok(post_datagram(&a, a.endpoint, 2));
    usleep(200);
    uint64_t id;
    bool unmatched = GNI_PostDataProbeById(b.nic, &id) == GNI_RC_NO_MATCH;
    gni_return_t code = post_datagram(&b, b.endpoint, 3);
    assert_int_equal(await_datagram(a.endpoint, 2), GNI_POST_COMPLETED);
    *crossed = gni_model_count(GNI_MODEL_CROSSINGS) > before;
    assert_int_equal(pair_close(NULL), 0);
    return unmatched ? code : GNI_RC_NOT_DONE;
}

CASE(switches_make_posts_cross_and_race_wildcards)
{
    bool crossed = false;
    for (int i = 0; !crossed; i++) {
        assert_in_range(i, 0, TRIES);
        post_against_a_wildcard("crossed", &crossed);
    }
    for (int i = 0; post_against_a_wildcard("race", &crossed) != GNI_RC_ERROR_RESOURCE; i++)
        assert_in_range(i, 0, TRIES);
}

CASE(an_idle_nic_uses_no_processor_time)
{
    pair_open("reorder,early-events,late-credits,crossed");
    pair_join();
    assert_ok(send_text("x", 1));
    assert_ok(post_datagram(&a, a.endpoint, 1));
    clock_t before = clock();
    usleep(200000);
    assert_in_range(clock() - before, 0, CLOCKS_PER_SEC / 50);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_teardown(name, pair_close)
    const struct CMUnitTest tests[] = {
        TEST(only_granted_credentials_attach),
        TEST(unbound_endpoints_and_busy_objects_are_refused),
        TEST(a_message_lies_in_the_mailbox_until_it_is_released),
        TEST(a_send_needs_a_credit_and_must_fit),
        TEST(late_credits_are_short_and_come_in_batches),
        TEST(early_events_outnumber_messages),
        TEST(event_data_is_cut_as_the_device_would),
        TEST(a_full_remote_queue_loses_events_until_it_is_emptied),
        TEST(the_overrun_switch_loses_events_from_an_empty_queue),
        TEST(puts_take_any_alignment_and_gets_do_not),
        TEST(atomics_compute_and_fetch),
        TEST(gemini_lacks_the_second_set_of_atomics),
        TEST(bad_memory_and_dead_peers_give_transaction_errors),
        TEST(the_reorder_switch_lets_a_post_pass_another),
        TEST(the_resource_switch_turns_posts_down),
        TEST(a_recoverable_error_may_follow_the_effect),
        TEST(a_wildcard_exchanges_data_with_one_bound_post),
        TEST(bound_posts_complete_each_other),
        TEST(a_post_to_nobody_times_out_or_waits_for_its_cancel),
        TEST(switches_make_posts_cross_and_race_wildcards),
        TEST(an_idle_nic_uses_no_processor_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
