gb_module(worker USES base confine ports workspace wire egress images mcp db artifacts config
          PACKAGES libarchive gnutls libcurl libmicrohttpd zlib)
foreach(directory IN ITEMS fronts/http/routes fronts/e2b/routes tools sweeps collectors)
    gb_registry(worker ${directory})
endforeach()
add_subdirectory(fronts/bridge/sandbox)
add_subdirectory(fronts/console)
add_subdirectory(interpreters)
gb_program(glovebox-worker worker)
