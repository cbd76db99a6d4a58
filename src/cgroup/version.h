/* What differs between the two versions of cgroups. */
#ifndef GB_CGROUP_VERSION_H
#define GB_CGROUP_VERSION_H

#include "base/strings.h"
#include "wire/monitor.h"

#define GB_CGROUP_MOUNT "/sys/fs/cgroup"
#define GB_CGROUP_FILE_MAX (4 * 1024 * 1024)
#define GB_HIERARCHIES_MAX 5
#define GB_CPU_PERIOD_US 100000

typedef struct gb_cgroup_file {
    size_t hierarchy;
    const char *name;
} gb_cgroup_file;

typedef struct gb_cgroup_counter {
    size_t hierarchy;
    const char *name;
    gb_counter_format format;
} gb_cgroup_counter;

typedef struct gb_cgroup_version {
    /* Adds, for each hierarchy, the directory in which the executor may make its own. */
    bool (*find_parents)(gb_strings *parents, gb_error *err);
    bool (*prepare_root)(const gb_strings *directories, gb_error *err); /* may be NULL */
    bool (*limit)(const gb_strings *directories, uint64_t cpu_quota_us, uint64_t memory_bytes,
                  uint64_t tasks, gb_error *err);
    const char *entrance, *threads;
    gb_cgroup_file freezer;
    const char *frozen, *thawed;
    const char *freezer_report, *fully_frozen; /* a file beside it, and what that then says */
    gb_cgroup_file weight;
    int usual_weight;
    gb_cgroup_counter counters[GB_COUNTERS];
} gb_cgroup_version;

extern const gb_cgroup_version gb_cgroup_v1, gb_cgroup_v2;

bool gb_cgroup_write(const char *directory, const char *file, gb_error *err, const char *format,
                     ...) __attribute__((format(printf, 4, 5)));

/* This process's path in the hierarchy of a controller, or of "" for v2. For free(), or NULL. */
char *gb_cgroup_of_self(const char *controller);

#endif
