/* What a close or a destroy leaves going on, and what it must not touch. */
#include "fixture.h"

#include <sys/mman.h>

enum { ID = 1, REPLY_ID = 2 };

static ucp_ep_h second_endpoint(void)
{
    ucp_ep_h ep = ep_to(a, b->address, fresh(sizeof(struct failure)));
    greet(ep, b);
    return ep;
}

static void receive_large(void)
{
    char *bytes = fresh(LARGE);
    DONE(receive_tag(bytes, LARGE, 1));
    HAS_PATTERN(bytes, LARGE);
}

WEFT_TEST(a_flushing_close_ends_before_a_long_send_is_received)
{
    pair((struct setup){0});
    void *send = send_tag(LARGE, 1);
    DONE(ep_close(a->ep, 0));
    STATUS(finish(ep_close(a->ep, 0)), UCS_ERR_NOT_CONNECTED);
    settle();
    receive_large();
    DONE(send);
}

WEFT_TEST(a_forced_close_spares_the_send_of_an_endpoint_that_closed_before)
{
    pair((struct setup){.handles_errors = true});
    ucp_ep_h other = second_endpoint();
    void *send = send_tag(LARGE, 1), *close = ep_close(a->ep, 0);
    DONE(ep_close(other, UCP_EP_CLOSE_FLAG_FORCE));
    receive_large();
    DONE(send);
    DONE(close);
}

static void *kept;
static ucp_ep_h reply_ep;

static ucs_status_t keep(void *answer, const void *header UNUSED, size_t header_length UNUSED,
                         void *data, size_t length UNUSED, const ucp_am_recv_param_t *param)
{
    kept = data;
    reply_ep = param->reply_ep;
    return (ucs_status_t)(intptr_t)answer;
}

static ucs_status_ptr_t offer(ucp_ep_h ep, size_t length)
{
    return ucp_am_send_nbx(ep, ID, NULL, 0, pattern(), length, WITH_FLAGS(UCP_AM_SEND_FLAG_RNDV));
}

WEFT_TEST(data_whose_send_was_canceled_cannot_be_fetched)
{
    pair((struct setup){.handles_errors = true});
    ucp_ep_h other = second_endpoint();
    set_handler(b, ID, 0, keep, (void *)UCS_INPROGRESS);
    void *send = offer(other, LARGE);
    UNTIL(kept);
    DONE(ep_close(other, UCP_EP_CLOSE_FLAG_FORCE));
    STATUS(finish(send), UCS_ERR_CANCELED);
    settle();
    STATUS(finish(ucp_am_recv_data_nbx(b->worker, kept, fresh(LARGE), LARGE, &plain)),
           UCS_ERR_CANCELED);
}

TEST(a_sender_learns_why_its_data_was_refused)
{
    pair((struct setup){0});
    set_handler(b, ID, 0, keep, (void *)UCS_ERR_NO_MEMORY);
    STATUS(finish(offer(a->ep, 100)), UCS_ERR_NO_MEMORY);
    STATUS(finish(offer(a->ep, LARGE)), UCS_ERR_NO_MEMORY);
}

WEFT_TEST(a_reply_arrives_after_the_close_of_the_endpoint_that_asked)
{
    a = node_open((struct setup){0});
    b = node_open((struct setup){0});
    ucp_ep_h ep = ep_to(a, b->address, NULL);
    set_handler(b, ID, 0, keep, NULL);
    set_handler(a, REPLY_ID, 0, keep, NULL);
    DONE(ucp_am_send_nbx(ep, ID, NULL, 0, "?", 1, WITH_FLAGS(UCP_AM_SEND_FLAG_REPLY)));
    UNTIL(reply_ep);
    DONE(ep_close(ep, 0));
    progress_for(20);
    kept = NULL;
    DONE(ucp_am_send_nbx(reply_ep, REPLY_ID, NULL, 0, "!", 1, &plain));
    UNTIL(kept);
}

static void *receive_late(void *unused)
{
    for (int64_t until = now_ms() + 50; now_ms() < until;)
        ucp_worker_progress(b->worker);
    OK(finish_on(b->worker, receive_tag(kept, LARGE, 1)));
    return unused;
}

WEFT_TEST(a_destroy_waits_for_a_long_send_that_was_released)
{
    pair((struct setup){0});
    kept = fresh(LARGE);
    ucp_request_free(send_tag(LARGE, 1));
    await_arrival(1);
    b->idle = true;
    pthread_t receiver = start(receive_late, NULL);
    node_close(a);
    join(receiver);
    HAS_PATTERN(kept, LARGE);
}

WEFT_TEST(a_destroy_leaves_the_buffer_of_an_open_receive_alone)
{
    pair((struct setup){0});
    char *bytes = fresh(64);
    ucp_request_free(receive_tag(bytes, 64, 1));
    b->idle = true;
    DONE(send_tag(64, 1));
    node_close(b);
    assert_memory_equal(bytes, fresh(64), 64);
}

WEFT_TEST(a_peer_that_has_left_fails_a_flush_only_if_a_put_is_in_doubt)
{
    pair((struct setup){.handles_errors = true});
    ucp_ep_h other = second_endpoint();
    struct region region = region_map(b, fresh(64), 64, 0);
    ucp_rkey_h key = region_key(b, &region, other);
    void *send = send_tag(LARGE, 1);
    receive_large();
    DONE(send);
    ucp_mem_unmap(b->context, region.handle);
    b->idle = true;
    DONE(ucp_put_nbx(other, pattern(), 8, region.address, key, &plain));
    node_close(b);
    UNTIL(a->failure.calls);
    ucp_rkey_destroy(key);
    assert_true(finish(ep_close(other, 0)) < 0);
    DONE(ucp_worker_flush_nbx(a->worker, &plain));
}

WEFT_TEST(a_request_may_be_released_twice)
{
    pair((struct setup){0});
    void *request = receive_tag(fresh(8), 8, 1);
    DONE(send_tag(8, 1));
    UNTIL(!is_open(request));
    ucp_request_release(request);
    ucp_request_release(request);
    void *first = receive_tag(fresh(8), 8, 2), *second = receive_tag(fresh(8), 8, 3);
    assert_ptr_not_equal(first, second);
    assert_true(is_open(first) && is_open(second));
}

WEFT_TEST(a_destroy_reads_nothing_of_a_message_that_is_half_received)
{
    enum { HUGE = 32 * MIB };
    pair((struct setup){0});
    char *from = fresh(HUGE),
         *to = mmap(NULL, HUGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    from[0] = from[HUGE - 1] = 1;
    void *receive = receive_tag(to, HUGE, 1),
         *send = ucp_tag_send_nbx(a->ep, from, HUGE, 1, &plain);
    UNTIL(to[0] || to[HUGE - 1]);
    assert_true(is_open(receive));
    mprotect(to, HUGE, PROT_NONE);
    node_close(b);
    finish(send);
    munmap(to, HUGE);
}
