#!/bin/sh
# Runs a command while the guest's cable loses RoCE packets, and fails unless it did lose some.
#
#   lossy.sh PERCENT COMMAND [ARGUMENT...]
set -eu
: "${GUEST_DRIVER:?only for use inside the guest}"
percent=$1
shift

nft "add table inet weft_loss
     add chain inet weft_loss in { type filter hook input priority 1; }
     add rule inet weft_loss in udp dport 4791 numgen random mod 100 > $((99 - percent)) \
         counter drop"
status=0
"$@" || status=$?
lost=$(nft list table inet weft_loss | sed -n 's/.*counter packets \([0-9]*\).*/\1/p')
nft delete table inet weft_loss

echo "$0: $lost RoCE packets were dropped" >&2
[ "$lost" -gt 0 ] || [ "$percent" = 0 ] || status=1
exit $status
