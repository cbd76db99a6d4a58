#include "execd/disk.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/id.h"
#include "process/spawn.h"
#include "wire/monitor.h"
#include "workspace/volume.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/securebits.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BLOCK 4096
#define INODE_BYTES 256
#define OWN_INODES 24 /* ext4's, and our directories */
#define FORMAT_TIMEOUT_MS 60000
#define UNMOUNT_TIMEOUT_MS 5000
#define BALLAST "ballast"

/* No journal, because a workspace does not outlive a crash of the host. Naming every feature keeps
 * the host's mke2fs.conf out of it. Nothing is encrypted: that feature turns large folios off, with
 * which a write fails while up to 2 MiB are free, and a full volume would go unnoticed. */
static const char features[] =
    "none,extent,flex_bg,sparse_super2,uninit_bg,filetype,dir_index,dir_nlink,ext_attr,"
    "extra_isize,large_file,huge_file,encrypt";

/* EXT4_IOC_SHUTDOWN and EXT4_GOING_FLAGS_NOLOGFLUSH, which older kernel headers do not export. */
#define SHUT_DOWN _IOR('X', 125, uint32_t)
#define WITHOUT_WRITING 2
#define WORTH_SKIPPING_BYTES (64 << 20)

static const struct {
    const char *name;
    mode_t mode;
} directories[] = {{GB_VOLUME_WORKSPACE, 0755}, {GB_VOLUME_TMP, 01777}, {GB_VOLUME_STAGING, 0700}};

static bool make_file(gb_disk *disk, int state, const char *name, const gb_limits *limits,
                      gb_error *err)
{
    /* More than ext4 takes for itself; the ballast uses up the rest. */
    uint64_t size = limits->workspace_bytes + limits->workspace_bytes / 192 +
                    (limits->inodes_max + OWN_INODES) * INODE_BYTES + (24 << 20);
    disk->file = openat(state, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return (disk->file >= 0 && unlinkat(state, name, 0) == 0 &&
            ftruncate(disk->file, (off_t)(size / BLOCK * BLOCK)) == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make a volume in state_dir");
}

static bool format(const gb_disk *disk, const gb_limits *limits, gb_error *err)
{
    GB_AUTO_FREE char *program = gb_find_program("mke2fs");
    if (!program)
        return GB_FAIL(err, GB_INTERNAL, "mke2fs is missing: install e2fsprogs");
    /* mke2fs may round down by up to 7 inodes in each group of 128 MiB. */
    uint64_t groups = limits->workspace_bytes / (128 << 20) + limits->inodes_max / 32768 + 2;
    GB_AUTO_FREE char *inodes = gb_format("%" PRIu64, limits->inodes_max + OWN_INODES + groups);
    const char *argv[] = {
        program,
        "-qF",
        "-b4096",
        "-I256",
        "-m0",
        "-N",
        inodes,
        "-O",
        features,
        "-E",
        "lazy_itable_init=1,nodiscard,num_backup_sb=0,root_owner=0:0",
        "/proc/self/fd/3",
        NULL,
    };
    const int fds[] = {-1, -1, STDERR_FILENO, disk->file};
    gb_child child;
    int status = -1;
    if (!gb_child_start(&(gb_spawn){.argv = argv, .fds = fds, .fd_count = GB_COUNT(fds)}, &child,
                        err))
        return false;
    if (!gb_child_wait(&child, gb_now_ms() + FORMAT_TIMEOUT_MS, &status))
        gb_child_kill(&child, GB_NEVER);
    return status == 0 ||
           GB_FAIL(err, GB_INTERNAL, "mke2fs failed; is the disk under state_dir full?");
}

bool gb_disk_mount(const gb_disk *disk, int *mount, gb_error *err)
{
    GB_AUTO_CLOSE int context = fsopen("ext4", FSOPEN_CLOEXEC);
    bool configured = context >= 0 &&
                      fsconfig(context, FSCONFIG_SET_STRING, "source", disk->device, 0) == 0 &&
                      fsconfig(context, FSCONFIG_SET_FLAG, "nobarrier", NULL, 0) == 0 &&
                      fsconfig(context, FSCONFIG_SET_FLAG, "noinit_itable", NULL, 0) == 0 &&
                      fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0;
    *mount = configured ? fsmount(context, FSMOUNT_CLOEXEC,
                                  MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOATIME)
                        : -1;
    if (*mount < 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot mount a volume");
    struct mount_attr mapped = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = (unsigned)disk->users};
    return disk->users < 0 ||
           mount_setattr(*mount, "", AT_EMPTY_PATH, &mapped, sizeof mapped) == 0 ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot map a volume's ids, which root needs");
}

/* ext4 rounds both sizes, so the volume is made too large and root takes what is over. The bytes
 * are only reserved, and cost the host nothing. */
static bool add_ballast(const gb_disk *disk, const gb_limits *limits)
{
    struct statfs room;
    GB_AUTO_CLOSE int file =
        openat(disk->mount, BALLAST "/bytes", O_WRONLY | O_CREAT | O_CLOEXEC, 0);
    if (file < 0 || fstatfs(file, &room) != 0)
        return false;
    for (uint64_t free = room.f_ffree; free > limits->inodes_max; free--) {
        char name[32];
        snprintf(name, sizeof name, BALLAST "/%" PRIu64, free);
        if (mknodat(disk->mount, name, S_IFREG, 0) != 0)
            return false;
    }
    if (fstatfs(file, &room) != 0)
        return false;
    off_t excess = (off_t)(room.f_bavail * BLOCK) - (off_t)limits->workspace_bytes;
    return excess < BLOCK || fallocate(file, 0, 0, excess / BLOCK * BLOCK) == 0;
}

static bool lay_out(const gb_disk *disk, const gb_limits *limits, gb_error *err)
{
    bool made = mkdirat(disk->mount, BALLAST, 0700) == 0;
    for (size_t i = 0; made && i < GB_COUNT(directories); i++)
        made = mkdirat(disk->mount, directories[i].name, 0700) == 0;
    return (made && add_ballast(disk, limits)) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare a volume");
}

/* Without direct I/O the volume would be cached twice, once outside the memory limit. */
static bool attach(gb_disk *disk, gb_error *err)
{
    return gb_loop_attach(disk->file, LO_FLAGS_DIRECT_IO, &disk->loop, disk->device, err);
}

static bool make_afresh(gb_disk *disk, const gb_limits *limits, gb_error *err)
{
    return format(disk, limits, err) && attach(disk, err) &&
           gb_disk_mount(disk, &disk->mount, err) && lay_out(disk, limits, err);
}

static bool make_from(const gb_volume_template *template, gb_disk *disk, gb_error *err)
{
    return attach(disk, err) &&
           (gb_volume_template_write(template, disk->loop) ||
            GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot write a volume")) &&
           gb_disk_mount(disk, &disk->mount, err);
}

static bool give_to(gb_disk *disk, uid_t user, gb_error *err)
{
    struct stat workspace;
    bool given = fstatat(disk->mount, GB_VOLUME_WORKSPACE, &workspace, 0) == 0;
    for (size_t i = 0; given && i < GB_COUNT(directories); i++)
        given = fchownat(disk->mount, directories[i].name, user, user, 0) == 0 &&
                fchmodat(disk->mount, directories[i].name, directories[i].mode, 0) == 0 &&
                utimensat(disk->mount, directories[i].name, NULL, 0) == 0;
    if (!given)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot hand a volume to its user");
    disk->workspace_device = workspace.st_dev;
    disk->workspace_inode = workspace.st_ino;
    return true;
}

/* Id 0 on the disk is now the sandbox's root, so what is the host's gets host root's id there. */
static bool prepare_for_root(gb_disk *disk, const gb_identity *identity, gb_error *err)
{
    static const char *const hosts[] = {".", "lost+found", BALLAST, GB_VOLUME_ROOT,
                                        (GB_VOLUME_WORK)};
    bool made = mkdirat(disk->mount, GB_VOLUME_ROOT, 0700) == 0 &&
                mkdirat(disk->mount, GB_VOLUME_WORK, 0700) == 0 &&
                mkdirat(disk->mount, GB_VOLUME_UPPER, 0700) == 0 &&
                fchmodat(disk->mount, GB_VOLUME_UPPER, 0755, 0) == 0;
    for (size_t i = 0; made && i < GB_COUNT(hosts); i++)
        made = fchownat(disk->mount, hosts[i], GB_GUEST_ID_COUNT, GB_GUEST_ID_COUNT, 0) == 0;
    if (!made)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot prepare a volume for root");
    GB_AUTO_FREE char *map = gb_identity_volume_map(identity);
    GB_AUTO_CLOSE int mapped = -1;
    if (!gb_user_namespace_new(map, &disk->users, err) || !gb_disk_mount(disk, &mapped, err))
        return false;
    gb_close(&disk->mount);
    disk->mount = gb_take_fd(&mapped);
    return true;
}

bool gb_disk_create(int state, const char *name, const gb_limits *limits,
                    const gb_volume_template *template, const gb_identity *identity, gb_disk *disk,
                    gb_error *err)
{
    bool alike = template->workspace_bytes == limits->workspace_bytes &&
                 template->inodes_max == limits->inodes_max;
    disk->capacity = limits->workspace_bytes;
    return make_file(disk, state, name, limits, err) &&
           (alike ? make_from(template, disk, err) : make_afresh(disk, limits, err)) &&
           (!identity->root || prepare_for_root(disk, identity, err)) &&
           give_to(disk, identity->user, err);
}

/* The kernel allows each user 128 fanotify groups, root included. So this thread alone takes the
 * keeper's id for the moment, and keeps its capabilities. */
static bool watch_as(uid_t id, int top, int *events, gb_error *err)
{
    int bits = prctl(PR_GET_SECUREBITS);
    bool watching = (prctl(PR_SET_SECUREBITS, bits | SECBIT_NO_SETUID_FIXUP) == 0 &&
                     syscall(SYS_setresuid, -1, id, -1) == 0) ||
                    GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot take a sandbox's id");
    watching = watching && gb_volume_watch(top, events, err);
    if (syscall(SYS_setresuid, -1, 0, -1) != 0 || prctl(PR_SET_SECUREBITS, bits) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot return to root");
    return watching;
}

bool gb_disk_open(const gb_disk *disk, const gb_identity *identity, int *top, int *events,
                  gb_error *err)
{
    *top = openat(disk->mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *top >= 0 ? watch_as(identity->keeper, *top, events, err)
                     : GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot open a volume");
}

uint64_t gb_disk_stored(const gb_disk *disk)
{
    struct stat file;
    return fstat(disk->file, &file) == 0 ? (uint64_t)file.st_blocks * S_BLKSIZE : 0;
}

char *gb_disk_report_path(const gb_disk *disk, const char *name)
{
    return gb_format("/sys/fs/ext4/%s/%s", basename(disk->device), name);
}

char *gb_disk_counting_path(const gb_disk *disk)
{
    return gb_format("/sys/block/%s/queue/iostats", basename(disk->device));
}

bool gb_disk_is_intact(const gb_disk *disk)
{
    struct stat now;
    return fstatat(disk->mount, GB_VOLUME_WORKSPACE, &now, AT_SYMLINK_NOFOLLOW) == 0 &&
           now.st_dev == disk->workspace_device && now.st_ino == disk->workspace_inode;
}

/* Unmounting would write out all that is cached, only for it to be erased. The kernel logs each
 * shutdown, so small volumes go the ordinary way. */
static void skip_writing(const gb_disk *disk)
{
    struct statfs room;
    GB_AUTO_CLOSE int top = openat(disk->mount, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fstatfs(top, &room) == 0 && room.f_bavail * BLOCK + WORTH_SKIPPING_BYTES < disk->capacity)
        ioctl(top, SHUT_DOWN, &(uint32_t){WITHOUT_WRITING});
}

/* The last unmount can lag behind the last process, and raises no event. */
static bool await_unmount(const gb_disk *disk)
{
    int64_t deadline = gb_now_ms() + UNMOUNT_TIMEOUT_MS;
    for (;; usleep(2000)) {
        GB_AUTO_CLOSE int alone = open(disk->device, O_RDONLY | O_EXCL | O_CLOEXEC);
        if (alone >= 0 || errno != EBUSY || gb_now_ms() > deadline)
            return alone >= 0;
    }
}

void gb_disk_abandon(gb_disk *disk)
{
    gb_close(&disk->loop);
    gb_close(&disk->file);
}

bool gb_disk_erase(gb_disk *disk, gb_error *err)
{
    if (disk->mount >= 0)
        skip_writing(disk);
    gb_close(&disk->mount);
    gb_close(&disk->users);
    if ((disk->loop >= 0 && !await_unmount(disk)) ||
        (disk->file >= 0 && ftruncate(disk->file, 0) != 0))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot erase a volume");
    gb_disk_abandon(disk);
    return true;
}

void gb_disk_make_template(int state, const gb_limits *limits, gb_volume_template *template)
{
    gb_disk disk = GB_NO_DISK;
    gb_error err; /* Each sandbox will meet it again, and tell its caller. */
    char name[GB_ID_SIZE];
    gb_new_id(name);
    bool made = make_file(&disk, state, name, limits, &err) && make_afresh(&disk, limits, &err);
    gb_close(&disk.mount);
    /* The unmount writes it out, and fsync says whether that failed. */
    if (made && await_unmount(&disk) && fsync(disk.loop) == 0)
        gb_volume_template_read(disk.file, limits, template);
    gb_disk_abandon(&disk);
}
