cmake_minimum_required(VERSION 3.22)
project(glovebox VERSION 0.2.0 LANGUAGES C)

set(GLOVEBOX_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
option(GLOVEBOX_TESTS "Build the C tests" ON)
option(GLOVEBOX_FUZZ "Build tests/fuzz for libFuzzer; needs clang and GLOVEBOX_SANITIZE" OFF)

include(cmake/Flags.cmake)
include(cmake/Modules.cmake)

# Lowest layer first. A directory may include only from those before it.
set(layers base confine process ports workspace tls egress wire cgroup images builder mcp db
           artifacts config runtimes guest anchor keeper packer proxy build_init
           build_runtime execd door ingress worker cli manual)
foreach(layer IN LISTS layers)
    add_subdirectory(src/${layer})
endforeach()
gb_public_library()
if(NOT GLOVEBOX_SANITIZE)
    include(cmake/Install.cmake)
endif()

if(GLOVEBOX_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
