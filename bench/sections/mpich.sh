# shellcheck shell=bash
# MPICH 5 on Weft, beside the same MPICH on UCX (2 minutes)

: "${bench:?}" "${build:?}" "${scratch:?}" "${cache:?}" "${bounded:?}" "${client_cpu:?}" "${server_cpu:?}"

prepare() {
    ! command -v micromamba >/dev/null || conda_install mpich 'mpich=5' ucx libfabric
}

# time_mpich TRANSPORT weft|ucx JOB...: on both, MPICH's own shared memory is off.
time_mpich() {
    local before=(env MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_NOLOCAL=1 "UCX_TLS=self,${1/shm/sm}"
        UCX_NET_DEVICES=lo)
    [[ $2 == ucx ]] || before=("$build/bin/weft" run --transport "self,$1" --)
    "${bounded[@]}" "${before[@]}" "$cache/mpich/bin/mpiexec" \
        -n 1 taskset -c "$client_cpu" "$scratch/mpich" "${@:3}" : \
        -n 1 taskset -c "$server_cpu" "$scratch/mpich" "${@:3}"
}

measure() {
    local transport
    if [[ ! -x $cache/mpich/bin/mpicc ]]; then
        printf '\nMPICH is not measured: it needs micromamba.\n'
        return
    fi
    MPICH_CC=cc "$cache/mpich/bin/mpicc" -O2 -Wl,-rpath,"$cache/mpich/lib" \
        -o "$scratch/mpich" "$bench/mpi.c"
    table "MPICH, time per operation" Weft UCX
    for transport in shm tcp; do
        add_message_rows $transport 1 1 1 1 1
        add_access_rows $transport 1
        measure_rows "time_mpich $transport weft" "time_mpich $transport ucx"
    done
}
