/* Nothing here writes to a name that the image supplied. The parent is opened inside the tree,
 * whatever has the name is moved out of it, and then the name is made anew. */
#include "builder/furnish.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/text.h"
#include "builder/recipe.h"
#include "builder/store.h"
#include "builder/tree.h"
#include "images/manifest.h"

#include <glovebox/workspace.h>

#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SETTINGS_MAX (16 * 1024 * 1024)

#if defined(__aarch64__)
#define MACHINE EM_AARCH64
#else
#define MACHINE EM_X86_64
#endif

static const char *last_name(const char *path)
{
    return strrchr(path, '/') + 1;
}

/* Moves what is at an absolute path to `heir` in the working directory, or discards it for NULL,
 * and returns its parent. */
static int vacate(const char *path, const char *heir)
{
    GB_AUTO_FREE char *directory = gb_copy_bytes(path, (size_t)(last_name(path) - path));
    GB_AUTO_CLOSE int parent = gb_tree_open(directory, O_PATH | O_DIRECTORY);
    bool moved = heir ? renameat(parent, last_name(path), AT_FDCWD, heir) == 0
                      : gb_tree_discard(parent, last_name(path));
    return moved ? gb_take_fd(&parent) : -1;
}

static bool put_directory(const char *path)
{
    GB_AUTO_CLOSE int parent = vacate(path, NULL);
    return mkdirat(parent, last_name(path), 0755) == 0;
}

static bool put_link(const char *path, const char *target, const char *heir)
{
    GB_AUTO_CLOSE int parent = vacate(path, heir);
    return symlinkat(target, parent, last_name(path)) == 0;
}

static bool put_file(const char *path, const char *text)
{
    GB_AUTO_CLOSE int parent = vacate(path, NULL);
    return parent >= 0 && gb_write_file(parent, last_name(path), text, 0644);
}

/* A link to a directory may stay, unless a mount would hide what is put there. */
static bool keep_or_put_directory(const char *path)
{
    GB_AUTO_FREE char *resolved = gb_tree_resolve(path);
    return (resolved && !gb_tree_is_covered(resolved)) || put_directory(path);
}

static bool exists(const char *path)
{
    GB_AUTO_CLOSE int found = gb_tree_open(path, O_PATH);
    return found >= 0;
}

/* False for a file that is missing or empty. */
static bool read_settings(const char *path, gb_buffer *text)
{
    GB_AUTO_CLOSE int file = gb_tree_open(path, O_RDONLY);
    GB_AUTO_FREE char *opened = gb_format("/proc/self/fd/%d", file);
    return gb_read_file(AT_FDCWD, opened, SETTINGS_MAX, text) && text->length;
}

/* Ours comes first, and so wins over an account of the image with the same name or number. */
static bool add_account(const char *path, const char *line)
{
    GB_AUTO_BUFFER old = {0};
    GB_AUTO_FREE char *text = gb_format("%s%s", line, read_settings(path, &old) ? old.data : "");
    return put_file(path, text);
}

static bool put_file_if_empty(const char *path, const char *text)
{
    GB_AUTO_BUFFER old = {0};
    return read_settings(path, &old) || put_file(path, text);
}

static bool add_user(void)
{
    GB_AUTO_FREE char *user =
        gb_format("sandbox:x:%d:%d:sandbox:" GB_WORKSPACE_ROOT ":/bin/%s\n", GB_SANDBOX_UID,
                  GB_SANDBOX_UID, exists("/bin/bash") ? "bash" : "sh");
    GB_AUTO_FREE char *group = gb_format("sandbox:x:%d:\n", GB_SANDBOX_UID);
    return add_account("/etc/passwd", user) && add_account("/etc/group", group);
}

static bool add_mount_points(void)
{
    GB_AUTO_FREE char *run = gb_tree_resolve("/run");
    if ((!run || strcmp(run, "/run") != 0) && !put_directory("/run"))
        return false;
    for (const char *const *point = gb_mount_points; *point; point++)
        if (!put_directory(*point))
            return false;
    return put_directory(GB_IMAGE_OWN_DIRECTORY);
}

static bool add_system_files(void)
{
    return keep_or_put_directory("/etc") &&
           put_file_if_empty("/etc/passwd", "root:x:0:0:root:/root:/bin/sh\n") &&
           put_file_if_empty("/etc/group", "root:x:0:\n") &&
           put_file("/etc/hostname", GB_SANDBOX_HOSTNAME "\n") &&
           put_file("/etc/hosts", GB_SANDBOX_HOSTS) && put_file("/etc/resolv.conf", "") &&
           put_link("/etc/mtab", "/proc/self/mounts", NULL);
}

/* Ours comes last, and so yields to a proxy that the image names. */
static bool add_ssh_proxy(void)
{
    GB_AUTO_BUFFER text = {0};
    if (!exists("/bin/bash") || !read_settings(GB_SSH_CONFIG_PATH, &text) ||
        strstr(text.data, GB_SSH_CONFIG))
        return true;
    gb_buffer_append_text(&text, GB_SSH_CONFIG);
    return put_file(GB_SSH_CONFIG_PATH, text.data);
}

static bool link_writable_places(void)
{
    for (const gb_run_directory *at = gb_run_directories; at->path; at++)
        if ((exists(at->path) || exists(at->sign)) && !put_link(at->path, GB_RUN_TARGET, NULL))
            return false;
    return keep_or_put_directory("/var") && put_link("/var/tmp", "/tmp", NULL);
}

static bool add_program_settings(void)
{
    return keep_or_put_directory("/etc/profile.d") && put_file(GB_PROFILE_PATH, GB_PROFILE) &&
           add_ssh_proxy();
}

static bool take_project(const char *path, gb_error *err)
{
    static const char *const needed[] = {"/", "/etc", "/run", "/var", "/var/tmp"};
    GB_AUTO_FREE char *resolved = gb_tree_resolve(path);
    if (!resolved)
        return GB_FAIL(err, GB_BAD_REQUEST, "--workspace-from: it has no directory %s", path);
    bool reserved = gb_tree_is_covered(resolved) && strcmp(resolved, GB_WORKSPACE_ROOT) != 0;
    for (size_t i = 0; i < GB_COUNT(needed); i++)
        reserved |= strcmp(resolved, needed[i]) == 0;
    if (reserved)
        return GB_FAIL(err, GB_BAD_REQUEST,
                       "--workspace-from: a sandbox needs or covers %s: name " GB_WORKSPACE_ROOT
                       " itself, or a directory of the project's own",
                       path);
    return put_link(resolved, GB_WORKSPACE_ROOT, "seed") ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "--workspace-from: cannot move %s", path);
}

static bool has_files(const char *path)
{
    GB_AUTO_CLOSE int directory = gb_tree_open(path, O_RDONLY | O_DIRECTORY);
    GB_AUTO_STRINGS entries = {0};
    gb_error none;
    return directory >= 0 && gb_image_entries(directory, &entries, &none) && entries.count > 2;
}

static void mention_hidden_files(void)
{
    if (has_files(GB_WORKSPACE_ROOT))
        fputs("Left out the files in " GB_WORKSPACE_ROOT ": --workspace-from " GB_WORKSPACE_ROOT
              " would keep them.\n",
              stderr);
}

/* 0 for anything but a program. */
static unsigned machine_of(int file)
{
    Elf32_Ehdr header;
    bool is_program = gb_read_full(file, &header, sizeof header) == sizeof header &&
                      memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
    return is_program ? header.e_machine : 0;
}

/* A bare root filesystem does not say what it is for, but its shell does. */
static bool check_architecture(gb_error *err)
{
    GB_AUTO_CLOSE int shell = gb_tree_open("/bin/sh", O_RDONLY);
    unsigned machine = machine_of(shell);
    return !machine || machine == MACHINE ||
           GB_FAIL(err, GB_BAD_REQUEST,
                   "its /bin/sh is for another architecture: get or build one for this host's");
}

static bool add_workdir(const char *path)
{
    if (!path || exists(path))
        return true;
    GB_AUTO_CLOSE int made = gb_tree_make_directory(path);
    return made >= 0;
}

bool gb_furnish(const char *workspace_from, const char *workdir, gb_error *err)
{
    if (!has_files("/"))
        return GB_FAIL(err, GB_BAD_REQUEST, "it holds no files");
    if (!check_architecture(err))
        return false;
    if (!add_workdir(workdir))
        return GB_FAIL_ERRNO(err, GB_BAD_REQUEST, "cannot make its WORKDIR");
    if (workspace_from && !take_project(workspace_from, err))
        return false;
    mention_hidden_files();
    return (add_mount_points() && add_system_files() && add_program_settings()) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot add a sandbox's own files to it");
}

bool gb_furnish_plain(gb_error *err)
{
    return (add_user() && link_writable_places())
               ? gb_tree_disarm(err)
               : GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot add a sandbox's own files to it");
}
