#!/bin/bash
# Runs a command once for each setting of the model's switches, and fails if any run does.
# The runs mostly sleep, so they share the time. Each has a seed of its own.
#
#   each-switch.sh SWITCHES... -- COMMAND [ARGUMENT...]
set -u
settings=()
while [ "$1" != -- ]; do
    settings+=("$1")
    shift
done
shift

logs=$(mktemp -d) || exit
trap 'rm -r "$logs"' EXIT
runs=()
for i in "${!settings[@]}"; do
    GNI_MODEL_SWITCHES=${settings[i]#none} GNI_MODEL_SEED=$((i + 1)) "$@" >"$logs/$i" 2>&1 &
    runs+=($!)
done

status=0
for i in "${!settings[@]}"; do
    if wait "${runs[i]}"; then
        echo "${settings[i]}: $(tail -n 1 "$logs/$i")"
    else
        status=1
        echo "FAILED with GNI_MODEL_SWITCHES=${settings[i]} GNI_MODEL_SEED=$((i + 1)):"
        cat "$logs/$i"
    fi
done
exit $status
