#!/bin/bash
# The example client and server, as their comments say to run them.
# shellcheck source=../tool/checks.sh
source "$(dirname "$0")/../tool/checks.sh"

test_each_client_gets_its_answer_over_the_best_transport() {
    start_server example-server 127.0.0.1:0
    expect 0 example-client "$address" 'hello, world'
    output_has '^HELLO, WORLD \(over shm\)$'
    WEFT_TRANSPORTS=tcp expect 0 example-client "$address" again
    output_has '^AGAIN \(over tcp\)$'
    expect 0 example-client "$address" ''
    output_has '^ \(over shm\)$'
}

test_a_query_that_is_too_long_fails_only_that_client() {
    start_server example-server 127.0.0.1:0
    expect 1 example-client "$address" "$(printf '%5000s' x)"
    errors_have 'no answer'
    expect 0 example-client "$address" next
    output_has '^NEXT'
}

test_the_threaded_server_answers_many_clients_at_once() {
    start_server example-threaded-server 127.0.0.1:0
    local transport number clients=()
    for transport in shm tcp; do
        for number in 1 2 3 4 5 6; do
            start "$transport$number" env WEFT_TRANSPORTS=$transport example-client "$address" "q$number"
            clients+=("$pid")
        done
    done
    for pid in "${clients[@]}"; do
        expect_exit 0 "$pid"
    done
    for transport in shm tcp; do
        for number in 1 2 3 4 5 6; do
            grep -qx "Q$number (over $transport)" "$transport$number.log" || fail "no answer $number"
        done
    done
    expect 1 example-client "$address" "$(printf '%5000s' x)"
    expect 0 example-client "$address" next
    output_has '^NEXT \(over shm\)$'
}

test_failures_name_their_cause() {
    expect 1 example-client 127.0.0.1:4000 hello
    errors_have '127.0.0.1:4000.*refused'
    start_server example-server 127.0.0.1:0
    expect 1 example-server "$address"
    errors_have 'in use'
}

run_tests
