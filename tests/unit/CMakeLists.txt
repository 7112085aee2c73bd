# Tests within one process.
foreach(unit tables settings plumbing arguments)
    add_executable(unit-${unit} ${unit}.c)
    target_link_libraries(unit-${unit} PRIVATE weft_base PkgConfig::CMOCKA)
    add_test(NAME unit-${unit} COMMAND ${WEFT_TEST_SUPPORT}/isolate.sh $<TARGET_FILE:unit-${unit}>)
    set_tests_properties(unit-${unit} PROPERTIES LABELS unit TIMEOUT 120)
endforeach()
target_link_libraries(unit-arguments PRIVATE weft)
