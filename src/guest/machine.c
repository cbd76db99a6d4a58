#include "guest/machine.h"

#include "base/error.h"
#include "base/fd.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define COMMANDS GB_MACHINE_CGROUPS "/commands"

/* What stays free for the guest and the kernel. The kernel's watermarks grow with the machine. */
#define RESERVE_BYTES(free) ((16 << 20) + (free) / 64)

bool gb_machine_open(const char *volume, gb_machine *machine, gb_error *err)
{
    struct sysinfo system = {0};
    sysinfo(&system);
    unsigned long free = system.freeram * system.mem_unit;
    if (free < 2 * RESERVE_BYTES(free))
        return GB_FAIL(err, GB_INTERNAL, "the kernel left too little memory");
    GB_AUTO_FREE char *limit = gb_format("%lu", free - RESERVE_BYTES(free));
    machine->is_virtual =
        gb_write_file(AT_FDCWD, GB_MACHINE_CGROUPS "/cgroup.subtree_control", "+memory +pids", 0) &&
        mkdir(COMMANDS, 0755) == 0 && gb_write_file(AT_FDCWD, COMMANDS "/memory.max", limit, 0) &&
        (machine->entrance = open(COMMANDS "/cgroup.procs", O_WRONLY | O_CLOEXEC)) >= 0 &&
        (machine->tasks = open(COMMANDS "/pids.current", O_RDONLY | O_CLOEXEC)) >= 0 &&
        (machine->memory_events = open(COMMANDS "/memory.events", O_RDONLY | O_CLOEXEC)) >= 0 &&
        (machine->volume = open(volume, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) >= 0;
    return machine->is_virtual ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make the commands' cgroup");
}

bool gb_machine_join(const gb_machine *machine)
{
    return !machine->is_virtual || write(machine->entrance, "0", 1) == 1;
}

/* UINT32_MAX if it cannot be read. */
static uint64_t read_number(int file, const char *key)
{
    char text[256] = "";
    const char *found = pread(file, text, sizeof text - 1, 0) > 0 ? strstr(text, key) : NULL;
    return found ? strtoull(found + strlen(key), NULL, 10) : UINT32_MAX;
}

uint32_t gb_machine_tasks(const gb_machine *machine)
{
    return (uint32_t)read_number(machine->tasks, "");
}

uint64_t gb_machine_oom_kills(const gb_machine *machine)
{
    return machine->is_virtual ? read_number(machine->memory_events, "\noom_kill ") : 0;
}

void gb_machine_flush(const gb_machine *machine)
{
    if (machine->is_virtual)
        syncfs(machine->volume);
}
