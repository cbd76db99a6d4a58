# The loops that contexts run in a sandbox. interpreters.c embeds them, and none is installed.
set(embedded python.py bash.sh javascript.js)
list(TRANSFORM embedded PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set_source_files_properties(interpreters.c TARGET_DIRECTORY gb_worker PROPERTIES
    OBJECT_DEPENDS "${embedded}" COMPILE_DEFINITIONS "WRITTEN=\"${CMAKE_CURRENT_SOURCE_DIR}/\"")
