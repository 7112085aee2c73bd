/* Clients that can reach nothing but the listener, whose owner accepts them onto another worker. */
#include "places.h"

static void accept_elsewhere(void *context, weft_request *request)
{
    weft_endpoint *endpoint;
    CHECK_OK(weft_accept_on(context, request, NULL, 0, &endpoint));
}

static void check_visit(struct side *side, const char *listen, const char *dial)
{
    struct side front = {0};
    meet(side);
    side_open(side, &(weft_worker_options){.transports = "", .thread_safe = true});
    if (side->rank == 0) {
        CHECK_OK(weft_worker_open(&(weft_worker_options){.transports = "", .progress_thread = true},
                                  &front.worker));
        side_listen(&front, listen,
                    &(weft_listen_options){accept_elsewhere, .context = side->worker});
    }
    meet(side);
    if (side->rank == 0)
        serve(side, 1);
    else
        CHECK(transport_is(visit(side, dial ?: published_listener()).transport));
    side_close(&front);
}

static void join_behind_firewall(struct side *side)
{
    become_host();
    join_hosts(side, 0, 1, "eth0");
    shell("ip address add 10.9.0.%d/24 dev eth0", side->rank + 1);
    if (side->rank == 0)
        shell("nft 'add table inet wall; add chain inet wall in { type filter hook input priority "
              "0; policy drop; };"
              "add rule inet wall in tcp dport 4000 accept'");
}

TEST(a_firewall_leaves_one_tcp_port, .manual = true, .needs = OWN_NAMESPACE)
{
    join_behind_firewall(side);
    check_visit(side, "10.9.0.1:4000", NULL);
}

/* As a load balancer would, it sends no second connection to the same server. */
TEST(one_tcp_connection_is_forwarded_from_another_port, .manual = true, .needs = OWN_NAMESPACE)
{
    join_behind_firewall(side);
    if (side->rank == 0)
        shell("nft 'add table ip nat; add chain ip nat in { type nat hook prerouting priority "
              "-100; };"
              "add rule ip nat in tcp dport 80 limit rate 1/day burst 1 packets dnat to "
              "10.9.0.1:4000'");
    check_visit(side, "10.9.0.1:4000", "10.9.0.1:80");
}

TEST(a_shared_folder_leads_to_one_socket, .manual = true, .needs = OWN_NAMESPACE | MAPPED_MEMORY)
{
    become_host();
    check_visit(side, NULL, NULL);
}
