#!/bin/bash
# What `weft info` says about uGNI, with and without credentials.
#
#   info.sh WEFT
set -eux
unset PMI_GNI_COOKIE PMI_GNI_PTAG PMI_GNI_DEV_ID WEFT_DEVICES WEFT_TRANSPORTS

info=$("$1" info)
grep -E '^ugni .* no .*no credentials: PMI_GNI_COOKIE is not set' <<<"$info"
grep -E '^ugni +tested against a model only' <<<"$info"

export PMI_GNI_COOKIE=4242 PMI_GNI_PTAG=142
"$1" info | grep -E '^ugni +gni0 +yes .*put,get,atomic +Aries'
WEFT_DEVICES=lo "$1" info | grep -E '^ugni .* no .*WEFT_DEVICES does not name gni0'
