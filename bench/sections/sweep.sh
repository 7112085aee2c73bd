# shellcheck shell=bash
# every operation from 0 B to 64 MiB on shm and tcp, beside UCX (5 minutes)

prepare() {
    install_ucx
}

# sweep_test TRANSPORT TEST BYTES...
sweep_test() {
    local size bytes label labels=() cells='' tls=$1
    [[ $1 == tcp ]] || tls=sm,self
    for size in "${@:3}"; do
        # ucx_perftest cannot put or get nothing.
        [[ $size != 0 || $2 == tag-* || $2 == am-* ]] || size=1
        bytes=0
        [[ $2 != *-stream ]] || ((size < 4096)) || bytes=$size
        labels+=("$1, $2, $(size_text "$size")")
        add_row "${labels[-1]}" "$bytes" 1.1 "$2:$size:$(brief_count "$1" "$2" "$size")"
    done
    measure_rows "time_weft $1" "time_ucx $tls"

    for label in "${labels[@]}"; do
        cells+=" ${ratios[$label]:--}"
    done
    [[ $cells != *[0-9]* ]] || overview+=("$1 $2$cells")
}

# print_overview BYTES...: the ratios alone, a row for each test.
print_overview() {
    local size headings=() line cells
    for size; do
        headings+=("$(size_text "$size")")
    done
    plain_table "Ratio to UCX" "${headings[@]}"
    for line in "${overview[@]}"; do
        read -ra cells <<<"$(sed -E 's/ (0\.[0-9]+)/ **\1**/g' <<<"$line")"
        print_row "${cells[0]}, ${cells[1]}" "${cells[@]:2}"
    done
}

measure() {
    local list=${BENCH_SIZES:-0,256,8K,512K,64M} text all transport test overview=()
    list=${list^^} list=${list//[ IB]/}
    text=$(numfmt --from=iec <<<"${list//,/$'\n'}") || refuse "--sizes: give a list such as 64,4K,1M"
    mapfile -t all <<<"$text"
    find_ucx
    table "Every operation" Weft "${ucx_name:?}"
    for transport in shm tcp; do
        for test in {tag,am,put,get}-{lat,stream}; do
            sweep_test $transport "$test" "${all[@]}"
        done
    done
    print_overview "${all[@]}"

    table Fetch-and-add Weft "$ucx_name"
    sweep_test shm atomic-lat 4 8
    sweep_test tcp atomic-lat 4 8
}
