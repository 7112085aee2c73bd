# The machine's own limits, with no library in the way. Not installed.
add_executable(weft-floor floor.c)
target_include_directories(weft-floor PRIVATE ${PROJECT_SOURCE_DIR}/tool)

# The mpi section builds this with the MPI that it measures; here it is only kept compiling.
pkg_check_modules(BENCH_MPI IMPORTED_TARGET ompi-c)
if(WEFT_TESTS AND BENCH_MPI_FOUND)
    add_executable(weft-mpi-bench mpi.c)
    target_link_libraries(weft-mpi-bench PRIVATE PkgConfig::BENCH_MPI)
endif()

add_executable(weft-scale scale/main.c scale/matching.c scale/peers.c)
target_link_libraries(weft-scale PRIVATE weft)

# The scale section builds this with the UCX that it measures; here it is only kept compiling.
pkg_check_modules(BENCH_UCX IMPORTED_TARGET ucx)
if(WEFT_TESTS AND BENCH_UCX_FOUND)
    add_executable(weft-ucx-connect ucx_connect.c)
    target_link_libraries(weft-ucx-connect PRIVATE PkgConfig::BENCH_UCX)
endif()
