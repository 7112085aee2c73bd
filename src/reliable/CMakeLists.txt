file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(weft_reliable STATIC ${sources})
target_link_libraries(weft_reliable PUBLIC weft_base)
