# shellcheck shell=bash
# Where the tests find conda-forge's UCX, which ./prepare installs.

# shellcheck source=../../scripts/conda.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/conda.sh"
newest_ucx=$cache/ucx

need_newest_ucx() {
    [[ ! -e $newest_ucx/.complete ]] || return 0
    echo "Skipped: there is no UCX in $newest_ucx (tests/ucp/prepare installs it, with micromamba)"
    exit 77
}
