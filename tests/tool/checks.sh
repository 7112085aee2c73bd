# shellcheck shell=bash
# For tests of programs. A script sources this, defines functions named test_*, and calls run_tests.
# Its arguments are the folder of the programs and, optionally, a part of the names of tests to run.
set -uo pipefail

PATH=${1:?give the folder of the programs}:$PATH
name_part=${2-}
unset "${!WEFT_@}"

fail() {
    echo "$*" >&2
    tail -n 30 output errors ./*.log >&2 2>/dev/null
    exit 1
}

# expect STATUS COMMAND...: its output and errors go to files of those names.
expect() {
    local status=0
    timeout --foreground --kill-after=5 120 "${@:2}" >output 2>errors || status=$?
    ((status == $1)) || fail "exit status $status, not $1: ${*:2}"
    # A sanitizer's exit status is that of any failure.
    ! grep -qE 'Sanitizer|runtime error' errors || fail "a sanitizer stopped: ${*:2}"
}

output_has() {
    grep -qE -- "$1" output || fail "the output lacks /$1/"
}

errors_have() {
    grep -qiE -- "$1" errors || fail "the errors lack /$1/"
}

# json_is FILTER: the filter gets an array of the output's lines, and must give true.
json_is() {
    [[ $(jq --raw-input --null-input "[inputs | fromjson] | $1" output) == true ]] ||
        fail "not true of the output: $1"
}

eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || fail "never became true: $*"
        sleep 0.02
    done
}

# start NAME COMMAND...: runs it in the background, with its output in NAME.log, and sets `pid`.
start() {
    : >"$1.log"
    "${@:2}" >"$1.log" 2>&1 &
    pid=$!
}

# start_server COMMAND...: sets `server` to its process id and `address` to where it listens.
start_server() {
    start server "$@"
    eventually grep -q '^Listening on ' server.log
    # shellcheck disable=SC2034 # for the caller
    server=$pid address=$(sed -n 's/^Listening on //p' server.log)
}

has_ended() {
    ! grep -qsE '^State:\s+[^Z[:space:]]' "/proc/$1/status"
}

# expect_exit STATUS PID: of a process from `start`.
expect_exit() {
    local status=0
    eventually has_ended "$2"
    wait "$2" || status=$?
    ((status == $1)) || fail "exit status $status, not $1, in the background"
    ! grep -qE 'Sanitizer|runtime error' ./*.log || fail "a sanitizer stopped it"
}

stop_server() {
    kill -TERM "$server"
    expect_exit 0 "$server"
}

end_jobs() {
    local job
    for job in $(jobs -p); do
        kill -KILL "$job" && wait "$job"
    done 2>/dev/null
}

# Each test has its own process and folder.
run_tests() {
    local name folder failed=0 passed=0
    for name in $(compgen -A function test_); do
        [[ $name == *"$name_part"* ]] || continue
        folder=$(mktemp -d)
        if (cd "$folder" && trap end_jobs EXIT && "$name"); then
            echo "ok     ${name#test_}"
            passed=$((passed + 1))
        else
            echo "FAILED ${name#test_}"
            failed=$((failed + 1))
        fi
        rm -rf "$folder"
    done
    ((passed > 0 && failed == 0))
}
