# The model has no lost wake-up, and has one without any of its steps on either side.
add_test(NAME model-doze COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check sound)
foreach(step NO_SLEEPER_FENCE NO_WAKER_FENCE NO_RECHECK)
    foreach(side WRITER READER)
        string(TOLOWER ${step}-${side} name)
        add_test(NAME model-doze-${name}
                 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check loses -D${step}=${side})
    endforeach()
endforeach()
