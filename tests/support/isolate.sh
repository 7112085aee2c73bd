#!/bin/sh
# Runs a test program in a network namespace of its own, and gives it a hook that drops every packet
# in there.
#
#   isolate.sh [--ipv6-only] COMMAND [ARGUMENT...]
set -eu
here=$(dirname "$0")

if [ "$1" = --ipv6-only ]; then
    shift
    set -- sh -c 'ip address del 127.0.0.1/8 dev lo && exec "$@"' sh "$@"
fi
exec "$here/../../scripts/isolate" env WEFT_TEST_ISOLATED=1 WEFT_TEST_NETWORK="$here/network.sh" "$@"
