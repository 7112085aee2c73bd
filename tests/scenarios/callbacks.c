/* Closing things from every callback and in every state. Rank 0 closes; rank 1 keeps it busy.
 * The sanitizers and the count of what is held judge the result. */
#include "support/mix.h"
#include "support/usage.h"

enum moment { ON_RECEIVE, ON_SEND, ON_TIMER, ON_PLACE, ON_MESSAGE, ON_PUT, ON_FAILURE, MOMENTS };
enum deed { CLOSE_ENDPOINT, ABORT_ENDPOINT, CLOSE_REGION, CLOSE_WORKER, DEEDS };
enum { HANDLER = 9, KEY = 9, TAG = 9, DIALS = 3 };

struct plot {
    struct side *side;
    enum moment moment;
    enum deed deed;
    bool done;
    weft_endpoint *peer;
    weft_region *region;
    weft_listener *listener;
};

static void act(struct plot *plot, enum moment moment)
{
    if (plot->done || moment != plot->moment)
        return;
    plot->done = true;
    if (plot->deed == ABORT_ENDPOINT)
        weft_endpoint_abort(plot->peer);
    if (plot->deed <= ABORT_ENDPOINT)
        weft_endpoint_close(plot->peer, NULL);
    if (plot->deed == CLOSE_REGION)
        weft_region_close(plot->region);
    if (plot->deed == CLOSE_WORKER)
        side_close(plot->side);
}

static void on_receive(weft_op *op)
{
    act(op->context, ON_RECEIVE);
}

static void on_send(weft_op *op)
{
    act(op->context, ON_SEND);
}

static void on_timer(weft_op *op)
{
    act(op->context, ON_TIMER);
}

static void *on_place(void *context, const weft_message *message)
{
    (void)message;
    act(context, ON_PLACE);
    return NULL;
}

static void on_message(void *context, const weft_message *message)
{
    CHECK(weft_am_keep(message)); /* for the worker's close to free */
    act(context, ON_MESSAGE);
    CHECK_FILLED(message->payload, message->envelope.length, 0);
}

static void on_put(void *context, const weft_envelope *put, uint64_t offset)
{
    (void)put, (void)offset;
    act(context, ON_PUT);
}

static void on_failure(void *context, weft_endpoint *endpoint, weft_status cause)
{
    (void)endpoint, (void)cause;
    act(context, ON_FAILURE);
}

static void act_amid_traffic(struct side *side, struct plot *plot)
{
    size_t size = large_size(side);
    weft_op receive = {on_receive, .context = plot}, send = {on_send, .context = plot};
    weft_op timer = {on_timer, .context = plot}, long_timer = {0};
    struct burst burst;
    weft_am_handler handler = {on_message, on_place, .context = plot};
    weft_region_options options = {on_put, plot, KEY, .has_key = true};
    CHECK_OK(weft_am_set_handler(side->worker, HANDLER, &handler));
    CHECK_OK(weft_region_allocate(side->worker, size, WEFT_ACCESS_ALL, &options, &plot->region));
    meet_idle(side);
    plot->peer = side_connect(side, 1);
    weft_endpoint_on_failure(plot->peer, on_failure, plot);
    weft_recv(side->worker, plot->peer, TAG, WEFT_TAG_EXACT, NULL, 0, &receive);
    weft_sendv(plot->peer, SINK_TAG, NULL, 0, &(weft_send_options){.flags = WEFT_SYNCHRONOUS},
               &send);
    weft_timer(side->worker, 1, &timer);
    weft_timer(side->worker, 3600000, &long_timer);
    burst_start(&burst, side, plot->peer);
    while (!plot->done) {
        if (plot->moment == ON_FAILURE && send.status == WEFT_OK)
            weft_endpoint_abort(plot->peer);
        step(side);
    }
    if (side->worker)
        run_for(side, 3);
    side_close(side);
    CHECK(!burst_is_open(&burst) && receive.status != WEFT_PENDING && send.status != WEFT_PENDING);
    CHECK_STATUS(long_timer.status, WEFT_ERR_CANCELED);
    burst_settle(&burst, side);
    tell(side, 1, 0);
}

static void cause_every_callback(struct side *side)
{
    size_t size = large_size(side);
    struct transfer message, send, puts[2];
    struct burst burst;
    meet_idle(side);
    weft_endpoint *peer = side_connect(side, 0);
    weft_op *op = track_buffer(&message, TRANSFER_OUT, size, 0);
    message.started = weft_am_send(peer, HANDLER, NULL, 0, message.buffer, size, op);
    start_send(&send, peer, TAG, 0);
    for (size_t i = 0; i < COUNT_OF(puts); i++) {
        op = track_buffer(&puts[i], TRANSFER_OUT, i ? size : 8, 0);
        puts[i].started = weft_put_with(peer, KEY, 0, puts[i].buffer, puts[i].length,
                                        &(weft_send_options){.flags = WEFT_WITH_DATA}, op);
    }
    burst_start(&burst, side, peer);
    hear(side, 0);
    side_close(side);
    burst_settle(&burst, side);
    settle(side, &message);
    settle(side, &send);
    settle(side, &puts[0]);
    settle(side, &puts[1]);
}

TEST(anything_may_be_closed_from_any_callback, .manual = true)
{
    struct usage before = usage_baseline(side);
    for (size_t round = 0; round < (size_t)MOMENTS * DEEDS * (slowdown() < 10 ? 4 : 1); round++) {
        struct plot plot = {side, round % MOMENTS, .deed = round / MOMENTS % DEEDS};
        struct sink sink;
        note("moment %d, deed %d", plot.moment, plot.deed);
        side_open(side, NULL);
        sink_open(&sink, side);
        if (side->rank)
            cause_every_callback(side);
        else
            act_amid_traffic(side, &plot);
        sink_free(&sink);
        check_nothing_held(before);
        meet(side);
    }
}

TEST(a_worker_or_endpoint_may_be_closed_in_any_state, .manual = true)
{
    struct usage before = usage_baseline(side);
    for (size_t round = 0; round < 6 + scaled(300); round++) {
        struct sink sink;
        struct burst burst;
        note("round %zu", round);
        side_open(side, NULL);
        sink_open(&sink, side);
        meet_idle(side);
        weft_endpoint *peer = side_connect(side, !side->rank);
        burst_start(&burst, side, peer);
        if ((int)(round % 2) == side->rank) {
            for (uint64_t steps = random_below(side, 16); steps && burst_is_open(&burst); steps--)
                step(side);
            if (round % 3 == 1)
                weft_endpoint_abort(peer);
            if (round % 3) {
                weft_endpoint_close(peer, NULL);
                weft_progress(side->worker);
            }
            side_close(side);
        }
        meet(side);
        sink_close(&sink, side);
        CHECK(!burst_is_open(&burst));
        burst_settle(&burst, side);
        check_nothing_held(before);
        meet(side);
    }
}

static void close_on_request(void *context, weft_request *request)
{
    struct plot *plot = context;
    CHECK(!plot->done);
    plot->done = true;
    if (plot->deed == CLOSE_WORKER) {
        side_close(plot->side);
        return;
    }
    weft_listener_close(plot->listener);
    if (plot->deed == CLOSE_REGION) /* the request is left for the worker's close to free */
        return;
    CHECK_OK(weft_accept(request, NULL, 0, &plot->peer));
    if (plot->deed == ABORT_ENDPOINT)
        weft_endpoint_abort(plot->peer);
    weft_endpoint_close(plot->peer, NULL);
}

TEST(a_listener_or_its_worker_may_be_closed_from_a_request, .manual = true, .short_timeout = true)
{
    struct usage before = usage_baseline(side);
    for (size_t round = 0; round < DEEDS * scaled(10); round++) {
        struct plot plot = {side, .deed = round % DEEDS};
        weft_endpoint *dials[DIALS];
        note("deed %d", plot.deed);
        side_open(side, NULL);
        if (side->rank == 0) {
            plot.listener =
                side_listen(side, NULL, &(weft_listen_options){close_on_request, .context = &plot});
            meet_idle(side);
            while (!plot.done)
                step(side);
            if (side->worker)
                run_for(side, 3);
        } else {
            weft_dial_options options = {.timeout_ms = stretched(5000)};
            meet_idle(side);
            for (size_t i = 0; i < DIALS; i++)
                CHECK_OK(weft_dial(side->worker, published_listener(), &options, &dials[i]));
            for (size_t i = 0; i < DIALS; i++)
                CHECK(await_failure(side, dials[i]) < 0);
        }
        side_close(side);
        check_nothing_held(before);
        meet(side);
    }
}
