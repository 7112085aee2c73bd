/* A server is killed and comes back on the same listening address. Rank 0 is the server. */
#include "support/traffic.h"

#include <stdio.h>

static void serve(struct side *side)
{
    char where[160];
    weft_endpoint *client;
    snprintf(where, sizeof where, "%s", published_listener());
    weft_listener *listener = side_listen(side, side->life ? where : NULL, NULL);
    struct window window = window_share(side, ALLOCATED, 64);
    CHECK_OK(weft_accept_wait(listener, WEFT_FOREVER, &client));
    exchange(side, client);
    hear(side, 1);
    CHECK_FILLED(window.bytes, 32, side->life);
    CHECK_ALL(window.bytes + 32, 32, BLANK);
    CHECK_STATUS(weft_probe(side->worker, &(weft_filter){0}, &(weft_envelope){0}),
                 WEFT_ERR_NO_MESSAGE);
}

static weft_endpoint *dial_and_put(struct side *side, weft_key key, uint64_t life)
{
    weft_endpoint *server;
    weft_dial_options options = {.timeout_ms = stretched(30000)};
    CHECK_OK(weft_dial_wait(side->worker, published_listener(), &options, &server));
    exchange(side, server);
    CHECK_OK(put_bytes(side, server, key, 0, 32, life));
    return server;
}

static void outlive_the_server(struct side *side, bool silently)
{
    if (side->rank == 0) {
        serve(side);
        return;
    }
    weft_key old_key = hear(side, 0);
    weft_address old_address = *side_address(0);
    weft_endpoint *old = dial_and_put(side, old_key, 0), *ghost;
    struct transfer stale;
    if (silently)
        network_cut();
    side_kill(0);
    start_send_with(&stale, old, 1, 100, (weft_send_options){.flags = WEFT_DELIVERED});
    side_restart(0);
    weft_key key = hear(side, 0);
    if (silently)
        network_restore();

    CHECK(settle(side, &stale) < 0);
    CHECK(await_failure(side, old) < 0);
    weft_endpoint *server = dial_and_put(side, key, 1);
    CHECK(put_bytes(side, old, old_key, 32, 32, 9) < 0);
    CHECK_STATUS(put_bytes(side, server, old_key, 32, 32, 9), WEFT_ERR_ACCESS);
    CHECK_OK(weft_connect(side->worker, &old_address, &ghost));
    CHECK(send_message(side, ghost, 1, 8) < 0);
    tell(side, 0, 0);
    side_await_exit(side, 0);
}

TEST(clients_see_a_restart_and_dial_again, .needs = PROCESSES, .short_timeout = true)
{
    outlive_the_server(side, false);
}

TEST(clients_dial_again_after_a_restart_that_they_never_heard_of, .needs = NETWORK_HOOK,
     .short_timeout = true)
{
    outlive_the_server(side, true);
}
