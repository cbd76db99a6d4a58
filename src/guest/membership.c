#include "guest/membership.h"

#include "base/fd.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define NO_JOB (1ULL << 62) /* the limit of serial 0; each job's lies below it */

/* In an argument that the call does not use, this lets the guest's own children past the filter. */
static unsigned long password;

int gb_membership_add_rules(scmp_filter_ctx filter)
{
    const uint32_t ignore = SCMP_ACT_ERRNO(0);
    if (getrandom(&password, sizeof password, 0) != sizeof password)
        return -EIO;
    int status = seccomp_rule_add(filter, ignore, SCMP_SYS(setrlimit), 1,
                                  SCMP_A0(SCMP_CMP_MASKED_EQ, UINT32_MAX, RLIMIT_RSS));
    return status ? status
                  : seccomp_rule_add(filter, ignore, SCMP_SYS(prlimit64), 3,
                                     SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, RLIMIT_RSS),
                                     SCMP_A2(SCMP_CMP_NE, 0), SCMP_A4(SCMP_CMP_NE, password));
}

bool gb_membership_join(uint64_t serial)
{
    const struct rlimit limit = {NO_JOB - serial, NO_JOB - serial};
    return syscall(SYS_prlimit64, 0, RLIMIT_RSS, &limit, NULL, password) == 0;
}

/* In a container the guest lacks the capability for prlimit, and the kernel has this file. */
static rlim_t read_limit(pid_t pid)
{
    static const char label[] = "\nMax resident set";
    struct rlimit limit;
    if (prlimit(pid, RLIMIT_RSS, NULL, &limit) == 0)
        return limit.rlim_max;
    GB_AUTO_FREE char *path = gb_format("/proc/%d/limits", pid);
    GB_AUTO_BUFFER text = {0};
    char *row =
        gb_read_file(AT_FDCWD, path, 8192, &text) && text.length ? strstr(text.data, label) : NULL;
    return row ? strtoull(row + strlen(label), NULL, 10) : 0;
}

uint64_t gb_membership_of(pid_t pid)
{
    rlim_t limit = pid > 1 ? read_limit(pid) : 0;
    return limit && limit < NO_JOB ? NO_JOB - limit : 0;
}

/* Calls `visit` as it goes, since a process that forks must be killed as soon as it is found. */
static bool each_member(void (*visit)(gb_member_process member, void *context), void *context)
{
    DIR *processes = opendir("/proc");
    if (!processes)
        return false;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        uint64_t serial = gb_membership_of(pid);
        if (serial)
            visit((gb_member_process){pid, serial}, context);
    }
    closedir(processes);
    return true;
}

static void append(gb_member_process member, void *members)
{
    gb_buffer_append(members, &member, sizeof member);
}

bool gb_membership_list(gb_buffer *members)
{
    return each_member(append, members);
}

typedef struct signalling {
    uint64_t serial;
    pid_t session;
    int signal;
    bool found;
} signalling;

static void signal_member(gb_member_process member, void *context)
{
    signalling *self = context;
    if ((member.serial == self->serial || self->serial == GB_EVERY_SERIAL) &&
        (!self->session || getsid(member.pid) == self->session))
        self->found |= kill(member.pid, self->signal) == 0;
}

bool gb_membership_signal(uint64_t serial, pid_t session, int signal)
{
    signalling self = {serial, session, signal, false};
    return !each_member(signal_member, &self) || self.found;
}

void gb_membership_measure(pid_t pid, uint32_t *tasks, uint64_t *cpu_ms, uint64_t *memory_bytes)
{
    enum {
        FIRST_AFTER_NAME = 3,
        USER_TICKS = 14,
        CHILDREN_SYSTEM_TICKS = 17,
        THREADS = 20,
        RESIDENT_PAGES = 24,
    };
    GB_AUTO_FREE char *path = gb_format("/proc/%d/stat", pid);
    GB_AUTO_BUFFER text = {0};
    char *rest = gb_read_file(AT_FDCWD, path, 4096, &text) ? strrchr(text.data, ')') : NULL;
    strsep(&rest, " ");
    for (int field = FIRST_AFTER_NAME; rest && field <= RESIDENT_PAGES; field++) {
        uint64_t number = strtoull(strsep(&rest, " "), NULL, 10);
        if (field >= USER_TICKS && field <= CHILDREN_SYSTEM_TICKS)
            *cpu_ms += number * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
        else if (field == THREADS)
            *tasks += (uint32_t)number;
        else if (field == RESIDENT_PAGES)
            *memory_bytes += number * (uint64_t)getpagesize();
    }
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
