# It has a folder of its own, so that only a program that asks for it gets it in place of UCX's.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(ucp SHARED ${sources})
target_link_libraries(ucp PRIVATE Weft::weft ${CMAKE_DL_LIBS})
target_compile_options(ucp PRIVATE -fno-semantic-interposition -fno-plt
                       -fno-tree-slp-vectorize) # as the library
target_link_options(ucp PRIVATE LINKER:-Bsymbolic-functions)
set_target_properties(ucp PROPERTIES SOVERSION 0
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft/ucx
    INSTALL_RPATH $ORIGIN/../..)
install(TARGETS ucp LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/weft/ucx)
