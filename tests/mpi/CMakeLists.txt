# MPI jobs on Debian's Open MPI. See docs/test-reference.md.
if(CMAKE_CROSSCOMPILING)
    return()
endif()
pkg_check_modules(OPEN_MPI REQUIRED IMPORTED_TARGET GLOBAL ompi-c)

add_executable(weft-mpi-program program.c messages.c collectives.c windows.c accumulates.c
               progress.c)
target_link_libraries(weft-mpi-program PRIVATE PkgConfig::OPEN_MPI Threads::Threads)

function(add_mpi_test name transport job)
    add_test(NAME mpi-${name}
             COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolate ${CMAKE_CURRENT_SOURCE_DIR}/run
                     ${ARGN} ${PROJECT_BINARY_DIR} ${transport} ${job})
    set_tests_properties(mpi-${name} PROPERTIES LABELS mpi TIMEOUT 300 RUN_SERIAL ON)
endfunction()

foreach(transport shm tcp)
    add_mpi_test(${transport}-2-ranks ${transport} program)
    add_mpi_test(${transport}-8-ranks ${transport} program --ranks 8)
    add_mpi_test(${transport}-netpipe ${transport} netpipe)
    add_mpi_test(${transport}-hpcc ${transport} hpcc)
endforeach()
add_mpi_test(two-hosts tcp program --ranks 4 --two-hosts)
add_mpi_test(no-fallback shm no-provider)
add_mpi_test(says-why shm bad-setting)
add_mpi_test(udp-4-ranks udp program --ranks 4)
