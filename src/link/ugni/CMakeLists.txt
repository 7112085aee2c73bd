file(GLOB ugni_sources CONFIGURE_DEPENDS *.c)
add_library(weft_ugni OBJECT ${ugni_sources})
target_link_libraries(weft_ugni PUBLIC weft_base Threads::Threads)

add_library(weft-ugni MODULE)
target_link_libraries(weft-ugni PRIVATE weft_ugni)
set_target_properties(weft-ugni PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/weft)

if(WEFT_UGNI)
    pkg_check_modules(CRAY_UGNI REQUIRED IMPORTED_TARGET cray-ugni)
    target_link_libraries(weft_ugni PUBLIC PkgConfig::CRAY_UGNI)
    set_target_properties(weft-ugni PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS weft-ugni LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/weft)
else()
    # A module that runs on the model (tests/ugni) is never installed.
    target_link_libraries(weft_ugni PUBLIC ugni-model)
endif()
