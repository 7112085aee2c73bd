#!/bin/bash
# The arithmetic and the failure handling of bench/, and its floor program.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"

bench=$(cd "$(dirname "$0")/../../bench" && pwd)
scratch=. record=record rounds=3 row_pattern=
# shellcheck source=../../bench/compare.sh
source "$bench/compare.sh"

# next_of NAME TIME...: prints another of the times at each call.
next_of() {
    echo "$1" >>calls
    shift "$(grep -c "$1" calls)"
    echo "$1"
}

test_the_ratio_is_the_median_of_the_rounds_against_the_best_rival() {
    table Title Weft Slow Quick Limit
    row first 0 2.5 'next_of weft 100 200 400' 'echo 9000' 'next_of quick 400 400 440' 'echo 1' >output
    output_has '^first +200 ns +9.00 us +400 ns +1.00 ns +2.00 +1.10-4.00 +2.5 MISSED$'
    [[ $(xargs <calls) == 'quick weft quick weft weft quick' ]] || fail "the order was $(<calls)"
    row second 4096 2 'echo 1024' - 'echo 2048' - >output
    output_has '^second +4.00 GB/s +- +2.00 GB/s +- +2.00 +2.00-2.00 +2 met$'
}

test_rows_can_be_grouped_and_chosen() {
    row_pattern='KEEP'
    table Title Weft Rival
    add_row 'keep a' 0 - 10
    add_row 'drop b' 0 - 20
    add_row 'keep c' 0 - 30
    measure_rows "printf '%s\n'" "printf '%s0\n'" >output
    output_has '^keep a +10.0 ns +100 ns +10.0 '
    output_has '^keep c +30.0 ns +300 ns +10.0 '
    ! grep -q drop output || fail "a row was not left out"
}

test_a_program_that_gives_no_time_gets_no_ratio() {
    local command
    table Title Weft Rival
    for command in 'echo 5; false' true 'echo null' 'echo 0.00' 'echo 1; echo 2'; do
        rows_failed=0
        row broken 0 1 "$command" 'echo 5' >output 2>errors
        output_has '^broken +failed +5.00 ns$'
        errors_have 'no result from'
        ((rows_failed == 1)) || fail "the failure was not counted"
    done
}

test_the_floor_program_measures_or_says_why_not() {
    local cpus shape
    read -ra cpus <<<"$(lscpu --online --parse=cpu | grep -v '#' | head -n 2 | xargs)"
    if ((${#cpus[@]} == 2)) && taskset -c "${cpus[0]}" taskset -c "${cpus[1]}" true; then
        for shape in {shm,tcp}\ {'lat 8 10','stream 8 3000','stream 100000 10'}; do
            # shellcheck disable=SC2086 # several arguments
            expect 0 weft-floor $shape "${cpus[@]}"
            json_is 'length == 1 and .[0] > 0'
        done
    fi
    expect 1 weft-floor shm lat 8 10 1023 0
    errors_have 'cannot run on that CPU'
    expect 2 weft-floor shm lat 8 10 0 0
}

run_tests
