# Every folder here that has a CMakeLists.txt is a group of tests. See docs/testing.md.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET GLOBAL cmocka)

file(GLOB groups CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*/CMakeLists.txt)
foreach(group IN LISTS groups)
    cmake_path(GET group PARENT_PATH folder)
    add_subdirectory(${folder})
endforeach()
