#!/bin/sh
# Drops every packet that arrives in this network namespace, or stops doing so. Only for use inside
# a namespace or a guest that a test made.
#
#   network.sh cut|restore
set -eu

case $1 in
cut) nft 'add table inet weft_cut
          add chain inet weft_cut in { type filter hook input priority 0; policy drop; }' ;;
restore) nft 'add table inet weft_cut; delete table inet weft_cut' ;;
*) exit 2 ;;
esac
