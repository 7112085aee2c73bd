#!/bin/bash
# Which door `weft run` gives to a real MPI, and how it ends a job that would run without Weft.
# shellcheck source=../tool/checks.sh
source "$(dirname "$0")/../tool/checks.sh"

open_mpi=(mpiexec.openmpi --allow-run-as-root --oversubscribe --mca odls_base_sigkill_timeout 0 -n 2)
program=(weft-openmpi-program '@(*fences|*winner)')
components=$(echo /usr/lib/*/openmpi/lib/openmpi3)

# without PATTERN: Open MPI lacks those components.
without() {
    mkdir components
    find "$components" -name '*.so' ! -name "$1" -exec ln -s -t components {} +
    export OMPI_MCA_mca_base_component_path=$PWD/components
}

# goes_by PML ARGUMENT...: those of `weft run`, up to the program.
goes_by() {
    OMPI_MCA_pml_base_verbose=10 expect 0 weft run --counters "${@:2}" "${program[@]}"
    errors_have "select: component $1 selected"
    errors_have '^weft counters: .* transport=shm sent=[1-9]'
}

# is_refused REASON ARGUMENT...
is_refused() {
    timeout 60 weft run "${@:2}" >output 2>errors && fail "the job succeeded"
    (($? != 124)) || fail "the job hung"
    grep -qiE "$1" output errors || fail "it did not say /$1/"
    ! grep -qE '^(ok |started)' output || fail "the program ran"
}

test_an_open_mpi_with_both_takes_ucx() {
    goes_by ucx "${open_mpi[@]}"
}

test_an_open_mpi_without_libfabric_takes_ucx() {
    without '*_ofi.so'
    goes_by ucx "${open_mpi[@]}"
}

test_an_open_mpi_without_ucx_takes_libfabric() {
    without '*_ucx.so'
    goes_by cm "${open_mpi[@]}"
}

test_the_launchers_command_line_may_ask_for_libfabric() {
    goes_by cm "${open_mpi[@]}" --mca pml cm
}

test_the_manuals_flags_need_no_weft_run() {
    local library flags
    library=$(dirname "$(command -v weft)")/../lib/weft/ucx/libucp.so.0
    read -ra flags < <(sed -nE 's/^ +mpirun .*LD_PRELOAD=[^ ]+ (.*) \.\/app$/\1/p' "$manual")
    WEFT_COUNTERS=on expect 0 "${open_mpi[@]}" -x LD_PRELOAD="$library" "${flags[@]}" "${program[@]}"
    errors_have '^weft counters: .* transport=shm sent=[1-9]'
    errors_have '^weft counters: .* transport=shm .* accesses=[1-9]'
}

test_an_mpi_that_is_loaded_privately_is_served() {
    expect 0 weft run mpiexec.mpich -n 2 weft-mpi-loader libmpich.so.12
    output_has '^started$'
}

test_a_shared_window_across_hosts_is_refused() {
    local rank=(env ONE_HOST=1 weft-mpich-program '*share_memory')
    is_refused 'allocate_shared: the ranks are on several hosts' mpiexec.mpich -n 1 "${rank[@]}" : \
        -n 1 unshare --uts sh -c 'hostname second; exec "$@"' sh "${rank[@]}"
}

test_ob1_on_the_command_line_is_refused() {
    is_refused 'chose pml ob1' "${open_mpi[@]}" --mca pml ob1 --mca btl self,vader "${program[@]}"
}

test_an_mpich_on_ch3_is_refused() {
    is_refused 'libweft-ch3.so started without Weft.*ch3 device' \
        weft-mpi-loader "$(dirname "$(command -v weft)")/../tests/mpi/libweft-ch3.so"
}

test_a_real_ucx_is_refused() {
    is_refused 'could-not-replace-this-ucx' mpiexec.mpich -n 2 env -u LD_PRELOAD weft-mpich-program
    is_refused 'needs-an-mpi-built-with-libfabric' --via ofi mpiexec.mpich -n 2 weft-mpich-program
}

test_a_launcher_that_drops_the_environment_fails_the_job() {
    expect 1 weft run mpiexec.mpich -n 2 env -u LD_PRELOAD -u UCX_TLS weft-mpich-program '*ring'
    output_has '^passed'
    errors_have 'mpiexec.mpich ran without Weft'
}

test_ranks_without_the_provider_take_no_other_path() {
    is_refused 'pml|ofi' --via ofi "${open_mpi[@]}" env FI_PROVIDER_PATH="$PWD" "${program[@]}"
}

test_a_setting_that_only_the_ranks_get_is_named() {
    local door
    for door in ucx ofi; do
        is_refused 'weft: pid .*WEFT_PEER_TIMEOUT' --via $door "${open_mpi[@]}" \
            env WEFT_PEER_TIMEOUT=soon "${program[@]}"
    done
}

manual=$(realpath "$(dirname "$0")/../../docs/mpi.md")
run_tests
