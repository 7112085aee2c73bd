# shellcheck shell=bash
# instructions for an 8-byte message on shm, and for an empty round (15 seconds)

prepare() {
    "${bench:?}/../scripts/install-packages" bench-instructions
}

measure() {
    local path count limit paths=0
    is_chosen instructions || return 0
    plain_table "8 B on shm" Instructions
    # The script's own failure, a count above its limit, is only a missed target here.
    while read -r path count limit; do
        ((count > 0)) || break
        print_row "${path//_/ }" "$count"
        ((count <= limit)) || note_miss "${path//_/ }" "$count" "$limit"
        paths=$((paths + 1))
    done < <("$bench/../tests/instructions/count.sh" "${build:?}/bin/weft-instructions" |
        sed -nE 's/^([a-z_0-9]+) +([0-9]+) .*at most ([0-9]+).*/\1 \2 \3/p')
    if ((paths == 0)); then
        print_row all failed
        rows_failed=$((rows_failed + 1))
    fi
}
