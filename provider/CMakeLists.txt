pkg_check_modules(FABRIC IMPORTED_TARGET GLOBAL libfabric>=1.17)
if(NOT FABRIC_FOUND)
    message(WARNING "libfabric's headers are missing, so the provider for MPI is not built")
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(weft-fi MODULE ${sources})
target_link_libraries(weft-fi PRIVATE Weft::weft PkgConfig::FABRIC Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(weft-fi PRIVATE -fno-plt -fno-tree-slp-vectorize) # as the library
set_target_properties(weft-fi PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libfabric
    INSTALL_RPATH $ORIGIN/..)
target_compile_definitions(weft-fi PRIVATE
    "PROVIDER_VERSION=FI_VERSION(${PROJECT_VERSION_MAJOR}, ${PROJECT_VERSION_MINOR})")
install(TARGETS weft-fi DESTINATION ${CMAKE_INSTALL_LIBDIR}/libfabric)
