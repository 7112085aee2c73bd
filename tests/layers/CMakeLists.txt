set(greeting "$<FILTER:$<TARGET_OBJECTS:weft_objects>,INCLUDE,/greeting/>")
add_test(NAME layers COMMAND_EXPAND_LISTS
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers.sh ${CMAKE_NM} $<TARGET_FILE:weft_reliable>
                 "${greeting}")
