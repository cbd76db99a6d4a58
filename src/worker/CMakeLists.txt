gb_module(worker USES base confine ports workspace wire egress images db artifacts config
          PACKAGES libcurl libmicrohttpd)
foreach(directory IN ITEMS routes tools sweeps collectors)
    gb_registry(worker ${directory})
endforeach()
gb_program(glovebox-worker worker)
