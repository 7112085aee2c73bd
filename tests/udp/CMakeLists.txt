add_executable(test-datagram-link link.c station.c)
target_link_libraries(test-datagram-link PRIVATE weft_datagram PkgConfig::CMOCKA)
add_test(NAME datagram-link COMMAND ${WEFT_TEST_SUPPORT}/isolate.sh $<TARGET_FILE:test-datagram-link>)

add_executable(test-udp-faults faults.c)
target_link_libraries(test-udp-faults PRIVATE weft_harness)
weft_add_suite(udp-faults PROGRAM test-udp-faults TRANSPORT udp DATAGRAM
               NETWORK ${CMAKE_CURRENT_SOURCE_DIR}/faults.sh)

set(scenarios connecting connect_limit failing_calls restart killed partition stalled closing)
list(TRANSFORM scenarios REPLACE ".+" "scenarios/\\0/*")
weft_add_suite(udp TRANSPORT udp DATAGRAM TESTS conformance/* ${scenarios})
weft_add_suite(udp-lossy TRANSPORT udp DATAGRAM TESTS conformance/* ${scenarios} SLOWDOWN 4
               LAUNCHER ${WEFT_TEST_SUPPORT}/isolate.sh ${PROJECT_SOURCE_DIR}/scripts/lossy 3)
