/* Sleeping until a worker has something to do. */
#include "fixture.h"

#include <poll.h>
#include <sys/epoll.h>

static bool is_readable(int descriptor, int milliseconds)
{
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, milliseconds) == 1;
}

static int descriptor_of(const struct node *node)
{
    int descriptor;
    OK(ucp_worker_get_efd(node->worker, &descriptor));
    return descriptor;
}

/* Leaves `b` armed, with nothing to do. */
static void fall_asleep(int descriptor)
{
    b->idle = false;
    settle();
    UNTIL(ucp_worker_arm(b->worker) == UCS_OK && !is_readable(descriptor, 0));
    b->idle = true;
}

/* As an event loop does it: a worker makes progress only when it cannot sleep, or was woken. */
static void sleep_until_done(void *one, void *other)
{
    struct node *both[] = {a, b};
    struct pollfd set[] = {{descriptor_of(a), POLLIN, 0}, {descriptor_of(b), POLLIN, 0}};
    bool awake[] = {true, true};
    while (is_open(one) || is_open(other)) {
        for (int i = 0; i < 2; i++)
            if (awake[i] || set[i].revents)
                awake[i] = ucp_worker_progress(both[i]->worker) ||
                           ucp_worker_arm(both[i]->worker) == UCS_ERR_BUSY;
        bool may_sleep = !awake[0] && !awake[1] && (is_open(one) || is_open(other));
        assert_true(poll(set, 2, may_sleep ? PATIENCE_MS : 0) > 0 || !may_sleep);
    }
    DONE(one);
    DONE(other);
}

TEST(workers_that_sleep_whenever_they_may_connect_and_finish_everything)
{
    a = node_open((struct setup){.waking = true});
    b = node_open((struct setup){.waking = true});
    a->ep = ep_to(a, b->address, NULL);
    b->ep = ep_to(b, a->address, NULL);
    struct region region = region_open(LARGE, false);
    char *buffer = fresh(LARGE);
    for (size_t length = 3; length < LARGE; length *= 32) {
        note("%zu bytes", length);
        sleep_until_done(receive_tag(buffer, length, 1), send_tag(length, 1));
        sleep_until_done(ucp_stream_recv_nbx(b->ep, buffer, length, &(size_t){0},
                                             WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)),
                         ucp_stream_send_nbx(a->ep, pattern(), length, &plain));
        void *put = ucp_put_nbx(a->ep, pattern(), length, region.address, region.key, &plain);
        sleep_until_done(put, ucp_worker_flush_nbx(a->worker, &plain));
        HAS_PATTERN(region.bytes, length);
    }
    region_close(&region);
    sleep_until_done(ep_close(a->ep, 0), ep_close(b->ep, 0));
}

TEST(a_message_or_a_signal_makes_the_descriptor_readable)
{
    pair((struct setup){.waking = true});
    int descriptor = descriptor_of(b);
    for (int turn = 0; turn < 4; turn++) {
        fall_asleep(descriptor);
        if (turn % 2)
            OK(ucp_worker_signal(b->worker));
        else
            DONE(send_tag(8, 1));
        UNTIL(is_readable(descriptor, 0));
    }
}

TEST(a_worker_with_a_signal_or_a_message_waiting_cannot_sleep)
{
    pair((struct setup){.waking = true});
    int descriptor = descriptor_of(b);
    fall_asleep(descriptor);
    OK(ucp_worker_signal(b->worker));
    assert_true(ucp_worker_arm(b->worker) == UCS_ERR_BUSY || is_readable(descriptor, 0));

    fall_asleep(descriptor);
    ucp_worker_progress(b->worker);
    DONE(send_tag(8, 1));
    settle();
    assert_true(ucp_worker_arm(b->worker) == UCS_ERR_BUSY || is_readable(descriptor, PATIENCE_MS));
}

/* UCXX signals a thread that may be in its progress, and counts on its next wait to return. */
TEST(a_signal_outlasts_progress)
{
    pair((struct setup){.waking = true});
    fall_asleep(descriptor_of(b));
    OK(ucp_worker_signal(b->worker));
    b->idle = false;
    progress_for(10);
    STATUS(ucp_worker_arm(b->worker), UCS_ERR_BUSY);
}

TEST(waiting_returns_for_a_message_and_runs_no_callback)
{
    pair((struct setup){.waking = true});
    struct outcome *received = outcome_new(RECEIVED, 0);
    void *receive = ucp_tag_recv_nbx(b->worker, fresh(8), 8, 1, EXACT, &received->param);
    fall_asleep(descriptor_of(b));
    DONE(send_tag(8, 1));
    settle();
    OK(ucp_worker_wait(b->worker));
    assert_int_equal(received->calls, 0);
    b->idle = false;
    DONE(receive);
}

static void *signal_soon(void *worker)
{
    usleep(20000); /* the time in which the other thread must stay asleep */
    OK(ucp_worker_signal(worker));
    return NULL;
}

TEST(waiting_lasts_until_one_of_the_other_threads_signals)
{
    b = node_open((struct setup){.waking = true});
    fall_asleep(descriptor_of(b));
    int64_t begun = now_ms();
    pthread_t thread = start(signal_soon, b->worker);
    OK(ucp_worker_wait(b->worker));
    assert_true(now_ms() - begun >= 19);
    join(thread);
}

TEST(a_worker_joins_an_epoll_set_of_the_programs)
{
    int set = epoll_create1(EPOLL_CLOEXEC);
    a = node_open((struct setup){.waking = true});
    b = node_open((struct setup){
        .waking = true,
        .worker = {.field_mask = UCP_WORKER_PARAM_FIELD_EVENT_FD | UCP_WORKER_PARAM_FIELD_USER_DATA,
                   .event_fd = set,
                   .user_data = &b}});
    a->ep = ep_to(a, b->address, NULL);
    greet(a->ep, b);
    fall_asleep(set);
    DONE(send_tag(8, 1));
    struct epoll_event event;
    UNTIL(epoll_wait(set, &event, 1, 0) == 1);
    assert_ptr_equal(event.data.ptr, &b);
    nodes_close();
    assert_false(is_readable(set, 0));
    assert_int_equal(close(set), 0);
}
