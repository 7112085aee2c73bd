add_executable(weft-instructions small_messages.c)
target_link_libraries(weft-instructions PRIVATE weft)

# The counts belong to one compiler, build type and processor, so only that build is held to them.
if(CMAKE_C_COMPILER_ID STREQUAL GNU AND CMAKE_C_COMPILER_VERSION MATCHES "^12\\." AND
   CMAKE_BUILD_TYPE STREQUAL RelWithDebInfo AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND
   NOT WEFT_SANITIZE AND NOT CMAKE_C_FLAGS)
    add_test(NAME instructions
             COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolate ${CMAKE_CURRENT_SOURCE_DIR}/count.sh
                     $<TARGET_FILE:weft-instructions>)
endif()
