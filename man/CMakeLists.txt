# The man pages are made from weft.h and from the tool's --help, so they cannot drift.
set(folder ${PROJECT_BINARY_DIR}/share/man)
set(header ${PROJECT_SOURCE_DIR}/include/weft.h)
set(awk awk -v folder=. -v version=${PROJECT_VERSION} -f ${CMAKE_CURRENT_SOURCE_DIR}/roff.awk)
file(MAKE_DIRECTORY ${folder})

# weft.7 is written last, so it stands for them all.
set(pages ${folder}/man7/weft.7)
add_custom_command(OUTPUT ${pages}
    COMMAND ${CMAKE_COMMAND} -E rm -rf man3
    COMMAND ${CMAKE_COMMAND} -E make_directory man3 man7
    COMMAND ${awk} -f ${CMAKE_CURRENT_SOURCE_DIR}/header.awk
                   -f ${CMAKE_CURRENT_SOURCE_DIR}/library.awk ${header}
    DEPENDS ${header} roff.awk header.awk library.awk
    WORKING_DIRECTORY ${folder} COMMENT "Writing the library's man pages" VERBATIM)

# A tool that was built for another machine cannot be asked for its help.
if(TARGET weft_tool AND NOT CMAKE_CROSSCOMPILING)
    list(APPEND pages ${folder}/man1/weft.1)
    add_custom_command(OUTPUT ${folder}/man1/weft.1
        COMMAND ${CMAKE_COMMAND} -E make_directory man1
        COMMAND ${CMAKE_COMMAND} -E env tool=$<TARGET_FILE:weft_tool>
                ${awk} -f ${CMAKE_CURRENT_SOURCE_DIR}/tool.awk
        DEPENDS weft_tool roff.awk tool.awk
        WORKING_DIRECTORY ${folder} COMMENT "Writing the tool's man page" VERBATIM)
endif()

add_custom_target(weft_man ALL DEPENDS ${pages})
install(DIRECTORY ${folder}/ TYPE MAN)
