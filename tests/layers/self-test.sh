#!/bin/bash
# Breaks each rule of layers.sh in a tiny tree, and expects the complaint.
# usage: self-test.sh CC NM
set -euo pipefail
layers=$(realpath "$(dirname "$0")/layers.sh")
cc=$1 nm=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

add() {
    mkdir -p "$(dirname "$1")"
    printf '%s\n' "${@:2}" >>"$1"
}

# calls FILE FUNCTION CALLEE: declares the callee by itself, so that no include shows the edge.
calls() {
    add "$1" "void $3(void);" "void $2(void) { $3(); }"
}

check() {
    local source
    while read -r source; do
        [[ $source.o -nt $source ]] || "$cc" -Isrc -c "$source" -o "$source.o"
    done < <(find src -name '*.c')
    mapfile -t objects < <(find "$PWD/src" -name '*.o')
    "$layers" . "$PWD" "$nm" "${objects[@]}"
}

# expect TEXT...: the tree must fail with all of these. Then it is made good again.
expect() {
    local text
    output=$(check) && output="it passed"
    for text; do
        [[ $output == *"$text"* ]] && continue
        printf 'expected "%s", but got:\n%s\n' "$text" "$output"
        exit 1
    done
    cd "$work" && rm -rf tree && cp -a good tree && cd tree
}

mkdir -p good/{include,provider,ucp,tool,examples} && cd good
add tests/layers/allowed.txt src/low src/greeting 'src/high' '    src/low/a.h'
add src/low/a.h
add src/low/b.h
add src/low/a.c '#include "low/a.h"' '#include "low/b.h"' 'void a(void) {}'
add src/low/b.c 'void b(void) {}'
add src/high/top.c '#include "low/a.h"'
calls src/high/top.c weft_top a
for i in {3..20}; do add "src/low/more$i.h"; done
check
cd .. && cp -a good tree && cd tree

add src/high/top.c '#include "../low/b.h"'
expect 'src/high/top.c:4 includes src/low/b.h, which allowed.txt does not allow'

calls src/high/top.c other b
expect 'src/high/top.c uses b of src/low/b.c, which allowed.txt does not allow'

calls src/low/b.c upward weft_top
expect 'src/low/b.c uses weft_top of src/high/top.c, which allowed.txt does not allow'

add src/new/c.h
expect 'allowed.txt has no line for src/new'

add tests/layers/allowed.txt 'src/low src/high/'
expect 'a circle between folders' 'lets src/low use src/high/' 'lets src/high use src/low/a.h'

add src/low/b.h '#include "a.h"'
expect 'a circle between units' 'a.c:2 includes src/low/b.h' 'b.h:2 includes src/low/a.h'

calls src/high/x.c x y
calls src/high/y.c y x
expect 'a circle between units' 'x.c uses y of src/high/y.c' 'y.c uses x of src/high/x.c'

# Of a circle of three and one of two, which is an include and a call, only the latter is shown.
add src/high/p.h '#include "q.h"'
add src/high/q.h '#include "r.h"'
add src/high/r.h '#include "p.h"'
calls src/low/b.c back a
expect 'a.c:2 includes src/low/b.h' 'b.c uses a of src/low/a.c'
[[ $output != *src/high* ]]

add src/low/more21.h
expect 'src/low has more than 20 units'

calls src/greeting/hello.c hello clock_gettime
expect 'src/greeting/hello.c is a protocol, and may not call clock_gettime'
