# shellcheck shell=bash
# EMULATED: ud beside UCX's ud_v on Soft-RoCE in a guest, at 0% and 1% loss (4 minutes)

prepare() {
    install_ucx
    "${bench:?}/../scripts/install-packages" test
    "$bench/../tests/guest/prepare"
}

# shellcheck disable=SC2034 # time_ucx reads them too
server_device=${GUEST_DEVICE0:+$GUEST_DEVICE0:1} client_device=${GUEST_DEVICE1:+$GUEST_DEVICE1:1}

# time_ud JOB...: each side is on a device of its own, so that packets cross the cable.
time_ud() {
    local perf=("${bounded[@]:?}" "${build:?}/bin/weft" perf --transport ud --json)
    local job test size count address server status=0
    exec 3< <(WEFT_DEVICES=$server_device exec "${perf[@]}" --cpus "${server_cpu:?}" \
        --listen "sidr://${GUEST_IP0:?}:0")
    server=$!
    address=$(head -n 1 <&3 | grep -o 'sidr://[0-9.:]*')
    for job; do
        IFS=: read -r test size count <<<"$job"
        WEFT_DEVICES=$client_device "${perf[@]}" "$test" --size "$size" --count "$count" \
            --cpus "${client_cpu:?}" --connect "$address" | jq -e .ns_per_op || status=1
    done
    kill "$server"
    wait "$server"
    return $status
}

measure_in_guest() {
    find_ucx
    table "EMULATED ud on Soft-RoCE, $BENCH_LOSS% loss" Weft "${ucx_name:?} ud_v"
    add_row "$BENCH_LOSS% loss, 8 B ping-pong" 0 - tag-lat:8:1000
    add_row "$BENCH_LOSS% loss, 8 B stream" 0 - tag-stream:8:3000
    add_row "$BENCH_LOSS% loss, 64 KiB stream" 65536 - tag-stream:65536:100
    measure_rows time_ud "time_ucx ud_v"
}

# The whole benchmark runs again inside the guest, with a folder of its own for the samples.
measure() {
    if [[ ${BENCH_LOSS-} ]]; then
        measure_in_guest
        return
    fi
    local tests=$bench/../tests pattern=${row_pattern?} loss
    ln -sfn "$build/bin" "${scratch:?}/bin"
    for loss in 0 1; do
        [[ "$loss% loss, 8 b ping-pong; $loss% loss, 8 b stream; $loss% loss, 64 kib stream" =~ ${pattern,,} ]] ||
            continue
        (cd "$scratch" && BENCH_LOSS=$loss "$tests/guest/run" --timeout 1800 -- \
            "$tests/verbs/lossy.sh" "$loss" "$bench/run" --build . --rounds "${rounds:?}" \
            --rows "$pattern" ud) || rows_failed=$((rows_failed + 1))
        cat "$scratch/bench.tsv" >>"${record:?}"
        rows_shown=$((rows_shown + 1))
    done
}
