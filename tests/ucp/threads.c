/* Threads that share a worker or a context. */
#include "fixture.h"

#include <sched.h>
#include <stdatomic.h>

enum { THREADS = 3, TURNS = 150, LONGEST = 40 * KIB };

static struct setup in_mode(ucs_thread_mode_t mode)
{
    return (struct setup){
        .context = {.field_mask = UCP_PARAM_FIELD_MT_WORKERS_SHARED, .mt_workers_shared = 1},
        .worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE, .thread_mode = mode}};
}

TEST(a_worker_has_the_thread_mode_that_was_asked_for)
{
    ucp_lib_attr_t library = {.field_mask = UCP_LIB_ATTR_FIELD_MAX_THREAD_LEVEL};
    OK(ucp_lib_query(&library));
    assert_int_equal(library.max_thread_level, UCS_THREAD_MODE_MULTI);
    for (ucs_thread_mode_t mode = UCS_THREAD_MODE_SINGLE; mode <= UCS_THREAD_MODE_MULTI; mode++) {
        a = node_open(in_mode(mode));
        ucp_worker_attr_t worker = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
        OK(ucp_worker_query(a->worker, &worker));
        assert_int_equal(worker.thread_mode, mode);
    }
    ucp_context_attr_t context = {.field_mask = UCP_ATTR_FIELD_THREAD_MODE};
    OK(ucp_context_query(a->context, &context));
    assert_int_equal(context.thread_mode, UCS_THREAD_MODE_MULTI);
}

static void run_threads(void *(*run)(void *))
{
    pthread_t threads[THREADS];
    for (uintptr_t i = 0; i < THREADS; i++)
        threads[i] = start(run, (void *)i);
    for (size_t i = 0; i < THREADS; i++)
        join(threads[i]);
}

static void drive_both(void)
{
    if (ucp_worker_progress(a->worker) + ucp_worker_progress(b->worker) == 0)
        sched_yield();
}

static ucs_status_t finish_shared(ucs_status_ptr_t request)
{
    while (is_open(request))
        drive_both();
    return finish_on(NULL, request);
}

static struct region counter;
static atomic_int handled, called_back;

static ucs_status_t count_message(void *argument UNUSED, const void *header UNUSED,
                                  size_t header_length UNUSED, void *data UNUSED,
                                  size_t length UNUSED, const ucp_am_recv_param_t *param UNUSED)
{
    handled++;
    return UCS_OK;
}

static void count_and_free(void *request, ucs_status_t status, void *argument UNUSED)
{
    OK(status);
    ucp_request_free(request);
    called_back++;
}

static void *use_shared_workers(void *argument)
{
    static const ucp_request_param_t counted = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                                UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
                                                .cb.send = count_and_free};
    ucp_tag_t tag = (uintptr_t)argument;
    char buffer[LONGEST];
    for (size_t turn = 0; turn < TURNS; turn++) {
        size_t length = turn % 4 ? turn : LONGEST;
        void *send = ucp_tag_send_nbx(a->ep, pattern() + turn, length, tag, &plain);
        void *receive = receive_tag(buffer, length, tag), *spare = receive_tag(NULL, 0, 99);
        ucp_request_cancel(b->worker, spare);
        STATUS(finish_shared(spare), UCS_ERR_CANCELED);
        assert_true(UCS_PTR_IS_PTR(ucp_am_send_nbx(a->ep, 1, NULL, 0, pattern(), 8, &counted)));
        OK(ucp_atomic_post(a->ep, UCP_ATOMIC_POST_OP_ADD, 1, 8, counter.address, counter.key));
        OK(finish_shared(receive));
        OK(finish_shared(send));
        assert_int_equal(memcmp(buffer, pattern() + turn, length), 0);
        if (turn % 16 == 0) {
            ucp_ep_h ep = ep_to(b, a->address, NULL);
            OK(finish_shared(ucp_worker_flush_nbx(a->worker, &plain)));
            OK(finish_shared(ep_close(ep, 0)));
        }
    }
    return NULL;
}

TEST(threads_share_workers_and_endpoints)
{
    pair(in_mode(UCS_THREAD_MODE_MULTI));
    counter = region_open(8, false);
    set_handler(b, 1, 0, count_message, NULL);
    run_threads(use_shared_workers);
    DONE(ucp_worker_flush_nbx(a->worker, &plain));
    UNTIL(handled == THREADS * TURNS && called_back == THREADS * TURNS);
    assert_int_equal(*(uint64_t *)counter.bytes, THREADS * TURNS);
    region_close(&counter);
}

static void *map_and_access(void *argument UNUSED)
{
    ucp_worker_h worker;
    ucp_address_t *address;
    ucp_worker_params_t params = {0};
    OK(ucp_worker_create(a->context, &params, &worker));
    OK(ucp_worker_get_address(worker, &address, &(size_t){0}));
    ucp_ep_h ep = ep_to(&(struct node){.worker = worker}, address, NULL);
    for (size_t turn = 0; turn < TURNS / 3; turn++) {
        char own[64];
        struct region region = turn % 2 ? region_map(a, NULL, sizeof own, UCP_MEM_MAP_ALLOCATE)
                                        : region_map(a, own, sizeof own, 0);
        void *packed;
        OK(ucp_rkey_pack(a->context, region.handle, &packed, &(size_t){0}));
        OK(ucp_ep_rkey_unpack(ep, packed, &region.key));
        ucp_rkey_buffer_release(packed);
        OK(ucp_put(ep, pattern() + turn, sizeof own, region.address, region.key));
        OK(ucp_worker_flush(worker));
        assert_memory_equal(region.bytes, pattern() + turn, sizeof own);
        ucp_rkey_destroy(region.key);
        OK(ucp_mem_unmap(a->context, region.handle));
    }
    OK(finish_on(worker, ep_close(ep, 0)));
    ucp_worker_release_address(worker, address);
    ucp_worker_destroy(worker);
    return NULL;
}

TEST(threads_with_workers_of_their_own_map_memory_in_one_context)
{
    a = node_open(in_mode(UCS_THREAD_MODE_SINGLE));
    run_threads(map_and_access);
}

static atomic_bool stopping;

static void *sleep_and_progress(void *worker)
{
    while (!stopping)
        if (!ucp_worker_progress(worker))
            OK(ucp_worker_wait(worker));
    return NULL;
}

/* As NIXL and UCXX do it. */
TEST(sleeping_threads_make_the_progress_for_one_that_only_posts)
{
    struct setup setup = in_mode(UCS_THREAD_MODE_MULTI);
    setup.waking = true;
    pair(setup);
    a->idle = b->idle = true;
    pthread_t threads[] = {start(sleep_and_progress, a->worker),
                           start(sleep_and_progress, b->worker)};
    char *buffer = fresh(MIB);
    for (size_t turn = 0; turn < 40; turn++) {
        size_t length = turn % 8 ? 8 : MIB;
        void *send = ucp_tag_send_nbx(a->ep, pattern() + turn, length, 1, &plain);
        void *receive = receive_tag(buffer, length, 1);
        OK(ucp_worker_signal(a->worker));
        OK(ucp_worker_signal(b->worker));
        DONE(receive);
        DONE(send);
        assert_int_equal(memcmp(buffer, pattern() + turn, length), 0);
    }
    stopping = true;
    OK(ucp_worker_signal(a->worker));
    OK(ucp_worker_signal(b->worker));
    join(threads[0]);
    join(threads[1]);
}
