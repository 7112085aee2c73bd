# Run by `make soak`, not by CTest.
add_executable(weft-soak conductor.c player.c receiver.c sender.c)
target_link_libraries(weft-soak PRIVATE weft_harness)
