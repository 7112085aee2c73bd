# Writes weft(1) from the --help of the program that the variable `tool` names.

# The path goes to the shell through the environment, so it may have any character in it.
function help_of(command,    call, line, text) {
    call = "\"$tool\" " command " --help"
    while ((call | getline line) > 0)
        text = text line "\n"
    if (close(call) != 0 || text !~ /^Usage: /) {
        print ENVIRON["tool"] " " command " --help failed" > "/dev/stderr"
        exit 1
    }
    return text
}

function put_usage(help,    count, lines, i) {
    count = split(substr(help, 1, index(help, "\n\n") - 1), lines, "\n")
    for (i = 1; i <= count; i++)
        put("\\fB" literal(substr(lines[i], length("Usage: ") + 1)) "\\fP\n.br")
}

function put_body(help) {
    paragraphs(substr(help, index(help, "\n\n") + 2))
}

BEGIN {
    overview = help_of("")
    start_page("weft", 1, "inspect, measure and use Weft's transports")
    put(".SH SYNOPSIS")
    put_usage(overview)
    put(".SH DESCRIPTION")
    put_body(overview)

    total = split(overview, rows, "\n")
    for (row = 1; row <= total; row++) {
        if (rows[row] !~ /^  [a-z]/)
            continue
        split(rows[row], words, " ")
        details = help_of(words[1])
        put(".SH WEFT " toupper(words[1]))
        put_usage(details)
        put_body(details)
    }
    put(".SH ENVIRONMENT")
    paragraphs("The variables that weft(7) lists apply, as in any program that uses Weft.")
    put(".SH SEE ALSO\n.BR weft (7)")
}
