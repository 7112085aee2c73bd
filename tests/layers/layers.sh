#!/bin/bash
# Includes only go down the layers, and the protocols do no I/O and read no clock.
# usage: layers.sh NM PROTOCOL_OBJECT...
set -euo pipefail
cd "$(dirname "$0")/../.."

violations=0
violation() {
    echo "$*"
    violations=$((violations + 1))
}

declare -A allowed
while read -r folder headers; do
    allowed[$folder]=" $folder/ include/weft.h $headers "
done < <(grep '^[a-z]' tests/layers/allowed.txt)

# Sets `header` to the file of the tree that an #include names, or to "" for one of the system's.
resolve() {
    local root
    for root in "$1" src include tool .; do
        header=$root/$2
        [[ -f $header ]] || continue
        [[ $header != *./* ]] || header=$(realpath --relative-to=. "$header")
        return
    done
    header=''
}

includes=0
while IFS=: read -r file line name; do
    folder=${file%/*}
    rule=${allowed[$folder]-}
    resolve "$folder" "${name#*[\"<]}"
    if [[ -z $rule ]]; then
        violation "$file:$line: tests/layers/allowed.txt has no line for $folder"
    elif [[ $header && $rule != *" $header "* && $rule != *" ${header%/*}/ "* ]]; then
        violation "$file:$line: $folder may not include $header"
    fi
    [[ -z $header ]] || includes=$((includes + 1))
done < <(grep -rnoE --include='*.[ch]' '^\s*#\s*include\s*["<][^">]+' src include provider tool examples)
((includes > 300)) || violation "only $includes includes were found"

# All that a protocol may call outside itself: memory, tables, error texts, hashes and nonces.
pure='(malloc|free|(__)?mem[a-z]+(_chk)?|bcmp|map_[a-z]+|cause_set|crypto_[a-z0-9_]+|randombytes_buf)'
compiler='(_GLOBAL_OFFSET_TABLE_|__(asan|ubsan|tsan|sanitizer|sancov|gcov|stack_chk|aarch64|start|stop)_.*)'
own=$("$1" --defined-only -j "${@:2}")
calls=$("$1" --undefined-only -j "${@:2}" | sort -u)
[[ $own == *engine_receive* && $own == *greeting_read_hello* ]] || violation "a protocol is missing"
while read -r symbol; do
    violation "src/reliable or src/greeting calls $symbol"
done < <(grep -vxF "$own" <<<"$calls" | grep -vxE "$pure|$compiler")

echo "$includes includes, $violations violations"
((violations == 0))
