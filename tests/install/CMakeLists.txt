# The scripts build this as a user would; the object is for warnings and lint.
add_library(weft_install_program OBJECT program.c)
target_link_libraries(weft_install_program PRIVATE weft)

# An instrumented library cannot be linked by a plain program.
if(WEFT_SANITIZE OR CMAKE_C_FLAGS MATCHES coverage)
    return()
endif()

foreach(script tree parts)
    add_test(NAME install-${script}
             COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolate ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh
                     ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    set_tests_properties(install-${script} PROPERTIES LABELS install
                         ENVIRONMENT WANTED_VERSION=${PROJECT_VERSION})
endforeach()
