gb_static_program(glovebox-anchor
    SHARES base/buffer.c base/clock.c base/error.c base/fd.c base/memory.c base/unix.c
           confine/identity.c process/spawn.c
    LIBRARIES seccomp)
