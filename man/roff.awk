# Turns plain text into man(7) markup, for library.awk and tool.awk. Output goes to the file `page`.

function put(line) {
    print line > page
}

function trim(text) {
    sub(/^[ \t\n]+/, "", text)
    sub(/[ \t\n]+$/, "", text)
    return text
}

function squeeze(text) {
    gsub(/[ \t\n]+/, " ", text)
    return trim(text)
}

# Puts `before` and `after` around each match of `pattern`.
function surround(text, pattern, before, after,    done) {
    for (done = ""; match(text, pattern); text = substr(text, RSTART + RLENGTH))
        done = done substr(text, 1, RSTART - 1) before substr(text, RSTART, RLENGTH) after
    return done text
}

# Text that must appear as typed, and survive a copy from the page.
function literal(text) {
    text = surround(text, "\\\\", "", "e")
    return "\\&" surround(text, "-", "\\", "")
}

# Sentences: `parameters` in italics; Weft's names and --options in bold.
function prose(text) {
    text = surround(literal(squeeze(text)), "`[^`]+`", "\\fI", "\\fP")
    gsub(/`/, "", text)
    return surround(text, "weft_[a-z0-9_]+|WEFT_[A-Z0-9_]+|\\\\-\\\\-[a-z]+", "\\fB", "\\fP")
}

function item(term, text) {
    put(".TP\n" term "\n" prose(text))
}

# Paragraphs, parted by empty lines. An indented line is a term and its meaning, parted by a gap
# or where the line above was. Lines that are indented further continue it.
function paragraphs(text,    lines, count, i, line, term, body, column) {
    count = split(text "\n", lines, "\n")
    for (i = 1; i <= count; i++) {
        line = lines[i]
        if (line == "" || line ~ /^  [^ ]/) {
            if (term != "")
                item("\\fB" literal(term) "\\fP", body)
            else if (body != "")
                put(".PP\n" prose(body))
            term = body = ""
        }
        if (line ~ /^  [^ ]/) {
            column = match(line, /[^ ]  +/) ? RSTART + RLENGTH : column
            term = trim(substr(line, 1, column - 1))
            body = substr(line, column)
        } else if (line != "") {
            body = body " " line
        }
    }
}

# Hyphenation would break names, and justifying leaves holes beside them.
function start_page(name, section, summary) {
    page = folder "/man" section "/" name "." section
    put(".TH " toupper(name) " " section " \"\" \"Weft " version "\" \"Weft Manual\"")
    put(".nh\n.ad l\n.SH NAME\n" name " \\- " summary)
}
