# Each model has no lost wake-up, and has one without any of its steps.
add_test(NAME model-sleep-flag COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check sleep_flag sound)
foreach(step NO_SLEEPER_FENCE NO_WAKER_FENCE NO_RECHECK)
    foreach(side WRITER READER)
        string(TOLOWER ${step}-${side} name)
        add_test(NAME model-sleep-flag-${name}
                 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check sleep_flag loses -D${step}=${side})
    endforeach()
endforeach()

add_test(NAME model-threads COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check threads sound)
add_test(NAME model-threads-progress-thread
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check threads sound -DPROGRESS_THREAD)
foreach(step KICK HANDOVER VIEWERS NOTICE HOLD)
    string(TOLOWER ${step} name)
    add_test(NAME model-threads-without-${name}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check threads loses -DWITHOUT=${step})
endforeach()
add_test(NAME model-threads-without-rouse
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check threads loses -DWITHOUT=ROUSE -DPROGRESS_THREAD)
