#!/bin/bash
# weft info.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"

test_the_table_has_transports_and_settings() {
    WEFT_RECEIVE_BUDGET='64 mib' expect 0 weft info
    output_has '^TRANSPORT +DEVICE +USABLE +FRAME +EAGER +NATIVE +DETAIL$'
    output_has '^shm +[^ ]+ +yes +[0-9]+ [KMG]?i?B '
    output_has '^tcp +lo +yes .*127\.0\.0\.1'
    output_has '^WEFT_RECEIVE_BUDGET +64 ?MiB$'
}

test_json_says_why_a_transport_is_not_usable() {
    WEFT_TRANSPORTS=tcp expect 0 weft info --json
    json_is 'length == 1 and .[0].settings.WEFT_TRANSPORTS == "tcp"'
    json_is '.[0].transports | all(keys ==
        ["detail", "device", "eager_limit", "frame_limit", "native", "tested", "transport", "usable"])'
    json_is '.[0].transports | any(.transport == "tcp" and .usable and .frame_limit > 0)'
    json_is '.[0].transports |
        any(.transport == "shm" and (.usable | not) and (.detail | test("WEFT_TRANSPORTS")))'
}

test_it_says_whether_the_single_copy_is_available() {
    expect 0 weft info
    output_has '^shm .*single copy: (yes|no: .)'
    WEFT_SINGLE_COPY=off expect 0 weft info --json
    json_is '.[0] | .settings.WEFT_SINGLE_COPY == "off" and
        (.transports | any(.detail | endswith("single copy: no: WEFT_SINGLE_COPY is off")))'
}

test_json_carries_any_text() {
    local name=$'a "key\\\n\xff'
    head -c 32 /dev/zero | tr '\0' k >"$name"
    chmod 600 "$name"
    WEFT_KEY_FILE=$name expect 0 weft info --json
    json_is '.[0].settings.WEFT_KEY_FILE == "a \"key\\\n?"'
}

test_an_unknown_device_is_told_each_choice_once() {
    ip link add wlo1 up type veth peer name wlo2 || fail "cannot add a link"
    ip address add 192.0.2.1/32 dev wlo1
    ip address add 192.0.2.2/32 dev wlo1
    WEFT_DEVICES=nonsense expect 1 weft info
    ip link delete wlo1
    errors_have 'choose from wlo1, lo[,)]'
}

run_tests
