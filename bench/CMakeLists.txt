# The machine's own limits, with no library in the way. Not installed.
add_executable(weft-floor floor.c)
