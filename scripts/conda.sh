# shellcheck shell=bash
# Programs from conda-forge, for the tests and the benchmarks. Sourced by both.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/weft

# conda_install FOLDER PACKAGE...: installs from conda-forge into $cache/FOLDER, once.
conda_install() {
    local prefix=$cache/$1
    [[ ! -e $prefix/.complete ]] || return 0
    command -v micromamba >/dev/null || return 1
    echo "Installing ${*:2} from conda-forge in $prefix"
    rm -rf "$prefix"
    mkdir -p "$cache"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        "${@:2}" && touch "$prefix/.complete"
}

# The version whose ABI libucp has.
conda_install_ucx() {
    conda_install ucx ucx=1.22
}
