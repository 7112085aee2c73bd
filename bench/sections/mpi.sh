# shellcheck shell=bash
# Open MPI 5 on Weft, beside pml/ucx, pml/ob1 and libfabric's tcp (5 minutes)

: "${bench:?}" "${build:?}" "${scratch:?}" "${cache:?}" "${bounded:?}" "${client_cpu:?}" "${server_cpu:?}"

# BENCH_MPI_PREFIX names another Open MPI 5 that was built with UCX and libfabric.
mpi_prefix=${BENCH_MPI_PREFIX:-$cache/openmpi}

prepare() {
    [[ -n ${BENCH_MPI_PREFIX-} ]] || ! command -v micromamba >/dev/null ||
        conda_install openmpi 'openmpi=5' ucx libfabric
}

# time_mpi [VARIABLE=VALUE...] [WRAPPER...] -- JOB...: with the jobs that mpi.c takes.
time_mpi() {
    local before=()
    while [[ $1 != -- ]]; do
        before+=("$1")
        shift
    done
    shift
    local job=(-n 1 taskset -c "$client_cpu" "$scratch/mpi" "$@" :
        -n 1 taskset -c "$server_cpu" "$scratch/mpi" "$@")
    [[ $1 != all:* ]] || job=(--oversubscribe --mca mpi_yield_when_idle 1
        -n 8 taskset -c "$client_cpu,$server_cpu" "$scratch/mpi" "$@")
    "${bounded[@]}" env "${before[@]}" "$mpi_prefix/bin/mpirun" --allow-run-as-root --bind-to none \
        "${job[@]}"
}

# On one host Open MPI would serve the window of MPI_Win_allocate by itself.
mpi_on_weft() {
    time_mpi OMPI_MCA_osc_ucx_priority=101 "$build/bin/weft" run --transport "self,$1" -- "${@:2}"
}

# Open MPI turns UCX down on a host without an RDMA adapter unless told "any".
mpi_on_ucx() {
    time_mpi OMPI_MCA_pml=ucx OMPI_MCA_osc=ucx OMPI_MCA_btl=self OMPI_MCA_pml_ucx_tls=any \
        OMPI_MCA_pml_ucx_devices=any "UCX_TLS=self,$1" UCX_NET_DEVICES=lo -- "${@:2}"
}

mpi_on_ob1() {
    time_mpi OMPI_MCA_pml=ob1 "OMPI_MCA_btl=self,$1" OMPI_MCA_btl_tcp_if_include=lo -- "${@:2}"
}

# Asked to reach other hosts, this provider refuses loopback addresses. So it gets a namespace with one
# more address; packets to it still travel over the loopback device.
mpi_on_libfabric() {
    time_mpi OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi OMPI_MCA_btl=self FI_PROVIDER=tcp \
        OMPI_MCA_mtl_ofi_provider_include=tcp "$bench/isolate" sh -ec '
            ip link add near up type veth peer name far
            ip link set far up
            ip address add 10.77.0.1/24 dev near
            exec "$@"' sh -- "$@"
}

# on_all TRANSPORT: measures the rows that were added, on Weft and each rival that has the transport.
on_all() {
    local sibling=${1/shm/sm} libfabric=-
    [[ $1 != tcp ]] || libfabric=mpi_on_libfabric
    measure_rows "mpi_on_weft $1" "mpi_on_ucx $sibling" "mpi_on_ob1 $sibling" "$libfabric"
}

measure_other_shapes() {
    local transport part job size count
    table "MPI, other shapes of traffic" Weft pml/ucx pml/ob1 "libfabric tcp"
    for transport in shm tcp; do
        part=1
        [[ $transport == shm ]] || part=4
        add_row "$transport, 64 KiB cold" 0 1 cold:65536:$((8192 / part))
        add_row "$transport, 1 MiB cold" 0 1 cold:1048576:$((512 / part))
        for job in 8:256000 4096:64000 65536:6400 262144:1280 1048576:256; do
            IFS=: read -r size count <<<"$job"
            ((size > 4096)) || count=$((count / part ** 2))
            add_row "$transport, $(size_text "$size") both ways" 0 1.05 "both:$size:$((count / part))"
        done
        on_all $transport
        for job in 8:1000 4096:600 65536:160 262144:48 1048576:16; do
            add_row "$transport, $(size_text "${job%:*}") all to all" 0 1.05 "all:${job%:*}:$((${job#*:} / part))"
        done
        on_all $transport
    done
}

measure() {
    local transport
    if [[ ! -x $mpi_prefix/bin/mpicc ]]; then
        printf '\nMPI is not measured: it needs micromamba, or an Open MPI 5 in BENCH_MPI_PREFIX.\n'
        return
    fi
    OMPI_CC=cc "$mpi_prefix/bin/mpicc" -O2 -o "$scratch/mpi" "$bench/mpi.c"
    printf '\n%s\n' "$("$mpi_prefix/bin/ompi_info" --version | sed -n 1p)"
    table "MPI, time per message" Weft pml/ucx pml/ob1 "libfabric tcp"
    add_message_rows shm 1.1 1.3 1.3 2 1.5
    on_all shm
    add_message_rows tcp 1.1 5 3 1.2 1.2
    on_all tcp
    table "MPI, one-sided with a flush" Weft osc/ucx
    for transport in shm tcp; do
        add_access_rows $transport 1.2
        measure_rows "mpi_on_weft $transport" "mpi_on_ucx ${transport/shm/sm}"
    done
    measure_other_shapes
}
