# shellcheck shell=bash
# Runs programs in turn, round after round, and prints a row for each comparison. Sourced by run.
#
#   table [--against HEADING] TITLE COLUMN...
#       Starts a Markdown table. The first column is Weft. The others are its rivals, except one named
#       "No library". With --against, a last column shows each ratio as a share of that of the row
#       whose label is in the variable `baseline`.
#   row LABEL BYTES TARGET COMMAND...
#       Measures and prints a row, with a command for each column, or - for none. A command is shell
#       text that prints the nanoseconds for one operation. They are shown as a bandwidth if BYTES,
#       the bytes of one operation, is not 0. TARGET is the ratio wanted, or - for none.
#   add_row LABEL BYTES TARGET WORD ... measure_rows COMMAND...
#       The same for programs that are slow to start. Each command gets the WORD of each row that
#       was added, as arguments, and prints a line for each.
#   plain_table TITLE COLUMN... and print_row LABEL CELL...
#       A table of figures that are measured in another way.
#
# The ratio is the median over the rounds of the best rival's time divided by Weft's. Targets
# stay out of the tables, which go into the docs as they are; print_misses lists those not met.

: "${bench:?}" "${scratch:?}" "${rounds:?}" "${row_pattern?}" "${record:?}"

table_title='' table_columns=() table_headings=() table_is_started=false table_against=''
row_labels=() row_bytes=() row_targets=() row_words=()
rows_shown=0 rows_failed=0 misses=()
declare -A ratios=() # by label, in the current table

plain_table() {
    table_title=$1 table_headings=("${@:2}") table_is_started=false
}

table() {
    table_against='' ratios=()
    [[ $1 != --against ]] || { table_against=$2 && shift 2; }
    table_columns=("${@:2}")
    plain_table "$@" Ratio Spread ${table_against:+"$table_against"}
}

# print_line LABEL CELL...: as wide as the table's headings.
print_line() {
    local cells=("${@:2}") index width
    printf '| %-40s |' "$1"
    for index in "${!table_headings[@]}"; do
        width=${#table_headings[index]}
        printf ' %*s |' $((width > 10 ? width : 10)) "${cells[index]-}"
    done
    echo
}

print_row() {
    if ! $table_is_started; then
        echo
        print_line "$table_title" "${table_headings[@]}"
        print_line '' | sed 's/ /-/g; s/-|/:|/2g'
        table_is_started=true
    fi
    print_line "$@"
    rows_shown=$((rows_shown + 1))
}

# note_miss LABEL FIGURE TARGET
note_miss() {
    misses+=("$table_title: $1: $2, for a target of $3")
}

print_misses() {
    ((${#misses[@]} > 0)) || return 0
    printf '\nTargets missed:\n'
    printf -- '- %s\n' "${misses[@]}"
}

is_chosen() {
    [[ ${1,,} =~ ${row_pattern,,} ]]
}

add_row() {
    is_chosen "$1" || return 0
    row_labels+=("$1") row_bytes+=("$2") row_targets+=("$3") row_words+=("${@:4:1}")
}

row() {
    add_row "$1" "$2" "$3"
    measure_rows "${@:4}"
}

# size_text BYTES: 65536 is "64 KiB".
size_text() {
    local value=$1 unit
    for unit in B KiB MiB GiB; do
        if ((value == 0 || value % 1024 != 0)) || [[ $unit == GiB ]]; then
            break
        fi
        value=$((value / 1024))
    done
    echo "$value $unit"
}

# median: of the numbers on standard input, or - if there are none.
median() {
    sort -g | awk '{ all[NR] = $1 } END { print NR ? all[int((NR + 1) / 2)] : "-" }'
}

# recorded_median LABEL COLUMN: of a row of the current table.
recorded_median() {
    awk -F '\t' -v title="$table_title" -v label="$1" -v column="$2" \
        '$1 == title && $2 == label && $3 == column { print $5 }' "$record" | median
}

show_progress() {
    [[ ! -t 2 ]] || printf '\r\033[K%s' "$1" >&2
}

# print_summary INDEX: of the samples of one of the rows that were added.
print_summary() {
    local label=${row_labels[$1]} target=${row_targets[$1]} lines ratio verdict share=''
    mapfile -t lines < <(IFS=$'\t' && columns="${table_columns[*]}" bytes=${row_bytes[$1]} \
        target=$target awk -f "$bench/summarize.awk" "$scratch/samples.$1")
    read -r ratio verdict <<<"${lines[0]}"
    ratios[$label]=$ratio
    [[ $verdict != missed ]] || note_miss "$label" "$ratio" "$target"
    if [[ $table_against && $ratio && ${baseline-} && ${ratios[$baseline]-} ]]; then
        share=$(awk -v a="$ratio" -v b="${ratios[$baseline]}" \
            'BEGIN { if (b > 0) printf "%.0f%%", 100 * a / b }')
    fi
    print_row "$label" "${lines[@]:1}" "$share"
}

# take_sample ROUND COLUMN COMMAND: adds "ROUND COLUMN NANOSECONDS" to the samples of each row.
take_sample() {
    local times index
    if (eval "$3 ${row_words[*]@Q}") >"$scratch/times" 2>"$scratch/complaints" </dev/null &&
        ! grep -qvE '^[0-9.]*[1-9][0-9.]*([eE][-+]?[0-9]+)?$' "$scratch/times" &&
        mapfile -t times <"$scratch/times" && ((${#times[@]} == ${#row_labels[@]})); then
        for index in "${!times[@]}"; do
            echo "$1 $2 ${times[index]}" >>"$scratch/samples.$index"
            printf '%s\t' "$table_title" "${row_labels[index]}" "${table_columns[$2]}" "$1"
            echo "${times[index]}"
        done >>"$record"
        return
    fi
    show_progress ''
    echo "bench: no result from: $3 ${row_words[*]}" >&2
    cat "$scratch/times" "$scratch/complaints" | tail -n 20 | sed 's/^/    /' >&2
    for index in "${!row_labels[@]}"; do
        echo "$1 $2 failed" >>"$scratch/samples.$index"
    done
    return 1
}

measure_rows() {
    ((${#row_labels[@]} > 0)) || return 0
    local commands=("$@") round turn column index
    for index in "${!row_labels[@]}"; do
        : >"$scratch/samples.$index"
    done
    for ((round = 1; round <= rounds; round++)); do
        # Each round starts with another program, so that none always has the same forerunner.
        for turn in "${!commands[@]}"; do
            column=$(((turn + round) % $#))
            [[ ${commands[column]} != - ]] || continue
            show_progress "${row_labels[0]}: round $round of $rounds, ${table_columns[column]}"
            if ! take_sample "$round" "$column" "${commands[column]}"; then
                commands[column]=-
                rows_failed=$((rows_failed + 1))
            fi
        done
    done

    show_progress ''
    for index in "${!row_labels[@]}"; do
        print_summary "$index"
    done
    row_labels=() row_bytes=() row_targets=() row_words=()
}
