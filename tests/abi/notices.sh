#!/bin/bash
# The ABI check fails for each kind of change, here made to a copy of the baseline.
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=../tool/checks.sh
source "$here/../tool/checks.sh"

library=$1/../lib/libweft.so

# notices FILE SED_SCRIPT REPORT
notices() {
    expect 0 "$here/abi" record "$library" .
    sed -E -i "$2" "$1"
    expect 1 "$here/abi" check "$library" .
    output_has "$3"
}

test_a_struct_of_another_size() {
    notices libweft.abi "s/(class-decl name='weft_op' size-in-bits=')[0-9]+/\164/" 'struct weft_op'
}

test_a_status_of_another_value() {
    notices libweft.abi "s/(name='WEFT_ERR_AGAIN' value=')-1/\1-99/" WEFT_ERR_AGAIN
}

test_a_function_that_is_gone() {
    notices libweft.abi 's/weft_fence/weft_barrier/g' 'Removed function'
}

test_a_flag_or_a_limit_of_another_value() {
    notices constants.txt 's/^(WEFT_LOCAL = ).*/\199/' WEFT_LOCAL
    notices constants.txt 's/^(WEFT_ADDRESS_SIZE ).*/\199/' WEFT_ADDRESS_SIZE
}

run_tests
