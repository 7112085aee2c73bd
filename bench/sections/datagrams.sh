# shellcheck shell=bash
# udp at 1% packet loss beside udp without loss, and udp beside tcp (1 minute)

prepare() {
    "${bench:?}/../scripts/install-packages" bench-datagrams
}

# time_lossy "ARGUMENTS OF scripts/lossy" JOB: in a network namespace of its own.
time_lossy() {
    local scripts=${bench:?}/../scripts loss
    read -ra loss <<<"$1"
    # shellcheck disable=SC2034 # time_weft starts its program with this
    local bounded=("${bounded[@]}" "$scripts/isolate" "$scripts/lossy" "${loss[@]}")
    time_weft udp "$2"
}

# loss_row LABEL OPTION BYTES COUNT
loss_row() {
    local job=tag-stream:$3:$4
    row "$1, $(size_text "$3") stream" $(($3 < 4096 ? 0 : $3)) 0.6 \
        "time_lossy '$2 1' $job" "time_lossy '$2 0' $job"
}

# tcp_row lat|stream BYTES COUNT
tcp_row() {
    local job=tag-$1:$2:$3
    row "udp, $(size_text "$2") ${1/lat/ping-pong}" $(($2 < 4096 ? 0 : $2)) - \
        "time_weft udp $job" "time_weft tcp $job"
}

measure() {
    local kib=1024 mib=$((1024 * 1024))
    table "udp at 1% loss, MTU 1500" Weft "Without loss"
    loss_row packets '' 8 100000
    loss_row packets '' $((64 * kib)) 2000
    loss_row packets '' $mib 150
    loss_row trains --trains 8 500000
    loss_row trains --trains $((64 * kib)) 8000
    loss_row trains --trains $mib 500

    table "udp on plain loopback" Weft "Weft's tcp"
    tcp_row lat 8 20000
    tcp_row stream 8 500000
    tcp_row stream $mib 600
}
