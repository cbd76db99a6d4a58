# Every NAME_fuzz.c is a program in build/tests/. With GLOVEBOX_FUZZ libFuzzer drives it. Otherwise
# it replays the files that it is given, and ctest gives it those of inputs/NAME/.

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(gb_fuzz_support STATIC ${support})
target_include_directories(gb_fuzz_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
pkg_check_modules(fuzz_ssl REQUIRED QUIET IMPORTED_TARGET libssl)
target_link_libraries(gb_fuzz_support PUBLIC ${modules} PkgConfig::fuzz_ssl)

# The functions that a target stands in for, since they need another process or give up root.
set(channel_replaces gb_ask_executor gb_tell_executor gb_gauge_read)
set(session_replaces ${channel_replaces})
set(client_replaces gb_unix_connect)
set(mcp_replaces gb_become gb_filter_refuse)
set(bridge_replaces ${mcp_replaces} gb_execute gb_bridge_abandoned_fd)

file(GLOB sources CONFIGURE_DEPENDS *_fuzz.c)
foreach(source IN LISTS sources)
    cmake_path(GET source STEM program)
    string(REGEX REPLACE "_fuzz$" "" name ${program})
    add_executable(${program} ${source})
    target_link_libraries(${program} PRIVATE gb_fuzz_support)
    set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    foreach(function IN LISTS ${name}_replaces)
        target_link_options(${program} PRIVATE LINKER:--wrap=${function})
    endforeach()
    if(GLOVEBOX_FUZZ)
        target_link_options(${program} PRIVATE -fsanitize=fuzzer)
    else()
        target_sources(${program} PRIVATE replay.c)
        add_test(NAME ${program} COMMAND ${program} ${CMAKE_CURRENT_SOURCE_DIR}/inputs/${name})
        set_tests_properties(${program} PROPERTIES TIMEOUT 300)
    endif()
endforeach()
