gb_module(worker USES base confine ports workspace wire egress images mcp db artifacts config
          PACKAGES libcurl libmicrohttpd)
foreach(directory IN ITEMS routes tools sweeps collectors)
    gb_registry(worker ${directory})
endforeach()
add_subdirectory(bridge/sandbox)
gb_program(glovebox-worker worker)
