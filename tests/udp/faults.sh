#!/bin/sh
# The network hook of faults.c. Only for use inside a namespace that a test made.
#
#   faults.sh FAULT    makes loopback like Ethernet, with this fault and no other
#   faults.sh struck   succeeds if the fault has hit a packet, and none was fragmented
set -eu

fault() {
    ip link set lo mtu 1500 gso_max_segs "${2:-1}"
    nft "add table ip weft_fault; delete table ip weft_fault; add table ip weft_fault
         add counter ip weft_fault struck
         add counter ip weft_fault fragments
         add chain ip weft_fault in { type filter hook prerouting priority 0; }
         add rule ip weft_fault in ip frag-off & 0x3fff != 0 counter name fragments
         add rule ip weft_fault in meta l4proto udp $1"
}

kind='@th,64,8' # the first byte of a packet
once='numgen inc mod 1000000000 0'
count='counter name struck'

case $1 in
none) fault "$count" 64 ;;
loss) fault "numgen random mod 100 < $2 $count drop" ;;
everything) fault "$count" && nft 'add rule ip weft_fault in numgen random mod 100 < 5 drop' ;;
acks) fault "$kind 0xd7 numgen random mod 100 < 50 $count drop" ;;
first) fault "$kind $2 $once $count drop" ;;
length) fault "udp length $2 $once $count drop" ;;
duplicates) fault "numgen random mod 100 < 20 $count dup to 127.0.0.1 device lo" ;;
narrow) ip link set lo mtu 1300 ;;
struck) nft list counter ip weft_fault struck | grep -q 'packets [1-9]' && nft list counter ip weft_fault fragments | grep -q 'packets 0' ;;
restore) nft 'add table ip weft_fault; delete table ip weft_fault' ;;
*) exit 2 ;;
esac
