/* What the guest must watch when it has a real kernel to itself. The host sees neither that
 * kernel's memory kills nor its page cache, and its count of tasks includes the kernel's own.
 * Commands run in one cgroup, which leaves the guest some memory whatever they take. */
#ifndef GB_GUEST_MACHINE_H
#define GB_GUEST_MACHINE_H

#include <glovebox/error.h>

#define GB_MACHINE_CGROUPS "/cgroup"

/* All zero outside a virtual machine, where the last three calls do nothing. */
typedef struct gb_machine {
    bool is_virtual;
    int entrance, tasks, memory_events; /* files of the commands' cgroup */
    int volume;
} gb_machine;

/* `volume` is a directory on the volume. */
bool gb_machine_open(const char *volume, gb_machine *machine, gb_error *err);

/* The commands' processes and threads. */
uint32_t gb_machine_tasks(const gb_machine *machine);

/* Moves the calling process among the commands. Safe in a child that shares our memory. */
bool gb_machine_join(const gb_machine *machine);

/* How many processes the kernel has killed for memory. */
uint64_t gb_machine_oom_kills(const gb_machine *machine);

/* Returns once the host has all that was written so far, through mappings too. */
void gb_machine_flush(const gb_machine *machine);

#endif
