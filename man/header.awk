# Reads weft.h into tables, for library.awk. A comment describes the declaration that follows it,
# and one that starts with "---- Title ----" opens a section.
#
#   introduction                       the comment that opens the file
#   sections, title[], notes[]         by number
#   names, name_at[]                   every declaration, in order
#   kind[]                             by name: "function", "type" or "constant"
#   code[], comment[], section_of[]    by name
#   members[], member[], meaning[]     of a struct or enum: by name, and by name and number

function fail(message) {
    print FILENAME ":" FNR ": " message > "/dev/stderr"
    failed = 1
    exit 1
}

function read_line() {
    if ((getline) <= 0)
        fail("the file ends inside a comment or declaration")
}

# Returns the comment that starts on this line, and leaves in $0 the code before it.
function take_comment(    start, before, text) {
    if (!(start = index($0, "/*")))
        return ""
    before = substr($0, 1, start - 1)
    for (text = substr($0, start + 2); $0 !~ /\*\//; text = text "\n" $0) {
        read_line()
        if ($0 !~ /^ *\*\//)
            sub(/^ *\* ?/, "")
    }
    sub(/\*\/.*/, "", text)
    $0 = before
    return trim(text)
}

function declare(name, its_kind, its_code) {
    name_at[++names] = name
    kind[name] = its_kind
    code[name] = squeeze(its_code)
    comment[name] = pending
    section_of[name] = sections
    pending = ""
}

function first_name(text, pattern) {
    if (!match(text, pattern))
        fail("cannot find the name in: " text)
    text = substr(text, RSTART, RLENGTH)
    sub(/[(;]$/, "", text)
    return text
}

function add_member(name, text, said) {
    member[name, ++members[name]] = squeeze(text)
    meaning[name, members[name]] = said
}

# A struct or enum, with its members on the opening line or on lines of their own.
function read_members(    name, count, parts, i, text, said) {
    name = first_name($0, "weft_[a-z0-9_]+")
    declare(name, "type", substr($0, 1, index($0, "{") - 1))
    if (match($0, /[{].*[}]/)) {
        count = split(substr($0, RSTART + 1, RLENGTH - 2), parts, ",")
        for (i = 1; i <= count; i++)
            add_member(name, parts[i], "")
        return
    }
    for (read_line(); $0 !~ /^[}]/; read_line()) {
        said = said " " take_comment()
        text = text " " $0
        if (text ~ /; *$/ || (code[name] ~ /enum/ && text ~ /[^ ]/)) {
            sub(/[,;] *$/, "", text)
            add_member(name, text, squeeze(said))
            text = said = ""
        }
    }
}

function read_declaration(    text, name) {
    for (text = $0; text !~ /;/; text = text " " $0)
        read_line()
    name = first_name(text, "weft_[a-z0-9_]+[(;]")
    if (text !~ /^typedef/ && pending == "")
        fail(name "() needs a comment, which becomes its man page")
    if (pending != "")
        declare(name, text ~ /^typedef/ ? "type" : "function", text)
}

/^\/\*/ {
    pending = take_comment()
    if (introduction == "") {
        introduction = pending
        pending = ""
    } else if (match(pending, /^---- [^\n]* ----/)) {
        title[++sections] = substr(pending, 6, RLENGTH - 10)
        notes[sections] = trim(substr(pending, RLENGTH + 1))
        pending = ""
    }
    next
}

/^#define WEFT_[A-Z0-9_]+ / {
    pending = squeeze(pending " " take_comment())
    declare($2, "constant", $0)
    next
}

/^(typedef )?(struct|enum) [a-z0-9_]+ [{]/ { read_members(); next }
/^[a-z]/ && !/^extern "C"/ { read_declaration(); next }
{ pending = "" }
