# Many workers on one host.
add_executable(test-node node.c memory.c hearing.c connecting.c scribbling.c)
target_link_libraries(test-node PRIVATE weft_harness)
weft_add_suite(node-shm PROGRAM test-node TRANSPORT shm LISTEN unix:// LABELS shm)
