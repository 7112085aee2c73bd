/* How many rounds a worker needs to hear one link among many. Both workers are in this thread, so a
 * message is there before the count starts. */
#include "node.h"

enum { LINKS = 1000, NEWS = 1, CHATTER = 2 };
enum {
    FEW_ROUNDS = 3
}; /* as a rule one, but a round that has other work may leave the rings out */

static weft_endpoint *links[LINKS];

static struct side *connect_crowd(struct side *hub)
{
    limit_descriptors(RLIM_INFINITY);
    side_open(hub, NULL);
    weft_listener *listener = side_listen(hub, NULL, NULL);
    struct side *crowd = companion_open(hub, NULL);
    for (size_t i = 0; i < LINKS; i++) {
        weft_request *request;
        weft_endpoint *accepted;
        CHECK_OK(weft_dial(crowd->worker, published_listener(), NULL, &links[i]));
        while (weft_listener_next(listener, 0, &request) != WEFT_OK)
            weft_progress(crowd->worker), weft_progress(hub->worker);
        CHECK_OK(weft_accept(request, NULL, 0, &accepted));
        pair_stream(&(struct pair){crowd, hub, links[i]}, 1, 8, NEWS);
    }
    run_until_quiet(hub);
    return crowd;
}

static unsigned rounds_to_hear(struct side *hub, weft_endpoint *link, uint64_t tag)
{
    weft_op receive = {0};
    unsigned rounds = 0;
    CHECK_STARTED(weft_recv(hub->worker, NULL, tag, WEFT_TAG_EXACT, NULL, 0, &receive));
    CHECK_OK(weft_send(link, tag, NULL, 0, NULL));
    for (; receive.status == WEFT_PENDING; rounds++)
        weft_progress(hub->worker);
    CHECK_OK(receive.status);
    return rounds;
}

/* The stride keeps the order of speakers apart from the order in which the hub looks. */
TEST(any_link_of_a_thousand_is_heard_at_once, .manual = true, .sides = 1)
{
    connect_crowd(side);
    for (unsigned i = 0; i < 2 * LINKS; i++)
        CHECK_AT_MOST(rounds_to_hear(side, links[i * 389 % LINKS], NEWS), FEW_ROUNDS);

    note("beside a busy link");
    struct pair busy = {.to = side, .from = companion_connected(side, NULL)};
    busy.endpoint = busy.from->peer;
    for (unsigned i = 0; i < LINKS; i++) {
        pair_stream(&busy, 1 + i % 40, 0, CHATTER);
        CHECK_AT_MOST(rounds_to_hear(side, links[i * 389 % LINKS], NEWS), FEW_ROUNDS);
    }
}

TEST(any_link_of_a_thousand_ends_a_sleep, .manual = true, .sides = 1)
{
    connect_crowd(side);
    for (unsigned i = 0; i < 300; i++) {
        weft_op receive = {0};
        CHECK_STARTED(weft_recv(side->worker, NULL, NEWS, WEFT_TAG_EXACT, NULL, 0, &receive));
        /* Now and then it has slept for long enough to have no timer left. */
        if (i % 30 == 0)
            run_for(side, 3);
        while (weft_worker_arm(side->worker) != WEFT_OK || is_readable(side))
            weft_progress(side->worker);
        CHECK_OK(weft_send(links[i % 50 * 389 % LINKS], NEWS, NULL, 0, NULL));
        CHECK(is_readable(side));
        CHECK_OK(finish(side, &receive));
    }
}
