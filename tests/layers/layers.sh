#!/bin/bash
# Proves the structure of src/, from its includes and from the symbols in its object files:
#   - a folder uses only what tests/layers/allowed.txt allows, and that table has no circle;
#   - there is no circle between units (x.c with x.h, or either alone);
#   - a folder has at most 20 units;
#   - the protocols do no I/O and read no clock.
# usage: layers.sh TREE BUILD NM OBJECT...
set -euo pipefail
rules=$(realpath "$(dirname "$0")/rules.awk")
build=$2 nm=$3
cd "$1"
shift 3
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

folders=(src include provider ucp tool examples)
find "${folders[@]}" -name '*.[ch]' | sort >"$work/files"
grep -rnoE --include='*.[ch]' '^\s*#\s*include\s*["<][^">]+' "${folders[@]}" >"$work/includes"
(cd "$build" && "$nm" --print-file-name --portability --extern-only "${@#"$build"/}") >"$work/symbols"
touch "$work/units" "$work/folders"

# Reads edges, "FROM TO WHY", and prints those of the shortest circle that tsort finds.
shortest_circle() {
    cut -d ' ' -f 1,2 "$work/$1" | LC_ALL=C tsort 2>"$work/circles" >/dev/null && return
    echo "a circle between $1:"
    awk 'NR == FNR && /contains a loop/ { circles++; next }
         NR == FNR { size[circles]++; member[circles, $2]; next }
         !best { for (i in size) if (!best || size[i] < size[best]) best = i }
         (best, $1) in member && (best, $2) in member { sub(/^[^ ]+ [^ ]+/, "   "); print }' \
        "$work/circles" "$work/$1"
}

{
    awk -f "$rules" -v work="$work" part=table tests/layers/allowed.txt \
        part=files "$work/files" part=includes "$work/includes" part=symbols "$work/symbols"
    shortest_circle folders
    shortest_circle units
} >"$work/violations"

cat "$work/violations"
echo "$(wc -l <"$work/units") edges between units, from $(wc -l <"$work/files") files and $# objects"
[[ ! -s $work/violations ]]
