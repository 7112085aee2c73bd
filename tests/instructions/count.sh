#!/bin/bash
# Fails if a small message takes more instructions than it may. Each limit is about 5% above the
# count: lower it with a gain, and raise it only for a reason that the commit gives.
set -euo pipefail

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
status=0

# at_most PATH LIMIT
at_most() {
    local messages total count
    messages=$(timeout 120 valgrind --quiet --tool=callgrind --toggle-collect="counted_$1" \
        --callgrind-out-file="$scratch/counts" "$program")
    total=$(sed -n 's/^summary: //p' "$scratch/counts")
    count=$((total / messages))
    printf '%-16s %4d instructions (at most %d)\n' "$1" "$count" "$2"
    ((count > 0 && count <= $2)) || status=1
}

program=$1
at_most tagged_send 73
at_most tagged_receive 168
at_most active_send 177
at_most active_receive 345
at_most idle_round 35
exit $status
