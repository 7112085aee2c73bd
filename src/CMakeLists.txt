pkg_check_modules(SODIUM REQUIRED IMPORTED_TARGET libsodium)

# What transports build on. It has no global state, so a module links its own copy.
file(GLOB base_sources CONFIGURE_DEPENDS base/*.c link/acceptor.c link/locator.c)
add_library(weft_base STATIC ${base_sources})
target_include_directories(weft_base PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(weft_base PUBLIC PkgConfig::SODIUM)

# The library before its symbols are hidden, for tests that look inside.
file(GLOB core_sources CONFIGURE_DEPENDS core/*.c greeting/*.c link/table.c link/ring.c
     link/self/*.c link/shm/*.c link/tcp/*.c)
add_library(weft_objects OBJECT ${core_sources})
target_link_libraries(weft_objects PUBLIC weft_base Threads::Threads ${CMAKE_DL_LIBS})
# Merging neighbouring fields into vector moves makes the hot paths stall on store forwarding.
foreach(target weft_base weft_objects)
    target_compile_options(${target} PRIVATE -fno-semantic-interposition -fno-plt
                           -fno-tree-slp-vectorize)
endforeach()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    target_compile_options(weft_objects PRIVATE -mprfchw) # every x86-64 runs it, if only as a no-op
endif()

add_library(weft SHARED)
add_library(Weft::weft ALIAS weft)
target_link_libraries(weft PRIVATE weft_objects)
target_include_directories(weft PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
set_target_properties(weft PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
include(${PROJECT_SOURCE_DIR}/cmake/install.cmake)

foreach(part reliable link/datagram link/verbs link/mlx5 link/ugni)
    if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${part}/CMakeLists.txt)
        add_subdirectory(${part})
    endif()
endforeach()
