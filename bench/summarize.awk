# Turns lines of "ROUND COLUMN NANOSECONDS" into one row of a table. Column 0 is Weft.
# From the environment: columns (their names, between tabs), bytes and target.
# Prints the ratio and "missed" if it is short of the target, then a line for each cell.

# Sorts values[1..count] too.
function median(values, count,    i, j, value) {
    for (i = 2; i <= count; i++) {
        value = values[i]
        for (j = i; j > 1 && values[j - 1] > value; j--)
            values[j] = values[j - 1]
        values[j] = value
    }
    return (values[int((count + 1) / 2)] + values[int(count / 2) + 1]) / 2
}

function rounded(value) {
    return sprintf(value < 9.995 ? "%.2f" : value < 99.95 ? "%.1f" : "%.0f", value)
}

function with_unit(time,    bytes) {
    bytes = ENVIRON["bytes"] + 0
    if (bytes)
        return bytes / time < 0.1 ? rounded(bytes / time * 1000) " MB/s" : rounded(bytes / time) " GB/s"
    if (time < 999.5)
        return rounded(time) " ns"
    return time < 999500 ? rounded(time / 1e3) " us" : rounded(time / 1e6) " ms"
}

# Returns the rival with the least median time, or 0 if there is none.
function add_medians(    column, round, values, time, best, least) {
    for (column = 0; column < column_count; column++) {
        if (column in failed || !(column in rounds)) {
            cells = cells "\n" (column in failed ? "failed" : "-")
            continue
        }
        for (round = 1; round <= rounds[column]; round++)
            values[round] = times[round, column]
        time = median(values, rounds[column])
        cells = cells "\n" with_unit(time)
        if (column > 0 && names[column + 1] != "No library" && (!best || time < least)) {
            best = column
            least = time
        }
    }
    return best + 0
}

function add_ratio(rival,    round, ratios, ratio, text) {
    for (round = 1; round <= rounds[0]; round++)
        ratios[round] = times[round, rival] / times[round, 0]
    ratio = median(ratios, rounds[0])
    text = rounded(ratio)
    verdict = text (ratio < ENVIRON["target"] + 0 ? " missed" : "")
    cells = cells "\n" (text + 0 < 1 ? "**" text "**" : text)
    cells = cells "\n" rounded(ratios[1]) "-" rounded(ratios[rounds[0]])
}

$3 == "failed" { failed[$2] = 1; next }
{ times[$1, $2] = $3 + 0; rounds[$2] = $1 + 0 }

END {
    column_count = split(ENVIRON["columns"], names, "\t")
    rival = add_medians()
    if (rival && 0 in rounds && !(0 in failed))
        add_ratio(rival)
    print verdict cells
}
