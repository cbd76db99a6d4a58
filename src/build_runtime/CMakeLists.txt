gb_module(build_runtime USES base process)
gb_program(glovebox-build-runtime build_runtime)
