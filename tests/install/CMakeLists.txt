# A sanitized library cannot be linked by a plain program.
if(NOT WEFT_SANITIZE)
    add_test(NAME install
             COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolate ${CMAKE_CURRENT_SOURCE_DIR}/install.sh
                     ${PROJECT_BINARY_DIR})
endif()
