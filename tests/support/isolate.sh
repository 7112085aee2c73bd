#!/bin/sh
# Runs a command in a network namespace of its own, which has only loopback.
#
#   isolate.sh [--ipv6-only] COMMAND [ARGUMENT...]
#
# Inside, WEFT_TEST_NETWORK names a hook that drops every packet of that namespace.
set -eu
PATH=$PATH:/usr/sbin:/sbin

case $1 in
--inside)
    shift
    ip link set lo up
    if [ "$1" = --ipv6-only ]; then
        ip address del 127.0.0.1/8 dev lo
        shift
    fi
    WEFT_TEST_ISOLATED=1 WEFT_TEST_NETWORK="$(dirname "$0")/network.sh" exec "$@"
    ;;
*)
    [ "$(id -u)" = 0 ] && exec unshare --net "$0" --inside "$@"
    exec unshare --map-root-user --net "$0" --inside "$@"
    ;;
esac
