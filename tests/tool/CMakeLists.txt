foreach(script usage info perf namespaces failures ping run bench)
    add_test(NAME tool-${script}
             COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolate ${CMAKE_CURRENT_SOURCE_DIR}/${script}.sh
                     ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endforeach()

# The tool, with faults between it and the library.
add_executable(weft-faulty faults.c)
target_include_directories(weft-faulty PRIVATE ${PROJECT_SOURCE_DIR}/tool)
target_link_libraries(weft-faulty PRIVATE weft_tool_objects)
foreach(call send am_send put_with get put_list get_list atomic64 dial)
    target_link_options(weft-faulty PRIVATE LINKER:--wrap=weft_${call})
endforeach()
