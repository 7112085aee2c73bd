# shellcheck shell=bash
# What the tests of installing share: program.c, built and run as a user's.
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
# shellcheck source=../tool/checks.sh
source "$here/../tool/checks.sh"

program=$here/program.c
version=${WANTED_VERSION:?give the version of the project}

# build_project LINES TARGET [CMAKE_OPTION...]: makes build/program in a CMake project that gets
# Weft by LINES and links TARGET.
build_project() {
    cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.22)
project(User C)
$1
add_executable(program "$program")
target_link_libraries(program $2)
END
    expect 0 cmake -S . -B build -G Ninja "${@:3}"
    expect 0 cmake --build build
}

# it_works COMMAND...: of a build of program.c.
it_works() {
    expect 0 "$@"
    output_has "^hello over shm from Weft $version\$"
}

needs_libweft() {
    readelf --dynamic "$1" | grep -F '[libweft.so.0]' >/dev/null
}
