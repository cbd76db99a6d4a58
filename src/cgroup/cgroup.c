#include "cgroup/cgroup.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "wire/channel.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#define RECORD "cgroups"
#define REMOVAL_TIMEOUT_MS 3000

int gb_cgroup_open_counter(const gb_cgroup *cgroup, gb_counter counter, gb_counter_format *format)
{
    const gb_cgroup_counter *file = &cgroup->version->counters[counter];
    GB_AUTO_FREE char *path =
        gb_format("%s/%s", cgroup->directories.items[file->hierarchy], file->name);
    *format = file->format;
    return open(path, O_RDONLY | O_CLOEXEC);
}

uint64_t gb_cgroup_read_counter(const gb_cgroup *cgroup, gb_counter counter)
{
    gb_counter_format format;
    uint64_t value;
    GB_AUTO_CLOSE int file = gb_cgroup_open_counter(cgroup, counter, &format);
    return gb_counter_read(file, &format, &value) ? value : 0;
}

bool gb_cgroup_freeze(const gb_cgroup *cgroup, bool frozen, gb_error *err)
{
    const gb_cgroup_version *version = cgroup->version;
    return version->freezer.hierarchy >= cgroup->directories.count ||
           gb_cgroup_write(cgroup->directories.items[version->freezer.hierarchy],
                           version->freezer.name, err, "%s",
                           frozen ? version->frozen : version->thawed);
}

bool gb_cgroup_await_frozen(const gb_cgroup *cgroup, int64_t deadline)
{
    const gb_cgroup_version *version = cgroup->version;
    GB_AUTO_FREE char *path = gb_format(
        "%s/%s", cgroup->directories.items[version->freezer.hierarchy], version->freezer_report);
    for (; gb_now_ms() < deadline; usleep(1000)) {
        GB_AUTO_BUFFER report = {0};
        if (gb_read_file(AT_FDCWD, path, GB_CGROUP_FILE_MAX, &report) && report.length &&
            strstr(report.data, version->fully_frozen))
            return true;
        /* Version 1 misses a process that was about to sleep, until it is told again. */
        gb_cgroup_freeze(cgroup, true, &(gb_error){0});
    }
    return false;
}

bool gb_cgroup_yield(const gb_cgroup *cgroup, bool yielding, gb_error *err)
{
    const gb_cgroup_version *version = cgroup->version;
    return gb_cgroup_write(cgroup->directories.items[version->weight.hierarchy],
                           version->weight.name, err, "%d",
                           version->usual_weight / (yielding ? 8 : 1));
}

int gb_cgroup_open_entrance(const gb_cgroup *cgroup, size_t hierarchy)
{
    GB_AUTO_FREE char *path =
        gb_format("%s/%s", cgroup->directories.items[hierarchy], cgroup->version->entrance);
    return open(path, O_WRONLY | O_CLOEXEC);
}

static size_t each_thread_in(const gb_cgroup *cgroup, const char *directory,
                             void (*action)(pid_t, void *), void *context)
{
    GB_AUTO_FREE char *path = gb_format("%s/%s", directory, cgroup->version->threads);
    GB_AUTO_BUFFER text = {0};
    size_t count = 0;
    if (!gb_read_file(AT_FDCWD, path, GB_CGROUP_FILE_MAX, &text))
        return 0;
    for (char *lines = text.data, *line; (line = strsep(&lines, "\n")) && *line; count++) {
        pid_t thread = (pid_t)strtol(line, NULL, 10);
        if (action && thread > 0)
            action(thread, context);
    }
    return count;
}

size_t gb_cgroup_each_thread(const gb_cgroup *cgroup, void (*action)(pid_t, void *), void *context)
{
    const gb_strings *directories = &cgroup->directories;
    return directories->count ? each_thread_in(cgroup, directories->items[0], action, context) : 0;
}

static void kill_thread(pid_t thread, void *unused)
{
    (void)unused;
    kill(thread, SIGKILL);
}

bool gb_cgroup_remove(gb_cgroup *cgroup, gb_error *err)
{
    int64_t deadline = gb_now_ms() + REMOVAL_TIMEOUT_MS;
    gb_cgroup_freeze(cgroup, false, err); /* On v1 a frozen process cannot die. */
    for (size_t i = 0; i < cgroup->directories.count; i++) {
        const char *directory = cgroup->directories.items[i];
        while (rmdir(directory) != 0 && errno != ENOENT) {
            if (errno != EBUSY || gb_now_ms() > deadline)
                return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot remove a cgroup");
            each_thread_in(cgroup, directory, kill_thread, NULL);
            usleep(2000); /* v1 has no event for a cgroup that has emptied. */
        }
    }
    gb_strings_release(&cgroup->directories);
    return true;
}

static gb_cgroup child_of(const gb_cgroup *parent, const char *name)
{
    gb_cgroup child = {.version = parent->version};
    for (size_t i = 0; i < parent->directories.count; i++)
        gb_strings_adopt(&child.directories,
                         gb_format("%s/%s", parent->directories.items[i], name));
    return child;
}

/* Two controllers can share a hierarchy, so a directory may be there already. */
static bool make_directories(const gb_cgroup *cgroup, gb_error *err)
{
    for (size_t i = 0; i < cgroup->directories.count; i++)
        if (mkdir(cgroup->directories.items[i], 0755) != 0 && errno != EEXIST)
            return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make a cgroup");
    return true;
}

bool gb_cgroup_create(const gb_cgroup *root, const char *name, const gb_limits *limits,
                      gb_cgroup *cgroup, gb_error *err)
{
    /* The host counts the runtime's own tasks too, and reaching this limit kills the runtime. So it
     * is only a backstop, and the guest enforces pids_max. */
    uint64_t tasks = 4 * (limits->pids_max + GB_PIDS_SLACK) + 512;
    *cgroup = child_of(root, name);
    return make_directories(cgroup, err) &&
           root->version->limit(&cgroup->directories,
                                limits->cpu_millicores * GB_CPU_PERIOD_US / 1000,
                                limits->memory_bytes, tasks, err);
}

static bool remove_children(const gb_cgroup *parent, const char *directory, gb_error *err)
{
    DIR *listing = opendir(directory);
    bool removed = true;
    for (const struct dirent *entry; removed && listing && (entry = readdir(listing));)
        if (entry->d_type == DT_DIR && entry->d_name[0] != '.') {
            gb_cgroup child = child_of(parent, entry->d_name);
            removed = gb_cgroup_remove(&child, err);
            gb_strings_release(&child.directories);
        }
    if (listing)
        closedir(listing);
    return removed;
}

/* A record counts only under our own name: a copied state_dir must not kill the original's. */
static bool remove_predecessor(const gb_cgroup_version *version, int state, const char *name,
                               gb_error *err)
{
    GB_AUTO_BUFFER record = {0};
    if (!gb_read_file(state, RECORD, GB_CGROUP_FILE_MAX, &record))
        return errno == ENOENT || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot read " RECORD);
    gb_cgroup old = {.version = version};
    for (char *lines = record.data, *line; (line = strsep(&lines, "\n"));)
        if (gb_starts_with(line, GB_CGROUP_MOUNT "/") && gb_ends_with(line, name))
            gb_strings_add(&old.directories, line);
    bool removed = true;
    for (size_t i = 0; removed && i < old.directories.count; i++)
        removed = remove_children(&old, old.directories.items[i], err);
    removed = removed && gb_cgroup_remove(&old, err);
    gb_strings_release(&old.directories);
    return removed || GB_WRAP(err, "cannot clean up after the last executor");
}

static bool write_record(int state, const gb_cgroup *root, gb_error *err)
{
    GB_AUTO_BUFFER record = {0};
    for (size_t i = 0; i < root->directories.count; i++)
        gb_buffer_printf(&record, "%s\n", root->directories.items[i]);
    return gb_write_file(state, RECORD, record.data, 0600) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write to state_dir");
}

bool gb_cgroup_open_root(int state, gb_cgroup *root, gb_error *err)
{
    struct statfs mounted;
    struct stat identity;
    if (statfs(GB_CGROUP_MOUNT, &mounted) != 0 || fstat(state, &identity) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot find " GB_CGROUP_MOUNT);
    GB_AUTO_FREE char *name =
        gb_format("glovebox-%jx-%jx", (uintmax_t)identity.st_dev, (uintmax_t)identity.st_ino);
    const gb_cgroup_version *version =
        mounted.f_type == CGROUP2_SUPER_MAGIC ? &gb_cgroup_v2 : &gb_cgroup_v1;
    GB_AUTO_STRINGS parents = {0};
    if (!remove_predecessor(version, state, name, err) || !version->find_parents(&parents, err))
        return false;
    *root = child_of(&(gb_cgroup){version, parents}, name);
    return write_record(state, root, err) && make_directories(root, err) &&
           (!version->prepare_root || version->prepare_root(&root->directories, err));
}
