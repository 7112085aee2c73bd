#!/bin/bash
# The key-value server and its client.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# More than any ring or pair of socket buffers holds.
LARGE=48M

kv() {
    expect "$1" example-kv-client "$address" "${@:2}"
}

# No byte of it is 0, as faults.c needs.
large_file() {
    local line="the $1 value"
    yes "$line" | head -c $LARGE >"$1"
}

server_said() {
    eventually grep -q "$1" server.log
}

# Starts a client that stops itself in the middle of getting the large value "big".
start_halfway_get() {
    start_server example-kv-server 127.0.0.1:0
    large_file old
    kv 0 set big <old
    FAULT=stop start client faulty-kv-client "$address" get big
    client=$pid
    eventually is_stopped "$client"
}

descriptors() {
    find "/proc/$server/fd" -mindepth 1 2>/dev/null | wc -l
}

has_descriptors() {
    (($(descriptors) == $1))
}

test_values_of_any_size_are_set_replaced_and_deleted() {
    start_server example-kv-server 127.0.0.1:0
    local size
    for size in 0 1 5000 3000001; do
        random_file "$size" "$size"
        kv 0 set "name $size" <"$size"
        kv 0 set latest <"$size"
    done
    for size in 0 1 5000 3000001; do
        kv 0 get "name $size"
        same output "$size"
    done
    kv 0 get latest
    same output 3000001
    kv 0 delete latest
    kv 1 get latest
    errors_have '^latest: no such name$'
    kv 1 delete latest
    kv 0 get 'name 1'
    stop_server
    ! grep -q lost server.log || fail "a client that closed was taken for lost"
}

test_mistakes_name_their_cause() {
    expect 2 example-kv-client 127.0.0.1:4000 put name
    expect 1 example-kv-client 127.0.0.1:4000 get name
    errors_have '127.0.0.1:4000.*refused'
    start_server example-kv-server 127.0.0.1:0
    expect 1 example-kv-server "$address"
    errors_have 'in use'
    kv 1 get "$(printf '%513s' x)"
    errors_have '512 bytes'
    stop_server
}

test_an_idle_server_sleeps() {
    start_server example-kv-server 127.0.0.1:0
    kv 0 set name <<<value
    eventually is_in_state S "$server"
    stop_server
}

test_a_client_killed_while_setting_leaves_the_old_value() {
    start_server example-kv-server 127.0.0.1:0
    local idle
    eventually is_in_state S "$server"
    idle=$(descriptors)
    kv 0 set big <<<old
    large_file new
    FAULT=stop faulty-kv-client "$address" set big <new &
    client=$!
    eventually is_stopped "$client"
    kill -STOP "$server"
    eventually is_stopped "$server"
    kill -CONT "$client"
    eventually is_stopped "$client"
    kill -CONT "$server"
    kv 0 get big
    kill_hard "$client"

    server_said 'dropped an unfinished value'
    server_said 'lost a client'
    kv 0 get big
    output_has '^old$'
    eventually has_descriptors "$idle"
    stop_server
}

test_a_client_killed_while_getting_harms_nobody() {
    start_halfway_get
    kill_hard "$client"
    server_said 'lost a client'
    kv 0 get big
    same output old
    stop_server
}

test_a_value_replaced_during_a_get_is_read_again_whole() {
    start_halfway_get
    kv 0 set big <<<new
    kill -CONT "$client"
    expect_exit 0 "$client"
    same client.log <(echo new)
    stop_server
}

test_a_client_prints_nothing_if_the_server_dies_during_its_get() {
    start_halfway_get
    kill_hard "$server"
    kill -CONT "$client"
    expect_exit 1 "$client"
    [[ $(head -c 200 client.log) == "big: $address: "* ]] || fail "not just the cause"
}

run_tests
