# The mlx5 transports against a model of the adapter. See docs/mlx5.md.
if(NOT TARGET weft_mlx5)
    return()
endif()

# The files by which libibverbs finds the device and picks libmlx5 for it.
set(sysfs ${CMAKE_CURRENT_BINARY_DIR}/sys)
set(alias pci:v000015B3d00001017sv000015B3sd00000001bc02sc07i00)
foreach(entry infiniband_verbs/abi_version=6 infiniband_verbs/uverbs0/abi_version=1
        infiniband_verbs/uverbs0/ibdev=mlx5_0 infiniband_verbs/uverbs0/dev=1:5
        infiniband_verbs/uverbs0/device/modalias=${alias}
        infiniband/mlx5_0/device/modalias=${alias} "infiniband/mlx5_0/node_type=1: CA")
    string(REGEX MATCH "(.*)=(.*)" entry "${entry}")
    file(CONFIGURE OUTPUT ${sysfs}/class/${CMAKE_MATCH_1} CONTENT "${CMAKE_MATCH_2}\n")
endforeach()

file(GLOB model_sources CONFIGURE_DEPENDS model/*.c)
add_library(mlx5-model SHARED ${model_sources})
target_compile_definitions(mlx5-model PRIVATE MODEL_SYSFS="${sysfs}")
target_link_libraries(mlx5-model PRIVATE weft_base Threads::Threads)

# The model must come before libc, even in a program that calls nothing of its own.
add_library(mlx5_rig STATIC rig.c)
target_link_options(mlx5_rig INTERFACE LINKER:--no-as-needed)
target_link_libraries(mlx5_rig PUBLIC mlx5-model PkgConfig::MLX5 PkgConfig::VERBS PkgConfig::CMOCKA)

foreach(name proof rings strictness)
    add_executable(mlx5-${name} ${name}.c)
    target_link_libraries(mlx5-${name} PRIVATE mlx5_rig)
    add_test(NAME mlx5-${name} COMMAND mlx5-${name})
    set_tests_properties(mlx5-${name} PROPERTIES LABELS mlx5 TIMEOUT 300)
endforeach()
target_link_libraries(mlx5-rings PRIVATE weft_mlx5)
target_link_libraries(mlx5-strictness PRIVATE weft_mlx5)
