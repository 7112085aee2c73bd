add_executable(test-neighbors neighbors.c away.c held.c refused.c returning.c reused_id.c ../places/places.c)
target_link_libraries(test-neighbors PRIVATE weft_harness)

weft_add_suite(neighbors PROGRAM test-neighbors TRANSPORT shm LISTEN unix:// LABELS shm)
