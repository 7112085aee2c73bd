add_executable(test-datagram-link link.c station.c)
target_link_libraries(test-datagram-link PRIVATE weft_datagram PkgConfig::CMOCKA)
add_test(NAME datagram-link COMMAND ${WEFT_TEST_SUPPORT}/isolate.sh $<TARGET_FILE:test-datagram-link>)
