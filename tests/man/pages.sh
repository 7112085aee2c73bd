#!/bin/bash
# The man pages in a build folder, against the library and the tool beside them.
# shellcheck source=../tool/checks.sh
source "$(dirname "$0")/../tool/checks.sh"
build=$(realpath "$1/..")
pages=$build/share/man
header=$(realpath "$(dirname "$0")/../../include/weft.h")

# Each paragraph on one line.
render() {
    groff -man -Tascii -P-cbou -rLL=2000n "$@" | tr -s ' '
}

# section HEADING: of the page in `output`.
section() {
    sed -n "/^$1\$/,/^[A-Z]/{/^ /p}" output
}

exported() {
    nm --dynamic --defined-only "$build/lib/libweft.so" |
        awk '$2 == "T" { sub(/@.*/, "", $3); print $3 }' | sort
}

test_exactly_the_exported_functions_have_pages() {
    exported >functions
    (($(wc -l <functions) > 60)) || fail "the library exports too little"
    basename -s .3 "$pages"/man3/* | sort | diff functions - || fail "pages and exports differ"
}

test_each_page_has_its_prototype_and_a_description() {
    local name
    render "$pages/man7/weft.7" >overview
    for name in $(exported); do
        render "$pages/man3/$name.3" >output
        output_has "^ $name - [a-z]+ "
        section SYNOPSIS | grep -q "[ *]$name(" || fail "$name: no prototype"
        section SYNOPSIS | sed '1d;$d' >>prototypes.c
        section DESCRIPTION | head -n 1 | grep -qE '^ [A-Z][^ ]*( [^ ]+){2,}[.:]$' ||
            fail "$name: no description"
        grep -q "^ $name(3)" overview || fail "weft(7) does not list $name"
    done
    cc -fsyntax-only -Werror -include "$header" prototypes.c || fail "a prototype is not weft.h's"
}

test_pages_render_without_warnings() {
    local page
    for page in "$pages"/man[137]/*; do
        expect 0 groff -man -Tutf8 -ww -z "$page"
        [[ ! -s errors ]] || fail "$page"
    done
}

test_references_lead_to_pages() {
    local name number count=0
    while read -r name number; do
        [[ -f $pages/man$number/$name.$number ]] || fail "there is no $name($number)"
        count=$((count + 1))
    done < <(sed -nE 's/^\.BR (weft[a-z0-9_]*) \((.)\).*/\1 \2/p' "$pages"/man?/* | sort -u)
    ((count > 60)) || fail "only $count pages are referred to"
}

test_a_page_has_the_types_that_its_function_takes() {
    render "$pages/man3/weft_region_register.3" >output
    output_has '^ weft_region_options$'
    output_has '^ bool device_atomics$'
    output_has '^ WEFT_ACCESS_WRITE = 2'
    output_has '^ weft_envelope$' # only a callback in the options takes it
    ! grep -q weft_dial_options output || fail "it has a type that it does not take"
}

test_the_overview_has_every_status_and_setting() {
    local name
    expect 0 weft info --json
    mv output info.json
    render "$pages/man7/weft.7" >output
    for name in $(jq -r '.settings | keys[]' info.json); do
        section ENVIRONMENT | grep -qx " $name" || fail "no setting $name"
    done
    grep -oE 'WEFT_ERR_[A-Z_]+ = -[0-9]+' "$header" >statuses || fail "no statuses in weft.h"
    while read -r name; do
        output_has "^ $name\$"
    done <statuses
}

test_the_tool_page_has_every_word_of_the_help() {
    local command
    render "$pages/man1/weft.1" | tr -s ' \n' ' ' >page
    for command in '' $(weft --help | sed -nE 's/^  ([a-z]+) .*/\1/p'); do
        expect 0 weft ${command:+"$command"} --help
        sed -E '/^$/d; s/^Usage: //; s/^ +//; s/ +/ /g' output >lines
        while read -r line; do
            grep -qF -- "$line" page || fail "weft(1) lacks: $line"
        done <lines
    done
}

run_tests
