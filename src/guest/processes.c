#include "guest/processes.h"

#include "base/fd.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysinfo.h>
#include <unistd.h>

rlim_t gb_mark_of(uint64_t command_number)
{
    return (1ULL << 62) - command_number;
}

uint32_t gb_count_tasks(int counter)
{
    if (counter >= 0) {
        char text[24] = "";
        bool counted = pread(counter, text, sizeof text - 1, 0) > 0;
        return counted ? (uint32_t)strtoul(text, NULL, 10) - 1 : UINT32_MAX;
    }
    struct sysinfo system;
    return sysinfo(&system) == 0 ? system.procs - 1U : UINT32_MAX;
}

/* In a container the guest lacks the capability for prlimit, and the kernel has this file. */
static bool read_mark(pid_t pid, rlim_t *mark)
{
    static const char label[] = "\nMax resident set";
    struct rlimit limit;
    if (prlimit(pid, RLIMIT_RSS, NULL, &limit) == 0) {
        *mark = limit.rlim_max;
        return true;
    }
    GB_AUTO_FREE char *path = gb_format("/proc/%d/limits", pid);
    GB_AUTO_BUFFER text = {0};
    char *row =
        gb_read_file(AT_FDCWD, path, 8192, &text) && text.length ? strstr(text.data, label) : NULL;
    if (!row)
        return false;
    (void)strtoull(row + strlen(label), &row, 10); /* the soft limit */
    *mark = strtoull(row, NULL, 10);
    return true;
}

bool gb_kill_marked(rlim_t mark)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return true; /* Nothing is known to be dead, so the keeper will halt the sandbox. */
    bool found = false;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        rlim_t its_mark;
        if (pid > 1 && read_mark(pid, &its_mark) && its_mark <= mark)
            found |= kill(pid, SIGKILL) == 0;
    }
    closedir(processes);
    return found;
}
