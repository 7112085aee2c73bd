# rc and ud. Nearly all of it runs in the guest; see docs/rdma.md.
if(NOT TARGET weft-rdma)
    message(FATAL_ERROR "The tests need libibverbs and librdmacm")
endif()

add_executable(test-verbs-address address.c)
target_link_libraries(test-verbs-address PRIVATE weft_verbs PkgConfig::CMOCKA)
add_test(NAME verbs-address COMMAND test-verbs-address)

add_executable(weft-verbs-suite choice.c guest.c memory.c rc.c routes.c ud.c)
target_link_libraries(weft-verbs-suite PRIVATE weft_harness)
add_dependencies(weft-verbs-suite weft-rdma)
