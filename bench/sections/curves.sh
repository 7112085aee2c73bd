# shellcheck shell=bash
# tagged messages from 8 B to 64 MiB beside UCX and the limit, drawn into curves.svg (2 minutes)

prepare() {
    install_ucx
    "${bench:?}/../scripts/install-packages" bench-curves
}

# points TRANSPORT TEST: "BYTES WEFT UCX LIMIT" in nanoseconds, the medians of the recorded rounds.
points() {
    local size column
    for size in "${curve_sizes[@]}"; do
        printf '%s' "$size"
        for column in "${table_columns[@]:?}"; do
            printf ' %s' "$(recorded_median "$1, $2, $(size_text "$size")" "$column")"
        done
        echo
    done
}

measure() {
    local transport test size bytes tls
    curve_sizes=(8 64 256 1024 4096 16384 65536 262144 1048576 8388608 67108864)
    find_ucx
    table "Tagged messages by size" Weft "${ucx_name:?}" "No library"
    for transport in shm tcp; do
        tls=${transport/shm/sm,self}
        for test in tag-lat tag-stream; do
            for size in "${curve_sizes[@]}"; do
                bytes=0
                [[ $test == tag-lat ]] || ((size < 4096)) || bytes=$size
                add_row "$transport, $test, $(size_text "$size")" "$bytes" 1.1 \
                    "$test:$size:$(brief_count $transport $test "$size")"
            done
            measure_rows "time_weft $transport" "time_ucx $tls" "time_floor $transport"
            points $transport $test >"${scratch:?}/$transport-$test"
        done
    done
    (cd "$scratch" && gnuplot -e "rival='$ucx_name'" "$bench/curves.gnuplot") >"${build:?}/curves.svg"
    printf '\nDrawn in %s\n' "$build/curves.svg"
}
