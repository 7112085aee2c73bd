add_test(NAME examples
         COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolate ${CMAKE_CURRENT_SOURCE_DIR}/examples.sh
                 ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
