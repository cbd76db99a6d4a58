# The console is served as it is written. routes/console.c embeds it, and no file is installed.
file(GLOB embedded CONFIGURE_DEPENDS *.html *.css *.svg *.js)
set_source_files_properties(../http/routes/console.c TARGET_DIRECTORY gb_worker PROPERTIES
    OBJECT_DEPENDS "${embedded}" COMPILE_DEFINITIONS "WRITTEN=\"${CMAKE_CURRENT_SOURCE_DIR}/\"")
