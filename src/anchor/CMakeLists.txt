gb_static_program(glovebox-anchor SHARES base/error.c base/memory.c confine/identity.c)
