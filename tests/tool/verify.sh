# shellcheck shell=bash
# Every test of weft perf with --verify, at sizes on both sides of each protocol's threshold.

# verify_test TRANSPORT TEST SIZES COUNT [OPTION...]
verify_test() {
    expect 0 weft perf "$2" --size "$3" --count "$4" --verify --json "${@:5}"
    json_is "map(.size) == [$3] and
        all(.test == \"$2\" and .transport == \"$1\" and .count == $4 and .verified)"
}

# verify_all TRANSPORT [OPTION...]: the transport is the one that must turn out to be used.
verify_all() {
    local test
    for test in {tag,am,put,get}-lat; do
        verify_test "$1" "$test" 0,1,513,70001,1048577 4 "${@:2}"
    done
    for test in {tag,am,put,get}-stream; do
        verify_test "$1" "$test" 0,1,513,70001,300007 70 "${@:2}"
    done
    for test in {put,get}-list; do
        verify_test "$1" "$test" 0,1,513,70001 3 --blocks 37 "${@:2}"
    done
    verify_test "$1" atomic-lat 4,8 20 "${@:2}"
    verify_test "$1" connect 0,256 5 "${@:2}"
}
