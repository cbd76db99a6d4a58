/* The storage under a sandbox's volume: ext4 on a loop device on a sparse file, which gives hard
 * quotas of bytes and inodes on any host. This is the only module that knows where that file is.
 *
 * The file has no name, and its mounts are attached to no host directory. So nobody can walk to a
 * workspace, and if the executor dies the kernel takes it all down. */
#ifndef GB_EXECD_DISK_H
#define GB_EXECD_DISK_H

#include "execd/identity.h"
#include "execd/loop.h"
#include "execd/template.h"

#include <glovebox/execution.h>

typedef struct gb_disk {
    int file, loop, mount; /* each -1 when there is none */
    int users;             /* with root, the namespace that maps each new mount's ids; else -1 */
    char device[GB_DEVICE_SIZE];
    uint64_t capacity;
    dev_t workspace_device;
    ino_t workspace_inode;
} gb_disk;

#define GB_NO_DISK ((gb_disk){.file = -1, .loop = -1, .mount = -1, .users = -1})

/* Makes a volume that no sandbox ever sees, and keeps its bytes. On failure the template stays
 * empty, which suits no limits. */
void gb_disk_make_template(int state, const gb_limits *limits, gb_volume_template *template);

/* Leaves exactly workspace_bytes and inodes_max free. It copies the template if that has these
 * limits, and formats otherwise. On failure the caller still erases it. */
bool gb_disk_create(int state, const char *name, const gb_limits *limits,
                    const gb_volume_template *template, const gb_identity *identity, gb_disk *disk,
                    gb_error *err);

/* Another mount of the filesystem, not yet attached anywhere. */
bool gb_disk_mount(const gb_disk *disk, int *mount, gb_error *err);

/* The keeper's two descriptors: the top directory, and the filesystem's events. */
bool gb_disk_open(const gb_disk *disk, const gb_identity *identity, int *top, int *events,
                  gb_error *err);

/* Whether the workspace is still the directory that was made for it. */
bool gb_disk_is_intact(const gb_disk *disk);

/* The bytes of the host's disk that it takes, or 0 if that cannot be read. */
uint64_t gb_disk_stored(const gb_disk *disk);

/* The path of a file in which ext4 reports on it, for free(). */
char *gb_disk_report_path(const gb_disk *disk, const char *name);

/* The path of the file that says whether its device counts what is written, for free(). */
char *gb_disk_counting_path(const gb_disk *disk);

/* Lets go of it, erased or not. The kernel frees it when its last user ends. */
void gb_disk_abandon(gb_disk *disk);

/* Once nothing uses it. It can be tried again after a failure. */
bool gb_disk_erase(gb_disk *disk, gb_error *err);

#endif
