#!/bin/bash
# weft run, apart from the MPI jobs in tests/mpi.
# shellcheck source=checks.sh
source "$(dirname "$0")/checks.sh"

libraries=$(realpath "$(dirname "$(command -v weft)")/../lib")
manual=$(realpath "$(dirname "$0")/../../docs/mpi.md")

# A stand-in for a launcher, which uses Weft and shows what it was given.
make_mpirun() {
    printf '#!/bin/sh\nweft info >/dev/null\necho "arguments: $*"\nenv\n' >mpirun
    chmod +x mpirun
}

# with_only FILE...: a copy of the library with just these parts, in a folder with a space.
with_only() {
    mkdir 'my lib'
    (cd "$libraries" && cp -P --parents libweft.so* weft/libweft-run.so "$@" "$OLDPWD/my lib")
    export LD_LIBRARY_PATH="$PWD/my lib"
}

test_it_leaves_an_mpi_no_other_choice() {
    make_mpirun
    OMPI_MCA_pml=ob1 FI_PROVIDER=tcp LD_PRELOAD=libm.so.6 ASAN_OPTIONS=verify_asan_link_order=0 \
        expect 0 weft run --transport shm,tcp -- ./mpirun
    output_has '^OMPI_MCA_pml=ucx$'
    output_has '^FI_PROVIDER=weft$'
    output_has '^MPIR_CVAR_CH4_NETMOD=ucx$'
    output_has '^MPIR_CVAR_NOLOCAL=1$'
    output_has '^WEFT_TRANSPORTS=shm,tcp$'
    output_has '^LD_PRELOAD=.*libweft-run\.so:.*libucp\.so\.0:libm\.so\.6$'
    [[ -f $(sed -n 's/^FI_PROVIDER_PATH=//p' output)/libweft-fi.so ]] || fail "no provider there"
}

test_it_names_each_exported_value_that_it_replaces() {
    OMPI_MCA_pml=ob1 MPIR_CVAR_NOLOCAL=0 FI_PROVIDER_PATH=/mine FI_PROVIDER=weft \
        expect 0 weft run weft info
    errors_have 'OMPI_MCA_pml=ob1 is replaced by ucx$'
    errors_have 'MPIR_CVAR_NOLOCAL=0 is replaced by 1$'
    errors_have 'FI_PROVIDER_PATH=/mine is replaced by /'
    (($(wc -l <errors) == 3)) || fail "it named a value that it kept"
}

test_the_manual_lists_each_variable_that_it_sets() {
    local door name
    make_mpirun
    for door in ucx ofi; do
        expect 0 env -i PATH="$PATH" weft run --via $door ./mpirun
        while read -r name; do
            grep -qF "\`$name\`" "$manual" || fail "the manual lacks $name"
        done < <(sed -nE '/^(PATH|PWD|SHLVL|_)=/d; s/^(OMPI_MCA_)?(\w+)=.*/\2/p' output)
    done
}

test_via_opens_only_one_door() {
    make_mpirun
    expect 0 weft run --via ofi ./mpirun
    output_has '^OMPI_MCA_pml=cm$'
    output_has '^MPIR_CVAR_CH4_NETMOD=ofi$'
    ! grep libucp output || fail "it led to libucp"
    expect 0 weft run --via UCX ./mpirun
    output_has '^OMPI_MCA_pml=ucx$'
    ! grep ^FI_PROVIDER_PATH output || fail "it led to the provider"
}

test_settings_reach_other_hosts_beside_the_users_own() {
    make_mpirun
    WEFT_LOG=error expect 0 weft run ./mpirun -x MINE -np 2 app
    output_has '^arguments: -x MINE -np 2 app$'
    output_has '^OMPI_MCA_mca_base_env_list_internal=(.*;)?WEFT_LOG(;|$)'
    output_has '^PMIX_MCA_pmdl_ompi_include_envars=OMPI_\*,.*,LD_PRELOAD(,|$)'
    ! grep 'env_list=' output || fail "Open MPI refuses that list together with -x"

    OMPI_MCA_mca_base_env_list=MINE expect 0 weft run ./mpirun
    output_has '^OMPI_MCA_mca_base_env_list=MINE;.*FI_PROVIDER_PATH'
    ! grep env_list_internal= output || fail "Open MPI refuses the two lists together"

    expect 0 weft run ./mpirun --mca mca_base_env_list MINE app
    output_has '^arguments: --mca mca_base_env_list MINE;.*LD_PRELOAD.* app$'
    ! grep env_list_internal= output || fail "Open MPI refuses the two lists together"
}

test_the_exit_status_is_the_commands() {
    expect 7 weft run -- sh -c 'weft info; exit 7'
    [[ ! -s errors ]] || fail "it had something to add"
    expect 7 weft run -- env --ignore-signal=CHLD weft run -- sh -c 'exit 7'
    expect 127 weft run -- ./missing
    errors_have 'cannot run ./missing'
    expect 126 weft run -- /dev/null
}

test_a_success_without_weft_is_a_failure() {
    expect 1 weft run -- true
    errors_have 'true ran without Weft'
    expect 1 weft run -- env -i "$(command -v weft)" info
    errors_have 'env ran without Weft'
}

test_a_job_that_went_elsewhere_gets_only_a_note() {
    printf '#!/bin/sh\n' >ssh
    chmod +x ssh
    expect 0 weft run -- sh -c './ssh far app'
    errors_have 'no process here used Weft'
}

test_signals_reach_the_command() {
    mkfifo never
    start job weft run -- bash -c \
        'trap "echo user" USR1; trap "exit 9" TERM; echo ready; while :; do read -rt 0.05 <>never; done'
    eventually grep -q ready job.log
    kill -USR1 "$pid"
    eventually grep -q user job.log
    kill -TERM "$pid"
    expect_exit 9 "$pid"
}

test_the_command_and_weft_run_die_together() {
    # shellcheck disable=SC2016 # for the inner shell
    local waits=(weft run -- sh -c 'echo $$; exec sleep 100')
    start job "${waits[@]}"
    eventually test -s job.log
    kill -HUP "$(<job.log)"
    expect_exit 129 "$pid"

    start job "${waits[@]}"
    eventually test -s job.log
    kill -KILL "$pid"
    eventually has_ended "$(<job.log)"
} 2> >(grep -vE 'Hangup|Killed' >&2)

test_a_mistake_stops_it_before_the_command_starts() {
    expect 2 weft run
    expect 2 weft run --frob -- touch started
    expect 2 weft run --via verbs -- touch started
    errors_have 'choose from auto, ucx, ofi'
    WEFT_PEER_TIMEOUT=soon weft run -- touch started 2>errors && fail "a bad setting was accepted"
    errors_have WEFT_PEER_TIMEOUT
    [[ ! -e started ]] || fail "the command ran"
}

test_without_the_provider_it_serves_ucx() {
    make_mpirun
    with_only weft/ucx/libucp{.so.0,-weft.so}
    expect 1 weft run --via ofi true
    errors_have 'libfabric/libweft-fi.so: No such file'
    expect 0 weft run sh -c './mpirun; cat /proc/self/maps'
    output_has '/my lib/weft/ucx/libucp\.so\.0$'
    output_has '^OMPI_MCA_mca_base_env_list_internal=.*LD_LIBRARY_PATH'
}

test_a_path_with_a_space_comes_before_the_programs_own_ucx() {
    with_only weft/ucx/libucp{.so.0,-weft.so}
    mkdir real
    echo 'char *ucp_get_version_string(void) { return "real"; }' |
        cc -xc - -shared -fPIC -Wl,-soname,libucp.so.0 -o real/libucp.so.0
    echo 'char *ucp_get_version_string(void); int puts(const char *);
          int main(void) { return puts(ucp_get_version_string()) < 0; }' |
        cc -xc - -xnone real/libucp.so.0 -Wl,--disable-new-dtags,-rpath,"$PWD/real" -o app
    expect 0 weft run sh -c 'weft info >/dev/null; ./app'
    output_has '^1\.'

    rm 'my lib/weft/ucx/libucp-weft.so'
    expect 1 weft run ./app
    errors_have 'libucp-weft.so: No such file.*path with a space'
}

test_without_libucp_it_serves_libfabric() {
    make_mpirun
    with_only libfabric/libweft-fi.so
    expect 1 weft run --via ucx true
    errors_have 'weft/ucx/libucp.so.0: No such file'
    expect 0 weft run ./mpirun
    output_has '^OMPI_MCA_pml=cm$'
}

run_tests
