if(WEFT_SANITIZE)
    set(sanitize -fsanitize=${WEFT_SANITIZE})
endif()

# The tutorial finds Weft with pkg-config. This weft.pc leads it to the build tree.
file(GENERATE OUTPUT weft.pc CONTENT "Name: Weft
Description: the build tree
Version: ${PROJECT_VERSION}
Cflags: -I${PROJECT_SOURCE_DIR}/include ${sanitize}
Libs: $<TARGET_FILE:weft> -Wl,-rpath,$<TARGET_FILE_DIR:weft>
")

add_test(NAME docs
         COMMAND ${PROJECT_SOURCE_DIR}/scripts/isolate env CC=${CMAKE_C_COMPILER}
                 PKG_CONFIG_PATH=${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/docs.sh
                 ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
