# Writes a page for each function, and weft(7), from the tables of header.awk.

# The first sentence of a function's comment.
function summary_of(name,    text) {
    text = squeeze(comment[name]) " "
    text = substr(text, 1, index(text ". ", ". ") - 1)
    gsub(/`/, "", text)
    return tolower(substr(text, 1, 1)) substr(text, 2)
}

function mentions(text, word) {
    return (" " text " ") ~ ("[^A-Za-z0-9_]" word "[^A-Za-z0-9_]")
}

# Breaks a prototype after commas, to fit 80 columns with the page's margins.
function put_prototype(text,    count, parts, i, line, indent) {
    indent = sprintf("%" (index(text, "(") > 32 ? 8 : index(text, "(")) "s", "")
    count = split(text, parts, ", ")
    for (i = 1; i <= count; i++) {
        if (i == 1 && length(parts[1]) > 70) {
            put("\\fB" literal(substr(text, 1, index(text, "("))) "\\fP")
            line = indent substr(parts[1], index(text, "(") + 1)
        } else if (i > 1 && length(line ", " parts[i]) > 70) {
            put("\\fB" literal(line) ",\\fP")
            line = indent parts[i]
        } else {
            line = line (i > 1 ? ", " : "") parts[i]
        }
    }
    put("\\fB" literal(line) "\\fP")
}

function put_members(name,    i) {
    put(".PP\n.PD 0")
    for (i = 1; i <= members[name]; i++) {
        if (member[name, i] ~ / (reserved|internal)(\[|$)/)
            continue
        put(".TP\n\\fB" literal(member[name, i]) "\\fP")
        if (meaning[name, i] != "")
            put(prose(meaning[name, i]))
    }
    put(".PD")
}

function put_type(name) {
    put(".SS " (code[name] ~ /^enum/ ? "enum " : "") name)
    if (!members[name]) {
        put(".nf")
        put_prototype(code[name])
        put(".fi")
    }
    paragraphs(comment[name])
    if (members[name])
        put_members(name)
}

function put_constant(name) {
    item("\\fB" name "\\fP = " literal(substr(code[name], length("#define " name) + 2)), comment[name])
}

# Marks in `used` the types and constants that `text` names, and those that they name in turn. An
# integer called `flags` takes the values of enum weft_flags, and so on. weft(7) has the statuses.
function find_used(text, used,    i, j, name, inner) {
    for (i = 1; i <= names; i++) {
        name = name_at[i]
        if (kind[name] == "function" || name == "weft_status" || (name in used))
            continue
        if (!mentions(text, name) &&
            !(code[name] ~ /^enum/ && mentions(text, "(unsigned|uint32_t) " substr(name, 6))))
            continue
        used[name] = 1
        inner = members[name] ? "" : code[name]
        for (j = 1; j <= members[name]; j++)
            inner = inner "; " member[name, j]
        find_used(inner, used)
    }
}

# Backwards, since the header declares what a type is made of before the type.
function put_used(heading, wanted, used,    i, name) {
    for (i = names; i >= 1; i--) {
        name = name_at[i]
        if (!(name in used) || kind[name] != wanted)
            continue
        if (heading != "")
            put(".SH " heading)
        heading = ""
        if (wanted == "type")
            put_type(name)
        else
            put_constant(name)
    }
}

function put_return_value(name) {
    if (code[name] !~ /^weft_status/ || name ~ /^weft_(wait|endpoint_status)$/)
        return
    put(".SH RETURN VALUE")
    if (code[name] ~ /weft_op \*op\);$/)
        paragraphs("WEFT_OK if the operation is done, WEFT_PENDING if it ends later, or the " \
                   "negative cause with which it has ended. Only after WEFT_PENDING does its " \
                   "callback run. weft(7) has the rules and lists the causes.")
    else
        paragraphs("WEFT_OK, or one of the negative causes that weft(7) lists.")
}

# The functions that the comment names, and the others of the same section.
function put_see_also(name,    i, other) {
    put(".SH SEE ALSO")
    for (i = 1; i <= names; i++) {
        other = name_at[i]
        if (kind[other] == "function" && other != name &&
            (section_of[other] == section_of[name] || mentions(comment[name], other)))
            put(".BR " other " (3),")
    }
    put(".BR weft (7)")
}

function put_synopsis(prototype) {
    put(".SH SYNOPSIS\n.nf\n.B #include <weft.h>")
    if (prototype != "") {
        put(".PP")
        put_prototype(prototype)
    }
    put(".fi\n.PP\nCompile and link with the flags from \\fB" \
        literal("pkg-config --cflags --libs weft") "\\fP.")
}

function write_function(name,    section, used) {
    section = section_of[name]
    start_page(name, 3, literal(summary_of(name)))
    put_synopsis(code[name])
    put(".SH DESCRIPTION")
    paragraphs(comment[name])
    if (notes[section] != "") {
        put(".SS " title[section])
        paragraphs(notes[section])
    }
    put_return_value(name)
    split("", used)
    find_used(code[name] " " comment[name] " " notes[section], used)
    put_used("TYPES", "type", used)
    put_used("CONSTANTS", "constant", used)
    put_see_also(name)
    close(page)
}

function put_index(    section, i, name) {
    put(".SH FUNCTIONS")
    for (section = 1; section <= sections; section++) {
        put(".SS " title[section])
        paragraphs(notes[section])
        for (i = 1; i <= names; i++) {
            name = name_at[i]
            if (kind[name] == "function" && section_of[name] == section)
                item(".BR " name " (3)", summary_of(name))
        }
    }
}

# A setting is a worker's option whose comment starts with its variable.
function put_environment(    options, i, text) {
    options = "weft_worker_options"
    put(".SH ENVIRONMENT")
    paragraphs("A variable applies if its field of " options " is zero. \"weft info\" shows the " \
               "values in force.")
    for (i = 1; i <= members[options]; i++) {
        text = meaning[options, i]
        if (match(text, /^WEFT_[A-Z_]+: /))
            item(".B " substr(text, 1, RLENGTH - 2), substr(text, RLENGTH + 1))
    }
}

function write_overview(    first, headline, i) {
    first = index(introduction, "\n")
    headline = substr(introduction, 1, first - 1)
    gsub(/^Weft: |\.$/, "", headline)
    start_page("weft", 7, headline)
    put_synopsis("")
    put(".SH DESCRIPTION")
    paragraphs(substr(introduction, first + 1))
    put_index()
    put(".SH STATUS CODES")
    put_members("weft_status")
    put(".SH CONSTANTS")
    for (i = 1; i <= names; i++)
        if (kind[name_at[i]] == "constant")
            put_constant(name_at[i])
    put_environment()
    put(".SH SEE ALSO\n.BR weft (1)")
    close(page)
}

END {
    if (failed)
        exit 1
    for (number = 1; number <= names; number++)
        if (kind[name_at[number]] == "function")
            write_function(name_at[number])
    write_overview()
}
