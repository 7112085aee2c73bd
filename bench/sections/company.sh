# shellcheck shell=bash
# small messages on shm beside other peers, receives and locks, and UCX likewise (3 minutes)

: "${build:?}" "${scratch:?}" "${bounded:?}" "${client_cpu:?}" "${server_cpu:?}"

prepare() {
    install_ucx
    build_with_ucx ucx-company company/main.c
}

# time_company weft|ucx FIELD COMPANY TEST BYTES: one run in a round gives both tables their figure.
# shellcheck disable=SC2317 # The rows name it.
time_company() {
    local result="$scratch/company $1 ${*:3} ${round:?}"
    [[ -s $result ]] ||
        "${bounded[@]}" "$build/bin/$1-company" -c "$client_cpu" -C "$server_cpu" "${@:3}" \
            >"$result" || return
    cut -d' ' -f"$2" "$result"
}

# company_row LABEL TARGET FIELD COMPANY TEST BYTES
company_row() {
    row "$1" 0 "$2" "time_company weft ${*:3}" "time_company ucx ${*:3}"
}

# Company may cost 15% of a target.
eased() {
    awk -v target="$1" 'BEGIN { printf "%.2f", 0.85 * target }'
}

# in_each_company NAME TARGET TEST BYTES
in_each_company() {
    local baseline="$1, alone" target
    target=$(eased "$2")
    company_row "$baseline" "$2" 1 alone "${@:3}"
    company_row "$1, standing receive" "$target" 1 standing "${@:3}"
    company_row "$1, busy tcp peer" "$target" 1 tcp "${@:3}"
    company_row "$1, 100 warm peers" "$target" 1 crowd "${@:3}"
    company_row "$1, thread-safe" "$target" 1 thread-safe "${@:3}"
}

# beside_each_test NAME TARGET COMPANY
beside_each_test() {
    company_row "$1, beside 8 B ping-pong" "$2" 2 "$3" lat 8
    company_row "$1, beside 8 B stream" "$2" 2 "$3" stream 8
    company_row "$1, beside 1 KiB stream" "$2" 2 "$3" stream 1024
}

measure() {
    local baseline="tcp peer, alone"
    build_with_ucx ucx-company company/main.c
    table --against "Of the ratio alone" "In company, on shm" Weft "${ucx_name:?}"
    in_each_company "8 B ping-pong" 1.25 lat 8
    in_each_company "8 B stream" 2 stream 8
    in_each_company "1 KiB stream" 1.3 stream 1024

    table --against "Of the ratio alone" "The company's own 8 B ping-pong" Weft "$ucx_name"
    company_row "$baseline" 1.25 2 tcp idle 8
    beside_each_test "tcp peer" "$(eased 1.25)" tcp
    baseline=''
    beside_each_test "warm peers" - crowd
}
