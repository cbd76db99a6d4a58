gb_static_program(glovebox-guest
    SHARES base/buffer.c base/clock.c base/error.c base/fd.c base/memory.c base/strings.c
           base/text.c base/unix.c base/watches.c confine/filter.c confine/identity.c
           egress/head.c egress/names.c images/manifest.c wire/fs.c wire/link.c wire/relay.c
    LIBRARIES seccomp)
