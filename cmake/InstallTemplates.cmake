# Runs at install time, with the variables that Install.cmake sets.

cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX NORMALIZE OUTPUT_VARIABLE prefix)
string(REGEX REPLACE "/$" "" prefix "${prefix}")
cmake_path(ABSOLUTE_PATH libdir BASE_DIRECTORY "${prefix}/")
cmake_path(ABSOLUTE_PATH includedir BASE_DIRECTORY "${prefix}/")

macro(gb_fill template path)
    message(STATUS "Installing: $ENV{DESTDIR}${path}")
    configure_file("${templates}/${template}" "$ENV{DESTDIR}${path}" @ONLY NO_SOURCE_PERMISSIONS)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${path}")
endmacro()

gb_fill(glovebox.pc "${libdir}/pkgconfig/glovebox.pc")
file(GLOB units RELATIVE "${templates}/systemd" "${templates}/systemd/*")
foreach(unit IN LISTS units)
    gb_fill(systemd/${unit} "${prefix}/lib/systemd/system/${unit}")
endforeach()

file(MAKE_DIRECTORY "$ENV{DESTDIR}${prefix}/bin")
file(CREATE_LINK ../lib/glovebox/glovebox "$ENV{DESTDIR}${prefix}/bin/glovebox" SYMBOLIC)
list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${prefix}/bin/glovebox")
