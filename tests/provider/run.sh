#!/bin/bash
# weft run, apart from the MPI jobs in tests/mpi.
# shellcheck source=../tool/checks.sh
source "$(dirname "$0")/../tool/checks.sh"

# A stand-in for Open MPI's launcher that shows what it was given.
make_mpirun() {
    printf '#!/bin/sh\necho "arguments: $*"\nenv | grep -E "^(OMPI|MPIR|UCX|FI|WEFT)_"\n' >mpirun
    chmod +x mpirun
}

test_it_leaves_an_mpi_no_other_choice() {
    make_mpirun
    OMPI_MCA_pml=ucx FI_PROVIDER=tcp expect 0 weft run --transport shm,tcp -- ./mpirun
    output_has '^OMPI_MCA_pml=cm$'
    output_has '^FI_PROVIDER=weft$'
    output_has '^MPIR_CVAR_CH4_NETMOD=ofi$'
    output_has '^UCX_TLS=none-'
    output_has '^WEFT_TRANSPORTS=shm,tcp$'
    [[ -f $(sed -n 's/^FI_PROVIDER_PATH=//p' output)/libweft-fi.so ]] || fail "no provider there"
}

test_settings_reach_other_hosts_beside_the_users_own() {
    make_mpirun
    WEFT_LOG=error OMPI_MCA_mca_base_env_list=MINE expect 0 weft run ./mpirun -np 2 app
    output_has '^arguments: -np 2 app$'
    output_has '^OMPI_MCA_mca_base_env_list=MINE;.*FI_PROVIDER_PATH'
    output_has '^OMPI_MCA_mca_base_env_list=.*;WEFT_LOG(;|$)'

    WEFT_LOG=error expect 0 weft run ./mpirun -x MINE -np 2 app
    output_has '^arguments: .*-x WEFT_LOG=error .*-x MINE -np 2 app$'
    ! grep -q env_list output || fail "Open MPI refuses the list together with -x"
}

test_the_exit_status_is_the_commands() {
    expect 7 weft run -- sh -c 'exit 7'
    expect 127 weft run -- ./missing
    errors_have 'cannot run ./missing'
}

test_a_mistake_stops_it_before_the_command_starts() {
    expect 2 weft run
    expect 2 weft run --frob -- touch started
    WEFT_PEER_TIMEOUT=soon weft run -- touch started 2>errors && fail "a bad setting was accepted"
    errors_have WEFT_PEER_TIMEOUT
    [[ ! -e started ]] || fail "the command ran"
}

test_it_fails_where_the_provider_is_missing() {
    cp -P "$(dirname "$(command -v weft)")"/../lib/libweft.so* .
    LD_LIBRARY_PATH=$PWD expect 1 weft run -- true
    errors_have 'libfabric/libweft-fi.so: No such file'
}

run_tests
