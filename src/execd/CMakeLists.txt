gb_module(execd USES cgroup config egress images process runtimes wire workspace)
gb_program(glovebox-execd execd)
add_dependencies(glovebox-execd glovebox-anchor glovebox-guest glovebox-keeper glovebox-packer)
