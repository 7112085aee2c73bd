/* Clients and servers that meet at a socket address. */
#include "fixture.h"

#include <arpa/inet.h>
#include <stdatomic.h>

struct server {
    ucp_listener_h listener;
    struct sockaddr_storage address;
    ucp_conn_request_h request;
    ucp_ep_h ep;
    struct node *at_once; /* takes the client from inside the handler, after which `b` is idle */
};

static ucp_ep_h accept_at(struct node *node, ucp_conn_request_h request, struct failure *failure);

static void on_request(ucp_conn_request_h request, void *argument)
{
    struct server *server = argument;
    assert_null(server->request);
    server->request = request;
    if (server->at_once) {
        server->at_once->ep = accept_at(server->at_once, request, &server->at_once->failure);
        b->idle = true;
    }
}

static void on_accepted(ucp_ep_h ep, void *argument)
{
    ((struct server *)argument)->ep = ep;
}

static struct sockaddr_storage loopback(int family)
{
    struct sockaddr_storage address = {.ss_family = family};
    if (family == AF_INET)
        ((struct sockaddr_in *)&address)->sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else
        ((struct sockaddr_in6 *)&address)->sin6_addr = in6addr_loopback;
    return address;
}

static ucs_sock_addr_t named(const struct sockaddr_storage *address)
{
    return (ucs_sock_addr_t){(const struct sockaddr *)address, address->ss_family == AF_INET
                                                                   ? sizeof(struct sockaddr_in)
                                                                   : sizeof(struct sockaddr_in6)};
}

/* The port is at one place in both families. */
static int port_of(const struct sockaddr_storage *address)
{
    return ntohs(((const struct sockaddr_in *)address)->sin_port);
}

static ucs_status_t try_listen(struct server *server, uint64_t handler)
{
    ucp_listener_params_t params = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | handler,
                                    .sockaddr = named(&server->address),
                                    .accept_handler = {on_accepted, server},
                                    .conn_handler = {on_request, server}};
    return ucp_listener_create(b->worker, &params, &server->listener);
}

/* Opens `a` and `b`, and listens at `b`. */
static struct server *serve(int family, uint64_t handler)
{
    a = node_open((struct setup){
        .worker = {.field_mask = UCP_WORKER_PARAM_FIELD_CLIENT_ID, .client_id = 0xc11e27c11e27}});
    b = node_open((struct setup){
        .context = {.field_mask = UCP_PARAM_FIELD_MT_WORKERS_SHARED, .mt_workers_shared = 1}});
    struct server *server = fresh(sizeof *server);
    server->address = loopback(family);
    OK(try_listen(server, handler));
    ucp_listener_attr_t attributes = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    OK(ucp_listener_query(server->listener, &attributes));
    server->address = attributes.sockaddr;
    assert_true(server->address.ss_family == family && port_of(&server->address) != 0);
    return server;
}

static struct server *serve_requests(void)
{
    return serve(AF_INET, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
}

static ucp_ep_h dial(const struct server *server, unsigned flags, struct failure *failure)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
                              .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER | flags,
                              .sockaddr = named(&server->address)};
    return ep_open(a, params, failure);
}

static ucp_conn_request_h next_request(struct server *server)
{
    UNTIL(server->request);
    ucp_conn_request_h request = server->request;
    server->request = NULL;
    return request;
}

static ucp_ep_h accept_at(struct node *node, ucp_conn_request_h request, struct failure *failure)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST,
                              .conn_request = request};
    return ep_open(node, params, failure);
}

static struct server *connect_pair(void)
{
    struct server *server = serve_requests();
    a->ep = dial(server, 0, &a->failure);
    b->ep = accept_at(b, next_request(server), &b->failure);
    greet(a->ep, b);
    greet(b->ep, a);
    return server;
}

static void check_stream(ucp_ep_h from, ucp_ep_h to)
{
    char word[8];
    DONE(ucp_stream_send_nbx(from, pattern(), 8, &plain));
    DONE(ucp_stream_recv_nbx(to, word, 8, &(size_t){0}, WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL)));
    HAS_PATTERN(word, 8);
}

TEST(the_accept_handler_gets_an_endpoint_that_outlives_the_listener)
{
    struct server *server = serve(AF_INET, UCP_LISTENER_PARAM_FIELD_ACCEPT_HANDLER);
    a->ep = dial(server, 0, NULL);
    UNTIL(server->ep);
    greet(a->ep, b);
    ucp_listener_destroy(server->listener);
    greet(server->ep, a);
    check_stream(server->ep, a->ep);
}

static void check_addresses(int family)
{
    struct server *server = serve(family, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER);
    a->ep = dial(server, UCP_EP_PARAMS_FLAGS_SEND_CLIENT_ID, &a->failure);
    void *early = send_tag(8, 1);
    ucp_conn_request_h request = next_request(server);
    ucp_conn_request_attr_t client = {.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR |
                                                    UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ID};
    OK(ucp_conn_request_query(request, &client));
    assert_int_equal(client.client_id, 0xc11e27c11e27);
    assert_int_equal(client.client_address.ss_family, family);
    assert_int_not_equal(port_of(&client.client_address), 0);
    b->ep = accept_at(b, request, &b->failure);
    DONE(receive_tag(fresh(8), 8, 1));
    DONE(early);

    ucp_ep_attr_t at_client = {.field_mask = UCP_EP_ATTR_FIELD_LOCAL_SOCKADDR |
                                             UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR};
    ucp_ep_attr_t at_server = at_client;
    OK(ucp_ep_query(a->ep, &at_client));
    OK(ucp_ep_query(b->ep, &at_server));
    size_t size = named(&server->address).addrlen;
    assert_memory_equal(&at_client.remote_sockaddr, &server->address, size);
    assert_memory_equal(&at_server.local_sockaddr, &server->address, size);
    assert_memory_equal(&at_server.remote_sockaddr, &client.client_address, size);
    assert_int_equal(at_client.local_sockaddr.ss_family, family);
    ucp_listener_destroy(server->listener);
}

TEST(a_request_and_both_endpoints_tell_who_met_where)
{
    check_addresses(AF_INET);
}

/* UCX uses one family on each interface. */
WEFT_TEST(the_same_holds_for_ipv6)
{
    check_addresses(AF_INET6);
}

TEST(a_rejected_client_is_told_and_the_next_is_served)
{
    struct server *server = serve_requests();
    a->ep = dial(server, 0, &a->failure);
    void *send = send_tag(MIB, 1);
    OK(ucp_listener_reject(server->listener, next_request(server)));
    UNTIL(a->failure.calls);
    STATUS(a->failure.status, UCS_ERR_REJECTED);
    assert_true(finish(send) < 0);
    finish(ep_close(a->ep, UCP_EP_CLOSE_FLAG_FORCE));

    a->ep = dial(server, 0, &a->failure);
    accept_at(b, next_request(server), &b->failure);
    greet(a->ep, b);
    assert_int_equal(a->failure.calls, 1);
    ucp_listener_destroy(server->listener);
}

TEST(a_port_has_one_listener_and_a_client_of_none_is_told)
{
    struct server *server = serve_requests(), twin = *server;
    STATUS(try_listen(&twin, UCP_LISTENER_PARAM_FIELD_CONN_HANDLER), UCS_ERR_BUSY);
    ucp_listener_destroy(server->listener);

    /* A port of ours, where nobody listens. */
    twin.address = loopback(AF_INET);
    int deaf = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t size = sizeof(struct sockaddr_in);
    assert_int_equal(bind(deaf, (struct sockaddr *)&twin.address, size), 0);
    assert_int_equal(getsockname(deaf, (struct sockaddr *)&twin.address, &size), 0);
    a->ep = dial(&twin, 0, &a->failure);
    UNTIL(a->failure.calls);
    if (ON_WEFT || a->failure.status != UCS_ERR_CONNECTION_RESET) /* UCX gives either */
        STATUS(a->failure.status, UCS_ERR_NOT_CONNECTED);
    assert_ptr_equal(a->failure.ep, a->ep);
    finish(ep_close(a->ep, UCP_EP_CLOSE_FLAG_FORCE));
}

TEST(each_side_learns_that_the_other_has_closed)
{
    for (int row = 0; row < 4; row++) {
        note("the server closes %d, by force %d", row & 1, row >> 1);
        struct server *server = connect_pair();
        struct node *closer = row & 1 ? b : a, *other = row & 1 ? a : b;
        DONE(ep_close(closer->ep, row & 2 ? UCP_EP_CLOSE_FLAG_FORCE : 0));
        UNTIL(other->failure.calls);
        STATUS(other->failure.status, UCS_ERR_CONNECTION_RESET);
        finish(ep_close(other->ep, UCP_EP_CLOSE_FLAG_FORCE));
        settle();
        assert_true(other->failure.calls == 1 && closer->failure.calls == 0);
        ucp_listener_destroy(server->listener);
        nodes_close();
    }
}

TEST(what_a_client_sent_before_it_closed_is_received)
{
    struct server *server = connect_pair();
    char word[8];
    void *read =
        ucp_stream_recv_nbx(b->ep, word, 8, &(size_t){0}, WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL));
    void *sends[] = {send_tag(8, 1), ucp_stream_send_nbx(a->ep, pattern(), 8, &plain),
                     ep_close(a->ep, 0)};
    for (size_t i = 0; i < COUNT(sends); i++)
        DONE(sends[i]);
    UNTIL(b->failure.calls);
    DONE(read);
    HAS_PATTERN(word, 8);
    DONE(receive_tag(fresh(8), 8, 1));
    ucp_listener_destroy(server->listener);
}

TEST(two_connections_between_the_same_workers_have_their_own_streams_and_ends)
{
    static struct failure at_client, at_server;
    struct server *server = connect_pair();
    ucp_ep_h client = dial(server, 0, &at_client);
    ucp_ep_h accepted = accept_at(b, next_request(server), &at_server);
    DONE(ucp_stream_send_nbx(a->ep, "another", 8, &plain));
    check_stream(client, accepted);

    DONE(ep_close(a->ep, UCP_EP_CLOSE_FLAG_FORCE));
    UNTIL(b->failure.calls);
    check_stream(accepted, client);
    assert_int_equal(at_client.calls + at_server.calls, 0);
    ucp_listener_destroy(server->listener);
}

TEST(endpoints_by_address_have_their_own_streams_and_ends_too)
{
    static struct failure at_client, at_server;
    struct server *server = connect_pair();
    ucp_ep_h there = ep_to(a, b->address, &at_client), back = ep_to(b, a->address, &at_server);
    check_stream(there, back);
    check_stream(b->ep, a->ep);
    DONE(ep_close(a->ep, 0));
    UNTIL(b->failure.calls);
    check_stream(back, there);
    assert_int_equal(at_client.calls + at_server.calls, 0);
    ucp_listener_destroy(server->listener);
}

TEST(a_worker_may_be_its_own_client)
{
    struct server *server = serve_requests();
    a = b;
    ucp_ep_h client = dial(server, 0, &a->failure);
    ucp_ep_h accepted = accept_at(b, next_request(server), &b->failure);
    check_stream(client, accepted);
    check_stream(accepted, client);
    ucp_listener_destroy(server->listener);
}

TEST(a_client_is_accepted_onto_another_worker_from_the_handler)
{
    struct server *server = serve_requests();
    struct node *other = node_open((struct setup){.beside = b});
    server->at_once = other;
    a->ep = dial(server, 0, &a->failure);
    UNTIL(other->ep);
    greet(a->ep, other);
    ucp_listener_destroy(server->listener);
}

TEST(a_client_is_accepted_onto_another_worker)
{
    struct server *server = serve_requests();
    struct node *other = node_open((struct setup){.beside = b});
    a->ep = dial(server, 0, &a->failure);
    other->ep = accept_at(other, next_request(server), &other->failure);
    b->idle = true;
    greet(a->ep, other);
    ucp_listener_destroy(server->listener);
    greet(other->ep, a);
    check_stream(a->ep, other->ep);
}

struct helper {
    struct node *node;
    ucp_conn_request_h request;
    atomic_bool may_leave;
};

static void *echo(void *argument)
{
    struct helper *helper = argument;
    ucp_worker_h worker = helper->node->worker;
    ucp_ep_h ep = accept_at(helper->node, helper->request, &helper->node->failure);
    char word[8];
    OK(finish_on(worker, ucp_stream_recv_nbx(ep, word, 8, &(size_t){0},
                                             WITH_FLAGS(UCP_STREAM_RECV_FLAG_WAITALL))));
    OK(finish_on(worker, ucp_stream_send_nbx(ep, word, 8, &plain)));
    while (!helper->may_leave)
        ucp_worker_progress(worker);
    return NULL;
}

TEST(clients_are_accepted_by_threads_with_workers_of_their_own)
{
    static struct helper helpers[3];
    struct server *server = serve_requests();
    for (size_t i = 0; i < COUNT(helpers); i++) {
        helpers[i].node =
            node_open((struct setup){.beside = b,
                                     .worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                                .thread_mode = UCS_THREAD_MODE_SERIALIZED}});
        helpers[i].node->idle = true;
        ucp_ep_h ep = dial(server, 0, &a->failure);
        helpers[i].request = next_request(server);
        pthread_t thread = start(echo, &helpers[i]);
        check_stream(ep, ep);
        helpers[i].may_leave = true;
        join(thread);
    }
    ucp_listener_destroy(server->listener);
}

WEFT_TEST(many_clients_come_and_go_and_leave_nothing)
{
    struct server *server = serve_requests();
    struct usage before = {0};
    for (int cycle = 0; cycle < 300; cycle++) {
        if (cycle == 48)
            before = usage_at_rest();
        a->failure.calls = b->failure.calls = 0;
        a->ep = dial(server, 0, &a->failure);
        b->ep = accept_at(b, next_request(server), &b->failure);
        check_stream(a->ep, b->ep);
        DONE(ucp_stream_send_nbx(b->ep, pattern(), 100, &plain)); /* never read */
        DONE(ep_close(a->ep, cycle % 2 ? UCP_EP_CLOSE_FLAG_FORCE : 0));
        UNTIL(b->failure.calls);
        finish(ep_close(b->ep, cycle % 4 < 2 ? UCP_EP_CLOSE_FLAG_FORCE : 0));
    }
    check_no_growth(before);
    ucp_listener_destroy(server->listener);
}
