add_library(weft_simulator STATIC network.c world.c invent.c)
target_link_libraries(weft_simulator PUBLIC weft_reliable)

add_executable(weft-simulate simulate.c)
target_link_libraries(weft-simulate PRIVATE weft_simulator)
add_test(NAME reliable-seeds COMMAND weft-simulate 1 1000)

add_executable(test-reliable-recovery recovery.c)
target_link_libraries(test-reliable-recovery PRIVATE weft_simulator PkgConfig::CMOCKA)
add_test(NAME reliable-recovery COMMAND test-reliable-recovery)
