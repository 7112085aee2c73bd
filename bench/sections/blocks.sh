# shellcheck shell=bash
# 2,000 scattered blocks as one request, beside UCX, NIXL and Mooncake (2 minutes)

: "${bench:?}" "${build:?}" "${cache:?}" "${bounded:?}" "${client_cpu:?}" "${server_cpu:?}"

rivals=$cache/rivals

# Without their dependencies, which are PyTorch and CUDA.
prepare() {
    install_ucx
    "$bench/../scripts/install-packages" bench-blocks
    # shellcheck source=../../scripts/python.sh
    source "$bench/../scripts/python.sh"
    pip_install "$rivals" --no-deps numpy nixl-cu12==1.5.2 \
        mooncake-transfer-engine-non-cuda==0.3.13.post1 || echo "NIXL and Mooncake are left out"
}

# time_rival nixl|mooncake TRANSPORT JOB...: NIXL does not start without tcp, even for shm.
# shellcheck disable=SC2317 # The rows name it.
time_rival() {
    local -A choices=([shm]='sm,self,tcp' [tcp]=tcp)
    UCX_TLS=${choices[$2]} UCX_NET_DEVICES=lo "${bounded[@]}" "$rivals/bin/python" \
        "$bench/blocks/rivals.py" "$1" "$client_cpu" "$server_cpu" "${@:3}"
}

# rival_command nixl|mooncake TRANSPORT: or -, if it is not installed or lacks that transport.
rival_command() {
    if [[ -e $rivals/.complete && $* != "mooncake shm" ]]; then
        echo "time_rival $*"
    else
        echo -
    fi
}

# time_blocks PROGRAM TRANSPORT polling|idle JOB...
# shellcheck disable=SC2317 # The rows name it.
time_blocks() {
    local program=("$build/bin/$1-blocks")
    [[ $1 != libucp ]] ||
        program=("$build/bin/weft" run --via ucx --transport "self,$2" -- "$build/bin/ucx-blocks")
    "${bounded[@]}" "${program[@]}" "$2" "$3" "$client_cpu" "$server_cpu" "${@:4}"
}

# add_block_rows LABEL TARGET TARGET: for long blocks and for short ones. A % is "put" or "get".
add_block_rows() {
    local way
    for way in put get; do
        add_row "${1/\%/$way}, 32 KiB" 0 "$2" "$way:32768"
    done
    for way in put get; do
        add_row "${1/\%/$way}, 576 B" 0 "$3" "$way:576"
    done
}

measure() {
    local transport
    local -A long=([shm]=1.5 [tcp]=2) short=([shm]=3 [tcp]=5)
    build_with_ucx ucx-blocks blocks/main.c
    table "Scattered blocks" Weft "${ucx_name:?}" NIXL Mooncake
    for transport in shm tcp; do
        add_block_rows "$transport, % list" "${long[$transport]}" "${short[$transport]}"
        measure_rows "time_blocks "{weft,ucx}" $transport polling" \
            "$(rival_command nixl $transport)" "$(rival_command mooncake $transport)"
        add_block_rows "$transport, single %s" 1.1 1.1
        measure_rows "time_blocks "{libucp,ucx}" $transport polling" - -
    done

    table "The target makes no call" Weft "Weft, polled"
    add_block_rows "shm, % list" 0.5 0.5
    measure_rows "time_blocks weft shm "{idle,polling}
    add_block_rows "tcp, progress thread, % list" - -
    measure_rows "time_blocks weft tcp "{idle,polling}
}
