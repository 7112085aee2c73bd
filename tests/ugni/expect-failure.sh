#!/bin/sh
# Passes if a command fails and its output holds a complaint.
#
#   expect-failure.sh COMPLAINT COMMAND [ARGUMENT...]
complaint=$1
shift
if output=$("$@" 2>&1); then
    printf '%s\nthe mistake went unnoticed\n' "$output"
    exit 1
fi
printf '%s\n' "$output"
printf '%s\n' "$output" | grep -qF "$complaint"
