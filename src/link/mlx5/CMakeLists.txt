pkg_check_modules(MLX5 IMPORTED_TARGET GLOBAL libmlx5)
if(NOT TARGET weft_verbs OR NOT MLX5_FOUND OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|aarch64")
    message(STATUS "No ud-mlx5 and dc: they need libmlx5, on x86-64 or AArch64")
    return()
endif()

file(GLOB mlx5_sources CONFIGURE_DEPENDS *.c)
add_library(weft_mlx5 OBJECT ${mlx5_sources})
target_link_libraries(weft_mlx5 PUBLIC weft_verbs weft_datagram PkgConfig::MLX5)

add_library(weft-mlx5 MODULE)
target_link_libraries(weft-mlx5 PRIVATE weft_mlx5)
set_target_properties(weft-mlx5 PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/weft)
install(TARGETS weft-mlx5 LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/weft)
