/* Direct access to a peer's memory: when it begins, and that it ends with the owner. */
#include "support/company.h"
#include "support/traffic.h"

#include <stdatomic.h>

enum { NOTICE_MS = 100, WINDOW_SIZE = 4096 };

enum call { PUT, PUT_WITHOUT_OP, GET, ATOMIC, FLUSH, STATUS, CALLS };

/* Makes no progress unless the call leaves its operation open. */
static weft_status make_call(struct side *side, enum call call, weft_endpoint *owner, weft_key key)
{
    uint64_t word = 1;
    weft_op op = {0};
    if (call == STATUS)
        return weft_endpoint_status(owner);
    if (call == PUT_WITHOUT_OP)
        return weft_put(owner, key, 0, &word, sizeof word, NULL);
    if (call == PUT)
        weft_put(owner, key, 0, &word, sizeof word, &op);
    if (call == GET)
        weft_get(owner, key, 0, &word, sizeof word, &op);
    if (call == ATOMIC)
        weft_atomic64(owner, key, 0, WEFT_ATOMIC_ADD, 1, 0, &word, &op);
    if (call == FLUSH)
        weft_flush(owner, &op);
    return weft_wait(side->worker, &op, WEFT_FOREVER);
}

static void import_key(struct side *side, weft_endpoint *owner, weft_key key)
{
    weft_op op = {0};
    weft_key_import(owner, key, &op);
    CHECK_OK(finish(side, &op));
    CHECK_OK(flush_endpoint(side, owner));
}

/* Every other rank owns a region, and is killed under one kind of call. */
static void outlive_the_owners(struct side *side, int pause_ms)
{
    if (side->rank) {
        tell(side, 0, window_open(side, ALLOCATED, WINDOW_SIZE, WEFT_ACCESS_ALL, NULL).key);
        hear(side, 0);
    }
    for (enum call call = PUT; call < CALLS; call++) {
        int rank = 1 + (int)call;
        weft_endpoint *owner = side_connect(side, rank);
        weft_key key = hear(side, rank);
        note("call %d", call);
        import_key(side, owner, key);
        CHECK_OK(make_call(side, call, owner, key));
        side_kill(rank);
        double killed = now_ms();
        weft_status status;
        do {
            sleep_for(pause_ms);
            double late = now_ms() - killed;
            status = make_call(side, call, owner, key);
            CHECK(status < 0 || late < NOTICE_MS);
        } while (status == WEFT_OK);
        CHECK_STATUS(status, WEFT_ERR_PEER_LOST);
    }
}

TEST(a_loop_of_any_call_notices_a_dead_owner_within_100_ms, .sides = 1 + CALLS,
     .needs = MAPPED_MEMORY)
{
    outlive_the_owners(side, 1);
}

TEST(the_first_call_100_ms_after_an_owners_death_fails, .sides = 1 + CALLS, .needs = MAPPED_MEMORY)
{
    outlive_the_owners(side, NOTICE_MS);
}

static void lose_access(struct side *side, weft_endpoint *owner, weft_key key)
{
    import_key(side, owner, key);
    CHECK_OK(put_bytes(side, owner, key, 0, WINDOW_SIZE, 1));
    tell(side, 0, 0);
    hear_idle(side, 0);
    CHECK(put_bytes(side, owner, key, 0, WINDOW_SIZE, 2) < 0);
    for (enum call call = PUT; call < CALLS; call++)
        CHECK(make_call(side, call, owner, key) < 0);
    tell(side, 0, 0);
}

TEST(an_aborted_endpoints_peer_loses_its_access_and_others_keep_theirs, .sides = 3,
     .needs = PROCESSES)
{
    struct window window = window_share(side, ALLOCATED, WINDOW_SIZE);
    if (side->rank == 1)
        lose_access(side, side->peer, window.key);
    if (side->rank == 2) {
        import_key(side, side->peer, window.key);
        tell(side, 0, 0);
        hear(side, 0);
        CHECK_OK(put_bytes(side, side->peer, window.key, 0, WINDOW_SIZE, 3));
        tell(side, 0, 0);
    }
    if (side->rank)
        return;
    hear(side, 1);
    hear(side, 2);
    weft_endpoint_abort(side->peer);
    tell(side, 1, 0);
    hear(side, 1);
    CHECK_FILLED(window.bytes, WINDOW_SIZE, 1);
    tell(side, 2, 0);
    hear(side, 2);
    CHECK_FILLED(window.bytes, WINDOW_SIZE, 3);
}

TEST(access_ends_when_the_owner_aborts_its_worker, .needs = MAPPED_MEMORY)
{
    struct window window = window_share(side, ALLOCATED, WINDOW_SIZE);
    if (side->rank) {
        lose_access(side, side->peer, window.key);
        return;
    }
    hear(side, 1);
    side_audit(side);
    weft_worker_abort(side->worker);
    side->worker = NULL;
    tell(side, 1, 0);
}

static void put_without_an_operation(struct side *side, weft_key key, uint64_t value)
{
    weft_status status;
    while ((status = weft_put(side->peer, key, 0, &value, sizeof value, NULL)) == WEFT_ERR_AGAIN)
        step(side);
    CHECK_OK(status);
}

/* Where puts are native, the owner makes no call while it waits for the second one. */
static void put_past_an_idle_owner(struct side *side, bool imports)
{
    struct window window = window_share(side, ALLOCATED, WINDOW_SIZE);
    bool native = device_of(side).native & WEFT_NATIVE_PUT;
    if (side->rank && imports)
        import_key(side, side->peer, window.key);
    for (int i = 0; side->rank && !imports && i < 2; i++) {
        put_without_an_operation(side, window.key, 1);
        CHECK_OK(flush_endpoint(side, side->peer));
    }
    meet(side);
    meet_idle(side);
    if (side->rank) {
        put_without_an_operation(side, window.key, 2);
        return;
    }
    while (atomic_load((_Atomic uint64_t *)window.bytes) != 2) {
        if (native)
            sleep_for(1);
        else
            step(side);
    }
}

TEST(a_put_without_an_operation_is_native_after_an_import, .needs = PROCESSES, .seconds = 10)
{
    put_past_an_idle_owner(side, true);
}

TEST(a_put_without_an_operation_becomes_direct_by_itself, .needs = MAPPED_MEMORY, .seconds = 10)
{
    put_past_an_idle_owner(side, false);
}

TEST(a_failure_that_a_put_has_found_holds_for_sends_but_not_for_a_new_handle, .sides = 1,
     .needs = MAPPED_MEMORY)
{
    weft_endpoint *back;
    struct window window = window_open(side, ALLOCATED, WINDOW_SIZE, WEFT_ACCESS_ALL, NULL);
    struct side *client = companion_connected(side, &back);
    import_key(side, client->peer, window.key);
    weft_endpoint_abort(back);
    weft_endpoint_close(back, NULL);
    CHECK_STATUS(make_call(client, PUT, client->peer, window.key), WEFT_ERR_CLOSED);
    CHECK_STATUS(weft_send(client->peer, 1, NULL, 0, NULL), WEFT_ERR_CLOSED);

    weft_endpoint_close(client->peer, NULL);
    client->peer = connect_to(client, side);
    CHECK_OK(send_message(side, client->peer, 1, 8));
    CHECK_OK(recv_message(side, NULL, 1, 8));
    CHECK_OK(weft_endpoint_status(client->peer));
}
