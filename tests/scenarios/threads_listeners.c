/* One listener whose requests other threads answer. No worker here is thread-safe. These also run
 * under ThreadSanitizer. Rank 0 is the server. */
#include "support/traffic.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum { HANDS = 3, AT_ONCE = 6 };

/* A thread that takes requests from a pipe, until that is closed. */
struct hand {
    struct side side;
    pthread_t thread;
    int pipe[2];
    void (*answer)(struct side *side, weft_request *request);
};

static struct crew {
    struct hand hands[HANDS];
    size_t given;
    atomic_size_t answered;
    weft_worker *front;
} crew;

static void *work(void *argument)
{
    struct hand *hand = argument;
    for (void *request; read(hand->pipe[0], &request, sizeof request) > 0;) {
        hand->answer(&hand->side, request);
        atomic_fetch_add(&crew.answered, 1);
        weft_worker_wake(crew.front);
    }
    side_close(&hand->side);
    return NULL;
}

static void give(void *context, weft_request *request)
{
    (void)context;
    CHECK(write(crew.hands[crew.given++ % HANDS].pipe[1], &request, sizeof(void *)) > 0);
}

static void serve(struct side *side, size_t count, void (*answer)(struct side *, weft_request *))
{
    crew.front = side->worker;
    for (struct hand *hand = crew.hands; hand < crew.hands + HANDS; hand++) {
        hand->answer = answer;
        CHECK_OK(weft_worker_open(NULL, &hand->side.worker));
        CHECK(pipe(hand->pipe) == 0 && pthread_create(&hand->thread, NULL, work, hand) == 0);
    }
    while (atomic_load(&crew.answered) < count)
        CHECK_OK(weft_worker_wait(side->worker, WEFT_FOREVER));
    for (struct hand *hand = crew.hands; hand < crew.hands + HANDS; hand++) {
        close(hand->pipe[1]);
        CHECK(pthread_join(hand->thread, NULL) == 0);
    }
    CHECK_EQUAL(crew.given, count);
}

static uint64_t number_in(const void *data, size_t length)
{
    uint64_t number;
    CHECK_EQUAL(length, sizeof number);
    memcpy(&number, data, sizeof number);
    return number;
}

static uint64_t number_of(const weft_request *request)
{
    size_t length;
    const void *data = weft_request_data(request, &length);
    CHECK(*weft_request_peer(request));
    return number_in(data, length);
}

static void visit(struct side *side, size_t count,
                  void (*check)(struct side *side, weft_endpoint *endpoint, uint64_t number))
{
    for (uint64_t first = 0; first < count; first += AT_ONCE) {
        weft_endpoint *endpoints[AT_ONCE];
        for (uint64_t number = first; number < first + AT_ONCE; number++)
            CHECK_OK(weft_dial(side->worker, published_listener(),
                               &(weft_dial_options){&number, .length = sizeof number},
                               &endpoints[number - first]));
        for (uint64_t i = 0; i < AT_ONCE; i++) {
            check(side, endpoints[i], first + i);
            weft_endpoint_close(endpoints[i], NULL);
        }
    }
}

static void play(struct side *side, void (*answer)(struct side *, weft_request *),
                 void (*check)(struct side *, weft_endpoint *, uint64_t))
{
    size_t count = AT_ONCE * scaled(10);
    open_listener(side, &(weft_listen_options){.on_request = give});
    if (side->rank)
        visit(side, count, check);
    else
        serve(side, count, answer);
}

static void accept_or_reject(struct side *side, weft_request *request)
{
    uint64_t number = number_of(request);
    weft_endpoint *endpoint;
    if (number % 4 == 0) {
        CHECK_OK(weft_reject(request, weft_request_data(request, NULL), sizeof number));
        return;
    }
    CHECK_OK(weft_accept_on(side->worker, request, &number, sizeof number, &endpoint));
    CHECK_OK(send_message(side, endpoint, number, 100));
    CHECK_OK(close_endpoint(side, endpoint));
}

static void check_answer(struct side *side, weft_endpoint *endpoint, uint64_t number)
{
    size_t length;
    CHECK_STATUS(recv_message(side, endpoint, number, 100),
                 number % 4 ? WEFT_OK : WEFT_ERR_REJECTED);
    const void *data = weft_endpoint_data(endpoint, &length);
    CHECK_EQUAL(number_in(data, length), number);
}

TEST(other_threads_accept_and_reject, .needs = PROCESSES)
{
    play(side, accept_or_reject, check_answer);
}

/* Each client gets a few more rounds than the last. */
static void accept_and_close(struct side *side, weft_request *request)
{
    uint64_t number = number_of(request);
    weft_endpoint *endpoint;
    CHECK_OK(weft_accept_on(side->worker, request, NULL, 0, &endpoint));
    for (uint64_t rounds = number * number / 4; rounds; rounds--)
        weft_progress(side->worker);
    side_close(side);
    CHECK_OK(weft_worker_open(NULL, &side->worker));
}

static void check_closed(struct side *side, weft_endpoint *endpoint, uint64_t number)
{
    note("client %d", (int)number);
    CHECK(await_failure(side, endpoint) != WEFT_ERR_TIMEOUT);
}

TEST(other_threads_accept_and_close_their_workers, .needs = PROCESSES, .unconnected = true)
{
    play(side, accept_and_close, check_closed);
}

/* ---- The listener's worker closes while the other runs ---- */

struct taker {
    struct side side;
    weft_request *request;
    atomic_bool accepted;
};

static void *accept_and_await_the_end(void *argument)
{
    struct taker *taker = argument;
    weft_endpoint *endpoint;
    CHECK_OK(weft_accept_on(taker->side.worker, taker->request, NULL, 0, &endpoint));
    atomic_store(&taker->accepted, true);
    CHECK(await_failure(&taker->side, endpoint) != WEFT_ERR_TIMEOUT);
    side_close(&taker->side);
    return NULL;
}

TEST(the_listeners_worker_closes_while_another_thread_awaits_the_client, .manual = true,
     .unconnected = true)
{
    for (size_t rounds = 0; rounds < scaled(20); rounds++) {
        side_open(side, NULL);
        weft_listener *listener = side->rank ? NULL : side_listen(side, NULL, NULL);
        meet_idle(side);
        if (side->rank) {
            weft_endpoint *endpoint;
            CHECK(weft_dial_wait(side->worker, published_listener(), NULL, &endpoint) !=
                  WEFT_ERR_TIMEOUT);
            side_close(side);
        } else {
            struct taker taker = {0};
            pthread_t thread;
            CHECK_OK(weft_worker_open(NULL, &taker.side.worker));
            CHECK_OK(weft_listener_next(listener, WEFT_FOREVER, &taker.request));
            CHECK(pthread_create(&thread, NULL, accept_and_await_the_end, &taker) == 0);
            while (!atomic_load(&taker.accepted))
                sched_yield();
            for (size_t i = 0; i < rounds * rounds; i++)
                weft_progress(side->worker);
            side_close(side);
            CHECK(pthread_join(thread, NULL) == 0);
        }
        meet_idle(side);
    }
}
