#!/bin/bash
# weft perf when a side dies, stops or asks for too much.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"

# start_endless TEST [OPTION...]: sets `client` once it is being served.
start_endless() {
    start client weft perf "$1" --size 8 --count 1000G "${@:2}"
    client=$pid
    eventually grep -q SIZE client.log
}

peer_of() {
    ps -o pid= --ppid "$1" | tr -d ' '
}

log_has() {
    eventually grep -qE "$2" "$1.log"
}

test_a_killed_peer_is_reported() {
    local transport test
    for transport in shm tcp; do
        for test in tag-lat am-stream put-lat put-stream get-lat connect; do
            start_endless $test --transport $transport --timeout 1h
            kill -KILL "$(peer_of "$client")"
            expect_exit 1 "$client"
            log_has client '^weft perf: .'
        done
    done
}

test_a_stopped_peer_is_given_up_and_ended() {
    local peer
    start_endless tag-lat --timeout 3s
    peer=$(peer_of "$client")
    kill -STOP "$peer"
    expect_exit 1 "$client"
    log_has client 'no answer from the server in 3.00 s'
    has_ended "$peer" || fail "the peer was left behind"
}

test_the_peer_ends_with_a_killed_client() {
    local peer
    start_endless put-stream
    peer=$(peer_of "$client")
    kill -KILL "$client"
    eventually has_ended "$peer"
}

test_a_server_outlives_killed_clients() {
    local test
    start_server weft perf --listen 127.0.0.1:0 --timeout 1h
    for test in tag-stream am-stream put-lat get-stream; do
        start_endless $test --connect "$address"
        kill -KILL "$client"
        expect 0 weft perf $test --size 8,100K --count 40 --verify --connect "$address"
    done
    stop_server
    (($(grep -c "a client's test failed" server.log) == 4)) || fail "not one line for each"
}

test_a_server_stops_in_the_middle_of_a_test() {
    start_server weft perf --listen 127.0.0.1:0
    start_endless tag-stream --connect "$address" --timeout 1h
    stop_server
    expect_exit 1 "$client"
    log_has client "^weft perf: .*$address"
}

test_a_waiting_client_gives_up_and_ping_still_answers() {
    start_server weft perf --listen 127.0.0.1:0
    start_endless tag-lat --connect "$address"
    expect 0 weft ping "$address"
    expect 1 weft perf tag-lat --connect "$address" --timeout 2s
    errors_have 'busy with another client'
    kill -KILL "$client"
    expect 0 weft perf tag-lat --size 8 --count 5 --connect "$address"
    stop_server
}

# refused PATTERN TEST SIZE COUNT
refused() {
    REQUEST=$(printf '{"test":"%s","size":%s,"count":%s,"seed":1,"verify":true,"client":%s}' \
        "${@:2}" '{"key":0,"cpu":0}') expect 1 weft-faulty perf tag-lat --connect "$address"
    errors_have "the peer says: $1"
}

test_a_server_bounds_what_a_client_asks_for() {
    start_server weft perf --listen 127.0.0.1:0
    refused 'tag-lat takes at most 1 GiB' tag-lat 1073741825 1
    refused 'put-stream takes at most 1 GiB' put-stream -1 1
    refused 'atomic-lat takes 4 or 8 bytes' atomic-lat 0 1
    refused 'a round has 1 to 16 operations' tag-stream 1048576 17
    refused 'a round has 1 to 4096 operations' tag-stream 8 0
    refused 'put-list takes at most 1 GiB in all' put-list '4611686018427387904,"blocks":4' 1
    refused 'get-list cannot have 0 blocks' get-list '8,"blocks":0' 1
    refused 'get-lat cannot have 2 blocks' get-lat '8,"blocks":2' 1
    refused 'unknown test "\?\[2J"' '\u001b[2J' 8 1
    refused '.*does not speak' tag-lat '"8"' 1
    REQUEST='GET / HTTP/1.1' expect 1 weft-faulty perf tag-lat --connect "$address"
    expect 0 weft perf tag-lat --size 8 --count 5 --connect "$address"
    stop_server
    ! grep -q $'\e' server.log || fail "a client's control character reached the log"
}

test_failures_to_start_name_their_cause() {
    expect 1 weft perf tag-lat --connect 127.0.0.1:4000
    errors_have '127.0.0.1:4000.*refused'
    expect 1 weft perf tag-lat --connect nonsense
    errors_have 'nonsense'
    expect 1 weft perf tag-lat --cpus 1023,1023
    errors_have 'cannot run on CPU 1023'
    start_server example-server 127.0.0.1:0
    expect 1 weft perf --listen "$address"
    errors_have 'in use'
    expect 1 weft perf tag-lat --connect "$address"
    errors_have 'not weft perf --listen'
}

run_tests
