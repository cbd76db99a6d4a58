gb_static_program(glovebox-build-init
    SHARES base/buffer.c base/cancel.c base/clock.c base/error.c base/fd.c base/memory.c base/unix.c
           confine/filter.c egress/relay.c egress/thread.c egress/waiting.c guest/origin.c
    LIBRARIES seccomp)
