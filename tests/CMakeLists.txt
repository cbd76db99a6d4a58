# Every *_test.c is a cmocka program in build/tests/. ctest runs those of unit/. The others need a
# server or a namespace, so pytest starts them.

pkg_check_modules(cmocka REQUIRED QUIET IMPORTED_TARGET cmocka)
get_property(modules GLOBAL PROPERTY gb_modules)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(gb_test_support STATIC ${support})
target_include_directories(gb_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(gb_test_support PUBLIC ${modules} PkgConfig::cmocka)

file(GLOB sources CONFIGURE_DEPENDS */*_test.c)
foreach(source IN LISTS sources)
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE gb_test_support)
    set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
    if(source MATCHES "/unit/[^/]+$")
        add_test(NAME ${name} COMMAND ${name})
        set_tests_properties(${name} PROPERTIES TIMEOUT 300)
    endif()
endforeach()
target_link_options(changes_test PRIVATE LINKER:--wrap=gb_tracker_absorb)

add_subdirectory(fuzz)
