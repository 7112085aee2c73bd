# shellcheck shell=bash
# every UCP test of ucx_perftest, on Weft's libucp and on UCX's (3 minutes)

: "${scratch:?}"

prepare() {
    install_ucx
}

# perftest_row TRANSPORT TEST BYTES: with a test as ucx_job() takes it.
perftest_row() {
    local bytes=0 job name count
    (($3 < 4096)) || [[ $2 != *-stream ]] || bytes=$3
    count=$(brief_count "$@")
    [[ $1 == tcp || $3 -gt 8 || $2 == get-* ]] || count=$((count * 4))
    job=$2:$3:$count
    read -r _ _ name _ < <(ucx_job "$job")
    add_row "$1, $name, $(size_text "$3")" "$bytes" 1.1 "$job"
}

# print_mean TRANSPORT: the geometric mean of its rows' ratios.
print_mean() {
    local label mean
    for label in "${!ratios[@]}"; do
        [[ $label != "$1, "* || -z ${ratios[$label]} ]] || echo "${ratios[$label]}"
    done >"$scratch/ratios"
    [[ -s $scratch/ratios ]] || return 0
    mean=$(awk '{ sum += log($1) } END { printf "%.2f", exp(sum / NR) }' "$scratch/ratios")
    print_row "$1, geometric mean" '' '' "$mean"
    awk -v mean="$mean" 'BEGIN { exit mean < 2 }' || note_miss "$1, geometric mean" "$mean" 2
}

measure() {
    local transport test size
    find_ucx
    table ucx_perftest Weft "${ucx_name:?}"
    for transport in shm tcp; do
        for test in tag-lat sync-lat am-lat bytes-lat put-lat get-lat add-stream {atomic,swap,cswap}-lat; do
            perftest_row $transport "$test" 8
        done
        for test in {tag,sync,am,bytes,put}-stream get-stream; do
            for size in 8 65536 1048576; do
                [[ $test:$size == get-stream:8 ]] || perftest_row $transport "$test" $size
            done
        done
        measure_rows "time_ucp $transport" "time_ucx ${transport/shm/sm},self"
        print_mean $transport
    done
}
