/* Several addresses, IPv6, unequal MTUs, and an rdma_cm whose packets are lost. */
#include "guest.h"

#include "support/stage.h"

#include <stdio.h>

static void check_caller_is(struct side *side, const char *listen_at, const char *caller)
{
    char where[80];
    weft_endpoint *endpoint;
    snprintf(where, sizeof where, "%s://%s:0", transport_is("rc") ? "rdma" : "sidr", listen_at);
    weft_listener *listener = side->rank ? NULL : side_listen(side, where, NULL);
    meet(side);
    if (side->rank) {
        CHECK_OK(weft_dial_wait(side->worker, published_listener(), NULL, &endpoint));
    } else {
        weft_request *request;
        CHECK_OK(weft_listener_next(listener, WEFT_FOREVER, &request));
        CHECK_CONTAINS(weft_request_peer(request), caller);
        CHECK_OK(weft_accept(request, NULL, 0, &endpoint));
    }
    exchange(side, endpoint);
    meet(side);
}

TEST(the_gid_follows_the_route_to_a_listener)
{
    change_network(side, "addresses"); /* after the workers have opened */
    check_caller_is(side, "203.0.113.1", "203.0.113.2");
    check_caller_is(side, "198.51.100.1", "198.51.100.2");
    side_close(side);
    restore_network(side);
}

/* Only the second of rank 0's addresses is on a subnet that rank 1 has too. */
TEST(the_gid_follows_the_route_to_a_worker, .manual = true)
{
    change_network(side, "no-first-address");
    change_network(side, "addresses");
    open_all(side, NULL);
    exchange(side, side->peer);
    meet(side);
    side_close(side);
    restore_network(side);
}

TEST(ipv6_reaches_a_listener)
{
    change_network(side, "ipv6");
    check_caller_is(side, "[2001:db8::1]", "2001:db8::2");
    side_close(side);
    restore_network(side);
}

TEST(ipv6_alone_reaches_a_worker, .manual = true)
{
    change_network(side, "no-first-address");
    change_network(side, "ipv6");
    open_all(side, NULL);
    exchange(side, side->peer);
    meet(side);
    side_close(side);
    restore_network(side);
}

TEST(the_wildcard_takes_both_ip_versions)
{
    static const char *const hosts[] = {"198.51.100.1", "[2001:db8::1]"};
    const char *scheme = transport_is("rc") ? "rdma" : "sidr";
    char where[80];
    change_network(side, "ipv6");
    snprintf(where, sizeof where, "%s://*:4000", scheme);
    weft_listener *listener = side->rank ? NULL : side_listen(side, where, NULL);
    meet(side);
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        weft_endpoint *endpoint;
        snprintf(where, sizeof where, "%s://%s:4000", scheme, hosts[i]);
        CHECK_OK(side->rank ? weft_dial_wait(side->worker, where, NULL, &endpoint)
                            : weft_accept_wait(listener, WEFT_FOREVER, &endpoint));
        exchange(side, endpoint);
    }
    meet(side);
    side_close(side);
    restore_network(side);
}

TEST(an_address_without_an_rdma_device_is_unreachable, .sides = 1, .unconnected = true)
{
    char where[80];
    weft_endpoint *endpoint;
    weft_listener *listener;
    snprintf(where, sizeof where, "%s://192.0.2.77:4000", transport_is("rc") ? "rdma" : "sidr");
    CHECK_STATUS(weft_listen(side->worker, where, NULL, &listener), WEFT_ERR_UNREACHABLE);
    CHECK_CONTAINS(weft_last_error(), "no RDMA device has this address");

    /* Nothing in the guest answers for it, and meanwhile no call waits. */
    double start = now_ms();
    CHECK_OK(weft_dial(side->worker, where, NULL, &endpoint));
    weft_progress(side->worker);
    CHECK_AT_MOST(now_ms() - start, 900);
    CHECK_STATUS(await_failure(side, endpoint), WEFT_ERR_UNREACHABLE);
}

TEST(the_smaller_mtu_is_used, .manual = true)
{
    change_network(side, "ethernet-mtu");
    open_all(side, NULL);
    for (int sender = 0; sender < 2; sender++)
        CHECK_OK(side->rank == sender ? send_message(side, side->peer, 1, 20000)
                                      : recv_message(side, side->peer, 1, 20000));
    meet(side);
    side_close(side);
    restore_network(side);
}

/* The kernel would take six seconds to repeat it. */
static void lose_management_packet(struct side *side, const char *attribute)
{
    char fault[40];
    snprintf(fault, sizeof fault, "first-management %s", attribute);
    change_network(side, fault);
    double start = now_ms();
    exchange(side, dial_pair(side));
    CHECK_AT_MOST(now_ms() - start, 4000);
    CHECK(side->rank || network_command("struck"));
    restore_network(side);
}

TEST(a_lost_rdma_cm_packet_is_made_up_for_soon)
{
    lose_management_packet(side, transport_is("rc") ? "0x10" : "0x17"); /* the request */
    lose_management_packet(side, transport_is("rc") ? "0x13" : "0x18"); /* the reply */
    if (transport_is("rc"))
        lose_management_packet(side, "0x14"); /* ready to use */
}
