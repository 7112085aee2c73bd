# What `make aarch64` builds and runs under qemu-user: programs that start no other program.
if(NOT CMAKE_CROSSCOMPILING_EMULATOR)
    return()
endif()

add_custom_target(emulated)
add_dependencies(emulated weft_static weft-fi weft-rdma weft-mlx5 weft-ugni mlx5-model)

# emulate(<name> <target> <argument>... [WITH <name=value>...])
function(emulate name target)
    cmake_parse_arguments(PARSE_ARGV 2 arg "" "" WITH)
    add_dependencies(emulated ${target})
    add_test(NAME emulated-${name}
             COMMAND ${WEFT_TEST_SUPPORT}/isolate.sh env WEFT_TEST_SLOWDOWN=20 ${arg_WITH}
                     ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:${target}>
                     ${arg_UNPARSED_ARGUMENTS})
    set_tests_properties(emulated-${name} PROPERTIES LABELS emulated TIMEOUT 300
                         FAIL_REGULAR_EXPRESSION "mlx5 model:|SKIPPED")
endfunction()

foreach(program unit-tables unit-settings unit-plumbing unit-arguments mlx5-rings mlx5-links)
    emulate(${program} ${program})
endforeach()
emulate(reliable weft-simulate 1 100)
emulate(tool weft_tool perf tag-stream --size 8,64K --count 100 --verify)
emulate(provider weft-provider-test
        WITH FI_PROVIDER=weft FI_PROVIDER_PATH=$<TARGET_FILE_DIR:weft-fi> WEFT_TRANSPORTS=self,shm)

emulate(self weft-suite self conformance/*)
emulate(shm weft-suite shm conformance/* scenarios/threads/* scenarios/killed/*)
emulate(tcp weft-suite tcp conformance/*)
emulate(udp weft-suite udp conformance/* WITH WEFT_TEST_DATAGRAM=1)
foreach(transport dc ud-mlx5)
    emulate(${transport} weft-suite ${transport} conformance/tagged/* conformance/atomics/* -*dial*
            WITH WEFT_TEST_DATAGRAM=1 QEMU_SET_ENV=LD_PRELOAD=$<TARGET_FILE:mlx5-model>)
endforeach()
