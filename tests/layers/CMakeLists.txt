# Appends to `targets` all that are defined in `folder` and below it.
function(collect_targets folder)
    get_directory_property(own DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
    list(APPEND targets ${own})
    foreach(child IN LISTS children)
        collect_targets(${child})
    endforeach()
    set(targets ${targets} PARENT_SCOPE)
endfunction()

set(targets)
collect_targets(${PROJECT_SOURCE_DIR}/src)
list(TRANSFORM targets REPLACE ".+" "$<FILTER:$<TARGET_OBJECTS:\\0>,INCLUDE,[.]c[.]o$>"
     OUTPUT_VARIABLE objects)
set(check ${CMAKE_CURRENT_SOURCE_DIR}/layers.sh ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR}
    ${CMAKE_NM} ${objects})

add_test(NAME layers COMMAND ${check} COMMAND_EXPAND_LISTS)
add_test(NAME layers-self-test
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/self-test.sh ${CMAKE_C_COMPILER} ${CMAKE_NM})

# The same check, after building only what it reads.
add_custom_target(layers COMMAND ${check} COMMAND_EXPAND_LISTS VERBATIM COMMENT "Checking layers")
add_dependencies(layers ${targets})
