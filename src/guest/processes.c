#include "guest/processes.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

rlim_t gb_mark_of(uint64_t command_number)
{
    return (1ULL << 62) - command_number;
}

uint32_t gb_count_tasks(void)
{
    struct sysinfo system;
    return sysinfo(&system) == 0 ? system.procs - 1U : UINT32_MAX;
}

bool gb_kill_marked(rlim_t mark)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return true; /* Nothing is known to be dead, so the keeper will halt the sandbox. */
    bool found = false;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct rlimit limit;
        if (pid > 1 && prlimit(pid, RLIMIT_RSS, NULL, &limit) == 0 && limit.rlim_max <= mark)
            found |= kill(pid, SIGKILL) == 0;
    }
    closedir(processes);
    return found;
}
