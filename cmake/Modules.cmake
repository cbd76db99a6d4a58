# Each directory of src/ is one module, with a link list of its own.

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# gb_module(NAME [PUBLIC_API] [USES module...] [PACKAGES pkg-config-name...])
# Builds every source under this directory but main.c as gb_NAME. With PUBLIC_API it is also part
# of libglovebox. A main.c becomes the program named by gb_program.
function(gb_module name)
    cmake_parse_arguments(arg PUBLIC_API "" "USES;PACKAGES" ${ARGN})
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
    list(FILTER sources EXCLUDE REGEX "/main\\.c$")
    add_library(gb_${name} STATIC ${sources})
    list(TRANSFORM arg_USES PREPEND gb_)
    target_link_libraries(gb_${name} PUBLIC gb_checks Threads::Threads ${arg_USES})
    foreach(package IN LISTS arg_PACKAGES)
        pkg_check_modules(${package} REQUIRED QUIET IMPORTED_TARGET GLOBAL ${package})
        target_link_libraries(gb_${name} PUBLIC PkgConfig::${package})
    endforeach()
    set_property(GLOBAL APPEND PROPERTY gb_modules gb_${name})
    if(arg_PUBLIC_API)
        set_property(GLOBAL APPEND PROPERTY gb_public_modules gb_${name})
    endif()
endfunction()

# gb_registry(MODULE DIRECTORY)
# For a directory with one file per verb, tool or the like. It writes DIRECTORY.inc, with a line
# GB_ENTRY(stem) for each source file, from which the module builds its table.
function(gb_registry module directory)
    file(GLOB entries CONFIGURE_DEPENDS ${directory}/*.c)
    list(TRANSFORM entries REPLACE ".*/(.+)\\.c$" "GB_ENTRY(\\1)\n")
    list(JOIN entries "" text)
    file(CONFIGURE OUTPUT ${directory}.inc CONTENT "${text}")
    target_include_directories(gb_${module} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

function(gb_program program module)
    add_executable(${program} main.c)
    target_link_libraries(${program} PRIVATE gb_${module})
    set_property(GLOBAL APPEND PROPERTY gb_programs ${program})
endfunction()

function(gb_public_library)
    get_property(modules GLOBAL PROPERTY gb_public_modules)
    list(TRANSFORM modules REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
    add_library(libglovebox SHARED ${objects})
    target_link_libraries(libglovebox PRIVATE ${modules})
    set_target_properties(libglovebox PROPERTIES
        OUTPUT_NAME glovebox VERSION ${PROJECT_VERSION} SOVERSION 0 LINKER_LANGUAGE C)
endfunction()

# gb_static_program(PROGRAM [SHARES source...] [LIBRARIES name...])
# A program that runs where no shared library can be assumed. It is built from this directory and
# the named files of src/, without sanitizers.
function(gb_static_program program)
    cmake_parse_arguments(arg "" "" "SHARES;LIBRARIES" ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS *.c)
    list(TRANSFORM arg_SHARES PREPEND ${PROJECT_SOURCE_DIR}/src/)
    add_executable(${program} ${sources} ${arg_SHARES})
    target_link_libraries(${program} PRIVATE -static-pie ${arg_LIBRARIES})
    set_property(GLOBAL APPEND PROPERTY gb_programs ${program})
endfunction()
