#!/bin/bash
# The KV cache example. Its decoder sends twice for each request: the grant, and that it is done.
# shellcheck source=common.sh
source "$(dirname "$0")/common.sh"

# decode STATUS PROGRAM: adds the requests that came whole to the file `whole`.
decode() {
    expect "$1" "$2" decode "$address"
    sed -nE 's/^Request ([0-9]+) is whole: .*/\1/p' output >>whole
}

test_every_request_arrives_whole_though_decoders_are_killed() {
    start_server example-kv-cache prefill 127.0.0.1:0 12
    KILL_BEFORE=5 decode 137 faulty-kv-cache # request 3, before the grant
    KILL_AFTER=5 decode 137 faulty-kv-cache  # request 5, with the list on its way
    KILL_BEFORE=6 decode 137 faulty-kv-cache # request 7, whole but not confirmed
    decode 0 example-kv-cache
    expect_exit 0 "$server"
    [[ $(xargs <whole) == '1 2 3 4 5 6 7 7 8 9 10 11 12' ]] || fail "these came: $(xargs <whole)"
    [[ $(awk '/waits for a new decoder: ./ { print $2 }' server.log | xargs) == '3 5 7' ]] ||
        fail "the prefill did not report each loss"
}

test_the_decoder_finds_one_wrong_byte() {
    start_server faulty-kv-cache prefill 127.0.0.1:0 1
    decode 1 example-kv-cache
    errors_have 'wrong data'
}

test_the_decoder_reports_a_prefill_that_dies() {
    KILL_AFTER=1 start_server faulty-kv-cache prefill 127.0.0.1:0 1
    decode 1 example-kv-cache
    errors_have '^decode: .*127\.0\.0\.1'
    expect_exit 137 "$server"
}

test_mistakes_are_refused() {
    local count
    for count in 0 -1 1x 4294967297; do
        expect 2 example-kv-cache prefill 127.0.0.1:0 $count
    done
    expect 1 example-kv-cache decode 127.0.0.1:4000
    errors_have 'refused'
}

run_tests
