#!/bin/bash
# Installs, moves the tree, and builds and runs the examples against it with pkg-config and CMake.
set -euo pipefail

source=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$1" --prefix "$scratch/first" >/dev/null
mv "$scratch/first" "$scratch/moved"
library=$(find "$scratch/moved" -name libweft.so)
cd "$scratch"

if nm -D --defined-only "$library" | grep -v ' weft_'; then
    echo "the library exports the names above" >&2
    exit 1
fi

read -ra flags <<<"$(PKG_CONFIG_PATH=${library%/*}/pkgconfig pkg-config --cflags --libs weft)"
cc -std=c11 -pedantic -Wall -Werror "$source/examples/server.c" -o server "${flags[@]}" \
    -Wl,-rpath,"${library%/*}"

cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.22)
project(Client C)
find_package(Weft 0.1 REQUIRED)
add_executable(client "$source/examples/client.c")
target_link_libraries(client Weft::weft)
END
cmake -S . -B build -G Ninja -DCMAKE_PREFIX_PATH="$scratch/moved" >/dev/null
cmake --build build >/dev/null

coproc timeout 60 ./server 127.0.0.1:0
server=$!
trap 'kill "$server"; rm -rf "$scratch"' EXIT
read -r -t 30 _ _ address <&"${COPROC[0]}"
answer=$(timeout 30 build/client "$address" moved)
echo "$answer"
[[ $answer == "MOVED (over shm)" ]]
timeout 30 moved/bin/weft info >/dev/null
