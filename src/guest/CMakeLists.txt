gb_static_program(glovebox-guest
    SHARES base/buffer.c base/clock.c base/error.c base/fd.c base/memory.c base/strings.c
           base/text.c base/unix.c base/watches.c confine/filter.c confine/identity.c
           egress/head.c egress/names.c images/manifest.c wire/fs.c wire/fs_unpack.c
           wire/link.c wire/relay.c
    LIBRARIES seccomp)

set(spare ${CMAKE_CURRENT_SOURCE_DIR}/spare.py)
set_source_files_properties(spare.c PROPERTIES
    OBJECT_DEPENDS ${spare} COMPILE_DEFINITIONS "SPARE_PROGRAM=\"${spare}\"")

# sudo.c embeds it, and it is not installed.
add_library(real_ids MODULE real_ids/library.c)
target_compile_options(real_ids PRIVATE -fno-stack-protector)
target_link_options(real_ids PRIVATE -nostdlib -s)
set_target_properties(real_ids PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(glovebox-guest real_ids)
set(library ${CMAKE_CURRENT_BINARY_DIR}/libreal_ids.so)
set_source_files_properties(sudo.c PROPERTIES
    OBJECT_DEPENDS ${library} COMPILE_DEFINITIONS "REAL_IDS_LIBRARY=\"${library}\"")
