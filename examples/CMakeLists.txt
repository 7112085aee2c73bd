foreach(example client server)
    add_executable(example-${example} ${example}.c)
    target_link_libraries(example-${example} PRIVATE Weft::weft)
endforeach()
