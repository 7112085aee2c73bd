/* Which transport and which device a worker takes, and what it says about them. */
#include "guest.h"

#include <stdio.h>
#include <string.h>

TEST(the_port_is_listed_with_its_address, .sides = 1, .unconnected = true)
{
    weft_device_info device = device_of(side);
    CHECK_CONTAINS(device.device, guest_device(side));
    CHECK_CONTAINS(device.detail, on_iwarp() ? "iWARP, MTU 4096, 198.51.100.1"
                                             : "RoCE, MTU 4096, GID 1 198.51.100.1 (v2)");
    unsigned native = WEFT_NATIVE_PUT | WEFT_NATIVE_GET | (on_iwarp() ? 0 : WEFT_NATIVE_ATOMIC);
    CHECK_EQUAL(device.native, transport_is("rc") ? native : 0);
}

TEST(a_device_is_chosen_by_its_name_its_port_or_its_interface, .sides = 1, .manual = true,
     .unconnected = true)
{
    const char *names[] = {on_iwarp() ? "SIW1" : "RXE1", on_iwarp() ? " siw1:1" : " rxe1:1",
                           "lo, veth1\n"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        side_open(side, &(weft_worker_options){.devices = names[i]});
        CHECK_CONTAINS(device_of(side).device, "1:1");
        side_close(side);
    }
}

TEST(a_device_that_is_not_there_is_explained, .sides = 1, .manual = true, .unconnected = true)
{
    CHECK(weft_worker_open(&(weft_worker_options){.devices = "lo"}, &side->worker) < 0);
    CHECK_CONTAINS(weft_last_error(), "WEFT_DEVICES");
}

/* Between hosts there is no shm. */
static weft_worker_options as_between_hosts(const struct side *side, const char *transports)
{
    return (weft_worker_options){.transports = transports, .devices = guest_interface(side)};
}

TEST(rdma_ranks_above_tcp, .manual = true, .unconnected = true)
{
    weft_worker_options options =
        as_between_hosts(side, transport_is("rc") ? "tcp,ud,rc" : "tcp,ud");
    open_all(side, &options);
    exchange(side, side->peer);
    check_carried_by(side->peer, transport_name());
    close_all(side);
}

TEST(rdma_ranks_above_tcp_for_a_peer_that_computes, .manual = true, .unconnected = true)
{
    weft_worker_options options =
        as_between_hosts(side, transport_is("rc") ? "tcp,ud,rc" : "tcp,ud");
    open_all(side, &options);
    if (side->rank == 0)
        sleep_for(1500);
    exchange(side, side->peer);
    check_carried_by(side->peer, transport_name());
    close_all(side);
}

TEST(tcp_serves_a_peer_that_has_no_rdma, .manual = true, .unconnected = true)
{
    weft_worker_options options = as_between_hosts(side, side->rank ? "rc,ud,tcp" : "tcp");
    open_all(side, &options);
    exchange(side, side->peer);
    check_carried_by(side->peer, "tcp");
    close_all(side);
}

/* At first the peer computes, which looks the same. */
TEST(tcp_serves_where_roce_packets_do_not_get_through, .manual = true, .unconnected = true)
{
    weft_worker_options options = as_between_hosts(side, "rc,ud,tcp");
    change_network(side, "cut-roce");
    open_all(side, &options);
    if (side->rank == 0)
        sleep_for(1000);
    double start = now_ms();
    exchange(side, side->peer);
    CHECK_AT_MOST(now_ms() - start, 20000); /* well within the peer timeout */
    check_carried_by(side->peer, "tcp");
    close_all(side);
    restore_network(side);
}

/* Rank 0 meets ranks 1 to 3 in turn, calling or being called, and has room for two on rc. */
static void meet_three(struct side *side, bool calls)
{
    weft_worker_options options = {.transports = "rc,ud", .rc_peer_limit = side->rank ? 0 : 2};
    open_all(side, &options);
    for (int rank = 1; rank < side->count; rank++) {
        if (side->rank == 0 || side->rank == rank) {
            weft_endpoint *peer = side_connect(side, side->rank ? 0 : rank);
            if (calls == (side->rank == 0))
                CHECK_OK(send_message(side, peer, 1, 8));
            else
                CHECK_OK(recv_message(side, NULL, 1, 8));
            exchange(side, peer);
            check_carried_by(peer, rank <= 2 ? "rc" : "ud");
        }
        meet(side);
    }
    close_all(side);
}

TEST(past_the_peer_limit_a_caller_uses_ud, .sides = 4, .manual = true, .unconnected = true)
{
    meet_three(side, true);
}

TEST(past_the_peer_limit_callers_are_sent_to_ud, .sides = 4, .manual = true, .unconnected = true)
{
    meet_three(side, false);
}

TEST(the_peer_limit_is_named_if_there_is_no_other_way, .sides = 3, .options.rc_peer_limit = 1)
{
    if (side->rank < 2)
        exchange(side, side->peer);
    meet(side);
    if (side->rank == 2) {
        CHECK_STATUS(flush_endpoint(side, side->peer), WEFT_ERR_LIMIT);
        CHECK_CONTAINS(weft_endpoint_error(side->peer), "WEFT_RC_PEER_LIMIT");
    }
}
