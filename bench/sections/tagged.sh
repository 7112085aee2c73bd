# shellcheck shell=bash
# tagged messages on shm and tcp, beside UCX and the machine's limit (90 seconds)

prepare() {
    install_ucx
}

# tagged_row TRANSPORT lat|stream BYTES COUNT TARGET
tagged_row() {
    local job=tag-$2:$3:$4 shape=stream bytes=0 tls=$1
    local floor="time_floor $1 $job"
    [[ $2 == stream ]] || shape=ping-pong
    [[ $1 == tcp ]] || tls=sm,self
    (($3 < 4096)) || bytes=$3
    # The limit for small messages over TCP depends only on how many are sent together.
    [[ "$1 $2 $3" != "tcp stream 8" ]] || floor=-
    row "$1, $(size_text "$3") $shape" "$bytes" "$5" "time_weft $1 $job" "time_ucx $tls $job" "$floor"
}

measure() {
    local kib=1024 mib=$((1024 * 1024))
    find_ucx
    table "Tagged messages" Weft "${ucx_name:?}" "No library"
    tagged_row shm lat 8 500000 1.25
    tagged_row shm stream 8 4000000 2
    tagged_row shm stream $kib 1000000 1.3
    tagged_row shm stream $((64 * kib)) 30000 2
    tagged_row shm stream $mib 2000 1.5
    tagged_row shm stream $((64 * mib)) 16 1.5
    tagged_row tcp lat 8 10000 1.25
    tagged_row tcp stream 8 50000 5
    tagged_row tcp stream $((64 * kib)) 4000 3
    tagged_row tcp stream $mib 300 4
}
