# What `cmake --install` puts under the prefix. It writes nothing to /etc, and starts nothing.

include(GNUInstallDirs)

add_executable(glovebox-manual src/manual/main.c)
target_link_libraries(glovebox-manual PRIVATE gb_manual)
set_target_properties(glovebox-manual PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_custom_command(TARGET glovebox-manual POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E rm -rf share
    COMMAND ${CMAKE_COMMAND} -E make_directory share
    COMMAND ${CMAKE_COMMAND} -E chdir share $<TARGET_FILE:glovebox-manual>
    WORKING_DIRECTORY ${PROJECT_BINARY_DIR})

# The programs find one another by standing side by side. The worker embeds glovebox-call.
get_property(programs GLOBAL PROPERTY gb_programs)
list(REMOVE_ITEM programs glovebox-call)
install(TARGETS ${programs} DESTINATION lib/glovebox)
install(PROGRAMS scripts/install-kernel DESTINATION share/glovebox/scripts)
install(FILES scripts/common.sh DESTINATION share/glovebox/scripts)
install(TARGETS libglovebox)
install(DIRECTORY include/glovebox TYPE INCLUDE)
install(DIRECTORY ${PROJECT_BINARY_DIR}/share/ DESTINATION share)
install(FILES README.md DESTINATION share/doc/glovebox)
install(DIRECTORY docs examples DESTINATION share/doc/glovebox PATTERN __pycache__ EXCLUDE)
install(FILES packaging/sysusers.conf DESTINATION lib/sysusers.d RENAME glovebox.conf)
install(FILES packaging/tmpfiles.conf DESTINATION lib/tmpfiles.d RENAME glovebox.conf)

# These hold the prefix, which `--prefix` may change after the build.
install(CODE "
    set(templates [[${PROJECT_SOURCE_DIR}/packaging]])
    set(version ${PROJECT_VERSION})
    set(libdir [[${CMAKE_INSTALL_LIBDIR}]])
    set(includedir [[${CMAKE_INSTALL_INCLUDEDIR}]])")
install(SCRIPT cmake/InstallTemplates.cmake)
