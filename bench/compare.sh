# shellcheck shell=bash
# Runs programs in turn, round after round, and prints a row for each comparison. Sourced by run.
#
#   table TITLE COLUMN...
#       Starts a table. The first column is Weft. The others are its rivals, except one named Limit.
#   row LABEL BYTES TARGET COMMAND...
#       Measures and prints a row, with a command for each column, or - for none. A command is shell
#       text that prints the nanoseconds for one operation. They are shown as a bandwidth if BYTES,
#       the bytes of one operation, is not 0. TARGET is the ratio wanted, or - for none.
#   add_row LABEL BYTES TARGET WORD ... measure_rows COMMAND...
#       The same for programs that are slow to start. Each command gets the WORD of each row that
#       was added, as arguments, and prints a line for each.
#
# The ratio is the median over the rounds of the best rival's time divided by Weft's.

: "${bench:?}" "${scratch:?}" "${rounds:?}" "${row_pattern?}" "${record:?}"

table_title='' table_columns=() table_is_started=false
row_labels=() row_bytes=() row_targets=() row_words=()
rows_shown=0 rows_failed=0

table() {
    table_title=$1 table_columns=("${@:2}") table_is_started=false
}

add_row() {
    [[ ${1,,} =~ ${row_pattern,,} ]] || return 0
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

# summarize [VARIABLE=VALUE...] <SAMPLES
summarize() {
    local IFS=$'\t'
    env columns="${table_columns[*]}" "$@" awk -f "$bench/summarize.awk"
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
    if ! $table_is_started; then
        printf '\n%s\n' "$table_title"
        summarize </dev/null
        table_is_started=true
    fi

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
        summarize label="${row_labels[index]}" bytes="${row_bytes[index]}" \
            target="${row_targets[index]}" <"$scratch/samples.$index"
    done
    rows_shown=$((rows_shown + ${#row_labels[@]}))
    row_labels=() row_bytes=() row_targets=() row_words=()
}
