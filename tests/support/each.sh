#!/bin/bash
# Runs several commands in turn, so that one guest serves them all. Fails if any of them does.
#
#   each.sh COMMAND... --then [COMMAND... --then]...
status=0
command=()
for word; do
    if [ "$word" = --then ]; then
        "${command[@]}" || status=1
        command=()
    else
        command+=("$word")
    fi
done
exit $status
