# shellcheck shell=bash
# For the examples that run on the one transport that TRANSPORT names.
# shellcheck source=../tool/checks.sh
source "$(dirname "$0")/../tool/checks.sh"

export WEFT_TRANSPORTS=${TRANSPORT:?name a transport}

# random_file NAME SIZE
random_file() {
    head -c "$2" /dev/urandom >"$1"
}

same() {
    cmp "$1" "$2" || fail "$1 and $2 differ"
}

is_in_state() {
    grep -qE "^State:\s+$1" "/proc/$2/status"
}

is_stopped() {
    is_in_state T "$1"
}

kill_hard() {
    {
        kill -KILL "$1"
        wait "$1"
    } 2>/dev/null
}
