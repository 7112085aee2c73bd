# The baseline is read from gcc's debug information, on a 64-bit machine.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_BUILD_TYPE STREQUAL RelWithDebInfo AND
   CMAKE_SIZEOF_VOID_P EQUAL 8 AND NOT WEFT_SANITIZE)
    add_test(NAME abi COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/abi check $<TARGET_FILE:weft>
                              ${CMAKE_CURRENT_SOURCE_DIR})
    add_test(NAME abi-notices
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/notices.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    set_tests_properties(abi abi-notices PROPERTIES LABELS abi)
endif()
