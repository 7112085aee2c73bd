#!/bin/bash
# weft perf and weft ping between two network namespaces that a veth pair joins.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"

# shellcheck source=verify.sh
source "$(dirname "$0")/verify.sh"

# The server's namespace ends with it, and takes the pair along. NUMBER keeps tests apart.
start_distant_server() {
    local in_server_namespace
    start_server unshare --net weft perf --listen :4000
    in_server_namespace=(nsenter --target "$server" --net)
    expect 0 ip link add "near$1" type veth peer name far netns "$server"
    expect 0 ip address add "10.77.$1.1/24" dev "near$1"
    expect 0 ip link set "near$1" up
    expect 0 "${in_server_namespace[@]}" ip address add "10.77.$1.2/24" dev far
    expect 0 "${in_server_namespace[@]}" ip link set far up
    address=10.77.$1.2:4000
}

test_every_test_verifies_over_tcp() {
    start_distant_server 1
    verify_all tcp --connect "$address"
    stop_server
}

test_every_test_verifies_over_shm_through_a_shared_folder() {
    start_server unshare --net weft perf --listen "unix://$PWD/socket"
    verify_all shm --connect "$address"
    stop_server
}

test_ping_says_why_shm_lost() {
    start_distant_server 2
    expect 0 weft ping "$address"
    output_has '^transport +tcp$'
    output_has '^path .*shm'
}

test_a_cut_link_fails_the_client() {
    start_distant_server 3
    WEFT_PEER_TIMEOUT=2s start client weft perf tag-stream --size 4K --count 1000G --timeout 1h \
        --connect "$address"
    eventually grep -q SIZE client.log
    expect 0 nsenter --target "$server" --net ip address flush dev far
    expect_exit 1 "$pid"
    grep -q '^weft perf: .*10\.77\.3\.2' client.log || fail "the peer was not named"
}

run_tests
