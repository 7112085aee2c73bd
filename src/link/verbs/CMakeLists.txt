pkg_check_modules(VERBS IMPORTED_TARGET GLOBAL libibverbs>=1.13)
pkg_check_modules(RDMACM IMPORTED_TARGET GLOBAL librdmacm)
if(NOT VERBS_FOUND OR NOT RDMACM_FOUND)
    message(WARNING "No RDMA transports: libibverbs and librdmacm (rdma-core 35 or later) are missing")
    return()
endif()

# Devices, addresses, memory and completions, for every module that runs on libibverbs.
add_library(weft_verbs STATIC address.c completion.c device.c memory.c source.c)
target_link_libraries(weft_verbs PUBLIC weft_base PkgConfig::VERBS)
