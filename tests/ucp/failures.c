/* Peers that are killed. */
#include "fixture.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

enum { OFFERED = 9, ID = 1 };

/* Another process with a worker. It has some memory, and offers long messages when it is greeted.
 */
struct peer {
    pid_t process;
    atomic_bool ready;
    char address[4 * KIB], key[KIB], parent[4 * KIB];
    uint64_t base;
};

static _Noreturn void be_peer(struct peer *peer)
{
    b = node_open((struct setup){0});
    struct region region = region_map(b, fresh(MIB), MIB, 0);
    void *key;
    size_t length;
    OK(ucp_rkey_pack(b->context, region.handle, &key, &length));
    memcpy(peer->key, key, length);
    memcpy(peer->address, b->address, b->address_length);
    peer->base = region.address;
    peer->ready = true;

    DONE(receive_tag(NULL, 0, OFFERED));
    b->ep = ep_to(b, peer->parent, &b->failure);
    ucp_am_send_nbx(b->ep, ID, NULL, 0, pattern(), MIB, WITH_FLAGS(UCP_AM_SEND_FLAG_RNDV));
    ucp_tag_send_nbx(b->ep, pattern(), MIB, OFFERED, &plain);
    UNTIL(false);
    abort();
}

static void *offered_data;

static ucs_status_t keep(void *argument UNUSED, const void *header UNUSED,
                         size_t header_length UNUSED, void *data, size_t length UNUSED,
                         const ucp_am_recv_param_t *param UNUSED)
{
    offered_data = data;
    return UCS_INPROGRESS;
}

/* Opens `a`, whose `ep` leads to the peer, and waits for the offers. */
static struct peer *peer_start(bool handles_errors)
{
    struct peer *peer = fresh_shared(sizeof *peer);
    pid_t process = fork_bound();
    if (process == 0)
        be_peer(peer);
    peer->process = process;
    a = node_open((struct setup){0});
    set_handler(a, ID, 0, keep, NULL);
    memcpy(peer->parent, a->address, a->address_length);
    UNTIL(peer->ready);
    a->ep = ep_to(a, peer->address, handles_errors ? &a->failure : NULL);
    DONE(send_tag(0, OFFERED));
    UNTIL(offered_data &&
          ucp_tag_probe_nb(a->worker, OFFERED, EXACT, 0, &(ucp_tag_recv_info_t){0}));
    return peer;
}

static void peer_signal(const struct peer *peer, int number)
{
    assert_int_equal(kill(peer->process, number), 0);
    assert_int_equal(waitpid(peer->process, NULL, WUNTRACED), peer->process);
}

TEST(each_endpoint_to_a_killed_peer_is_told_once_and_other_work_goes_on)
{
    static struct failure failure;
    struct peer *peer = peer_start(true);
    ucp_ep_h second = ep_to(a, peer->address, &failure);
    DONE(ucp_tag_send_nbx(second, NULL, 0, 1, &plain));
    DONE(ucp_ep_flush_nbx(second, &plain));
    void *receive = ucp_tag_recv_nbx(a->worker, NULL, 0, 5, EXACT, &plain);
    peer_signal(peer, SIGKILL);
    UNTIL(a->failure.calls && failure.calls);
    assert_true(a->failure.status < 0 && a->failure.ep == a->ep && failure.ep == second);
    assert_true(finish(send_tag(8, 1)) < 0);
    finish(ep_close(a->ep, UCP_EP_CLOSE_FLAG_FORCE));
    assert_true(finish(ep_close(second, 0)) <= 0);
    ucp_am_data_release(a->worker, offered_data);

    b = node_open((struct setup){0});
    DONE(ucp_tag_send_nbx(ep_to(b, a->address, NULL), NULL, 0, 5, &plain));
    DONE(receive);
    assert_true(a->failure.calls == 1 && failure.calls == 1);
}

static void check_all_fail(bool handles_errors)
{
    struct peer *peer = peer_start(handles_errors);
    ucp_rkey_h key;
    OK(ucp_ep_rkey_unpack(a->ep, peer->key, &key));
    peer_signal(peer, SIGSTOP);
    void *requests[7], **request = requests;
    *request++ = ucp_tag_send_sync_nbx(a->ep, pattern(), 8, 1, &plain);
    *request++ = send_tag(MIB, 1);
    *request++ =
        ucp_am_send_nbx(a->ep, ID, NULL, 0, pattern(), MIB, WITH_FLAGS(UCP_AM_SEND_FLAG_RNDV));
    *request++ = ucp_stream_recv_nbx(a->ep, fresh(8), 8, fresh(sizeof(size_t)), &plain);
    *request++ = ucp_get_nbx(a->ep, fresh(MIB), MIB, peer->base, key, &plain);
    *request++ = ucp_ep_flush_nbx(a->ep, &plain);
    *request++ = ucp_am_recv_data_nbx(a->worker, offered_data, fresh(MIB), MIB, &plain);
    void *worker_flush = ucp_worker_flush_nbx(a->worker, &plain);
    peer_signal(peer, SIGKILL);
    for (size_t i = 0; i < COUNT(requests); i++) {
        note("request %zu", i);
        assert_true(finish(requests[i]) < 0);
    }
    assert_true(finish(worker_flush) <= 0);
    ucp_rkey_destroy(key);
    UNTIL(a->failure.calls == handles_errors);
}

TEST(all_that_is_open_toward_a_killed_peer_fails)
{
    check_all_fail(true);
}

WEFT_TEST(it_fails_also_where_no_handling_of_errors_was_asked_for)
{
    check_all_fail(false);
}

WEFT_TEST(data_that_a_killed_peer_had_offered_cannot_be_fetched)
{
    struct peer *peer = peer_start(true);
    ucp_tag_message_h message =
        ucp_tag_probe_nb(a->worker, OFFERED, EXACT, 1, &(ucp_tag_recv_info_t){0});
    peer_signal(peer, SIGKILL);
    UNTIL(a->failure.calls);
    finish(ep_close(a->ep, UCP_EP_CLOSE_FLAG_FORCE));
    assert_true(finish(ucp_tag_msg_recv_nbx(a->worker, fresh(MIB), MIB, message, &plain)) < 0);
    assert_true(finish(ucp_am_recv_data_nbx(a->worker, offered_data, fresh(MIB), MIB, &plain)) < 0);
}

static ucp_ep_params_t handled_by(const struct peer *peer,
                                  void (*handler)(void *, ucp_ep_h, ucs_status_t), void *argument)
{
    return (ucp_ep_params_t){.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                           UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                           UCP_EP_PARAM_FIELD_ERR_HANDLER,
                             .address = (const void *)peer->address,
                             .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                             .err_handler = {handler, argument}};
}

static void note_status(void *argument, ucp_ep_h ep UNUSED, ucs_status_t status)
{
    assert_ptr_equal(argument, &a->failure);
    a->failure.status = status;
}

/* UCX's own example relies on it. */
TEST(an_endpoints_data_takes_the_place_of_its_handlers_argument)
{
    struct peer *peer = peer_start(true);
    DONE(ep_close(a->ep, 0));
    ucp_ep_params_t params = handled_by(peer, note_status, NULL);
    params.field_mask |= UCP_EP_PARAM_FIELD_USER_DATA;
    params.user_data = &a->failure;
    a->ep = ep_open(a, params, NULL);
    DONE(send_tag(0, 1));
    DONE(ucp_ep_flush_nbx(a->ep, &plain));
    peer_signal(peer, SIGKILL);
    UNTIL(a->failure.status != UCS_OK);
}

static void close_both(void *argument, ucp_ep_h ep UNUSED, ucs_status_t status UNUSED)
{
    ucp_ep_h *eps = argument;
    a->failure.calls++;
    for (int i = 0; i < 2; i++) {
        void *close = ep_close(eps[i], UCP_EP_CLOSE_FLAG_FORCE);
        if (UCS_PTR_IS_PTR(close))
            ucp_request_free(close);
    }
}

WEFT_TEST(an_error_handler_may_close_its_endpoint_and_another)
{
    static ucp_ep_h eps[2];
    struct peer *peer = peer_start(false);
    ucp_am_data_release(a->worker, offered_data);
    for (int i = 0; i < 2; i++)
        eps[i] = ep_open(a, handled_by(peer, close_both, eps), NULL);
    peer_signal(peer, SIGKILL);
    UNTIL(a->failure.calls);
    settle();
    assert_int_equal(a->failure.calls, 1);
}

/* UCX may say so as early as in ucp_ep_create(). */
WEFT_TEST(a_worker_that_is_gone_is_unreachable)
{
    a = node_open((struct setup){0});
    b = node_open((struct setup){0});
    void *address = memcpy(fresh(b->address_length), b->address, b->address_length);
    node_close(b);
    a->ep = ep_to(a, address, &a->failure);
    STATUS(finish(send_tag(MIB, 1)), UCS_ERR_UNREACHABLE);
    UNTIL(a->failure.calls == 1);
    STATUS(a->failure.status, UCS_ERR_UNREACHABLE);
}
