# What a script brings into its sandbox. delivery.c embeds it in the worker, and none is installed.
gb_static_program(glovebox-call SHARES base/buffer.c base/clock.c base/fd.c base/memory.c
    LIBRARIES jansson)
target_link_options(glovebox-call PRIVATE -s)
set_target_properties(glovebox-call PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(embedded start.py start.sh glovebox_bridge.py)
list(TRANSFORM embedded PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
add_dependencies(gb_worker glovebox-call)
set_source_files_properties(../delivery.c TARGET_DIRECTORY gb_worker PROPERTIES
    OBJECT_DEPENDS "${embedded};${CMAKE_CURRENT_BINARY_DIR}/glovebox-call"
    COMPILE_DEFINITIONS
        "WRITTEN=\"${CMAKE_CURRENT_SOURCE_DIR}/\";BUILT=\"${CMAKE_CURRENT_BINARY_DIR}/\"")
