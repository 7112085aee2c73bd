# shellcheck shell=bash
# what peers and long queues cost, and a full node beside UCX (8 minutes)

prepare() {
    install_ucx
}

# figure FIELD ROUNDS MEASUREMENT COUNT: the median of one field of what weft-scale prints.
figure() {
    local round figures=''
    for ((round = 0; round < $2; round++)); do
        figures+=$("${bounded[@]:?}" "${build:?}/bin/weft-scale" "${@:3}")$'\n' || {
            echo failed
            return
        }
    done
    printf '%s' "$figures" | cut -d' ' -f"$1" | median
}

# add_cell LABEL UNIT DIVISOR COUNT VALUE: records a figure, and adds it to the caller's cells.
add_cell() {
    printf '%s\t' Scale "$1" "$4" 1 >>"${record:?}"
    echo "$5" >>"$record"
    if [[ $5 == failed ]]; then
        rows_failed=$((rows_failed + 1))
        cells+=(failed)
    else
        cells+=("$(awk -v value="$5" -v divisor="$3" \
            'BEGIN { value /= divisor; printf (value < 100 ? "%.3g" : "%.0f"), value }')${2:+ $2}")
    fi
}

# hold_against LABEL MOST UNIT: notes a miss if the last cell is above MOST, unless that is -.
hold_against() {
    [[ $2 == - || ${cells[-1]} == failed ]] || awk "BEGIN { exit (${cells[-1]%% *} > $2) }" ||
        note_miss "$1" "${cells[-1]}" "$2${3:+ $3}"
}

# cost LABEL UNIT DIVISOR MOST FIELD ROUNDS MEASUREMENT COUNT...: a row with a figure for each count.
# The last figure is held against MOST.
cost() {
    is_chosen "$1" || return 0
    local count cells=()
    for count in "${@:8}"; do
        add_cell "$1" "$2" "$3" "$count" "$(figure "$5" "$6" "$7" "$count")"
    done
    print_row "$1" "${cells[@]}"
    hold_against "$1" "$4" "$2"
}

# on_node weft|ucx FIELD RUN ARGUMENT...: one field of what that build of company/node.c prints.
# Rows that name the same RUN share it.
on_node() {
    local result="${scratch:?}/node $1 ${*:3}"
    [[ -s $result ]] || "${bounded[@]}" "$build/bin/$1-node" "${@:4}" >"$result" || return
    cut -d' ' -f"$2" "$result"
}

# job_row LABEL UNIT DIVISOR MOST weft|ucx FIELD: a figure for each size of job. That of 128 processes
# is held against MOST, unless that is -.
job_row() {
    is_chosen "$1" || return 0
    local count value cells=()
    for count in "${job_sizes[@]}"; do
        value=$(on_node "$5" "$6" once all-to-all "$count") || value=failed
        add_cell "$1" "$2" "$3" "$count" "$value"
        ((count != 128)) || hold_against "$1" "$4" "$2"
    done
    print_row "$1" "${cells[@]}"
}

measure_node() {
    local job_sizes=(32 128 256) library name most=200
    build_with_ucx ucx-node company/node.c
    plain_table "All to all among so many local processes" "${job_sizes[@]}"
    for library in weft ucx; do
        name=Weft
        [[ $library == weft ]] || name=${ucx_name:?} most=-
        job_row "$name: the job's shared memory" MiB 1048576 - "$library" 1
        job_row "$name: with its private memory" MiB 1048576 "$most" "$library" 2
        job_row "$name: a message of 8 B" us 1000 - "$library" 3
        job_row "$name: a message of 4 KiB" us 1000 - "$library" 4
        job_row "$name: a message of 256 KiB" us 1000 - "$library" 5
    done

    local count label slowest quiet
    table "A message on a quiet shm link, one way" Weft "$ucx_name"
    for count in 100 1000; do
        quiet="\$round quiet $count ${server_cpu:?} ${client_cpu:?}"
        row "among $count, median" 0 - "on_node weft 1 $quiet" "on_node ucx 1 $quiet"
        label="among $count, 90th percentile"
        row "$label" 0 - "on_node weft 2 $quiet" "on_node ucx 2 $quiet"
        slowest=$(recorded_median "$label" Weft)
        [[ $slowest == - ]] || ((slowest <= 5000)) || note_miss "$label" "$slowest ns" "5 us"
    done
}

# shellcheck disable=SC2317 # The rows name it.
time_ucx_connect() {
    UCX_LOG_LEVEL=fatal "${bounded[@]}" "$build/bin/ucx-connect" "$1" "${server_cpu:?}" "${client_cpu:?}"
}

# time_ucx_blocking CPUS
# shellcheck disable=SC2317 # The rows name it.
time_ucx_blocking() {
    (($1 > 1)) || local server_cpu=$client_cpu
    ucx_job_flags="-E sleep" time_ucx sm,self tag-lat:8:10000
}

# crowded COMMAND...: runs it while a process computes on each of the two CPUs.
# shellcheck disable=SC2317 # The rows name it.
crowded() {
    local cpu busy=() status=0
    for cpu in "$client_cpu" "$server_cpu"; do
        "${bounded[@]}" taskset -c "$cpu" sh -c 'while :; do :; done' &
        busy+=($!)
    done
    "$@" || status=$?
    kill "${busy[@]}"
    wait "${busy[@]}" || true
    return "$status"
}

measure() {
    local peers=(100 1000 10000) entries=(100 1000 10000 100000) count transport
    build_with_ucx ucx-connect ucx_connect.c
    plain_table "A new worker" Cost
    cost "open, and reach a local peer: time" ms 1e6 2 1 "${rounds:?}" start 1
    cost "open, and reach a local peer: memory" KiB 1024 1024 2 1 start 1

    plain_table "Each peer, among so many" "${peers[@]}"
    cost "peer known by address: memory" B 1 256 1 1 known "${peers[@]}"
    cost "peer known by address: descriptors" "" 1 0 2 1 known "${peers[@]}"
    WEFT_TRANSPORTS=tcp cost "idle tcp peer: memory" B 1 1024 1 1 idle "${peers[@]}"
    WEFT_TRANSPORTS=tcp cost "idle tcp peer: descriptors" "" 1 1 2 1 idle "${peers[@]}"
    WEFT_TRANSPORTS=udp cost "idle udp peer: memory" B 1 - 1 1 idle "${peers[@]}"

    plain_table "So many local peers" 4 16 64
    cost "shared memory of a process, all talking" MiB 1048576 6 1 1 all-talking 4 16 64
    measure_node

    plain_table "Post, send and match, among so many" "${entries[@]}"
    cost "match among posted receives, exact" ns 1 300 1 "$rounds" posted-exact "${entries[@]}"
    cost "match among posted receives, masked" ns 1 500 1 "$rounds" posted-masked "${entries[@]}"
    cost "match among unexpected messages, masked" ns 1 - 1 "$rounds" unexpected "${entries[@]}"

    plain_table "Among so many open operations" "${entries[@]}"
    cost "cancel a receive, and post it again" ns 1 - 1 "$rounds" cancel "${entries[@]}"
    cost "withdraw a long send, and offer it again" ns 1 - 1 "$rounds" withdraw "${entries[@]}"
    cost "connect to a worker, and close" us 1000 - 1 "$rounds" close "${entries[@]}"

    table "Through a listener, one at a time" Weft "${ucx_name:?}"
    for transport in shm tcp; do
        row "dial and close, ending on $transport" 0 5 "time_weft $transport connect:8:1000" \
            "time_ucx_connect 100"
    done

    table "8 B ping-pong on shm, blocking waits" Weft "$ucx_name"
    row "on two CPUs" 0 1 "figure 1 1 blocking 2" "time_ucx_blocking 2"
    row "on one CPU" 0 1 "figure 1 1 blocking 1" "time_ucx_blocking 1"
    row "on two busy CPUs" 0 1 "crowded figure 1 1 blocking 2" "crowded time_ucx_blocking 2"
    row "on one busy CPU" 0 1 "crowded figure 1 1 blocking 1" "crowded time_ucx_blocking 1"

    table "8 B ping-pong on shm beside idle peers" Weft "With none"
    for count in "${peers[@]}"; do
        row "$count on tcp, 64 on shm" 0 0.87 "figure 1 1 ping-pong $count" "figure 1 1 ping-pong 0"
    done
}
