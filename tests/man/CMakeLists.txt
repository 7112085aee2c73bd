if(NOT CMAKE_CROSSCOMPILING)
    add_test(NAME man COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolate
                              ${CMAKE_CURRENT_SOURCE_DIR}/pages.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    add_test(NAME completion
             COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolate
                     ${CMAKE_CURRENT_SOURCE_DIR}/completion.sh ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()
