/* A kernel for each sandbox, on QEMU's microvm machine, with no network device. Neither QEMU nor
 * virtiofsd is ever root on the host. QEMU sees /usr and what it boots from, and virtiofsd only the
 * workspace, /tmp and a layered image. The guest's half is in guest/boot.c. */
#include "execd/mechanisms/mechanism.h"

#include "base/error.h"
#include "base/fd.h"
#include "execd/mechanisms/microvm_initramfs.h"
#include "execd/overlay.h"
#include "images/index.h"
#include "wire/machine.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <time.h>
#include <unistd.h>

#define STAGE "/run"
#define JAIL STAGE "/jail"
#define SHARE STAGE "/share"
#define MIB (1024 * 1024)
#define LEAST_MEMORY (256 * MIB)

/* The sandbox is frozen when quiet, and the kernel must not take that for a hang. */
#define KERNEL_OPTIONS                                                                             \
    "console=ttyS0 quiet panic=-1 oops=panic reboot=t pci=off cryptomgr.notests nowatchdog "       \
    "rcupdate.rcu_cpu_stall_suppress=1"

/* With no timeout the guest remembers no name or attribute, so it sees the keeper's writes at once.
 * Without the writeback option, the host sees the guest's as they are made. */
#define QEMU_FILE_SERVER                                                                           \
    GB_QEMU_VIRTIOFSD                                                                              \
    " --fd=3 --rlimit-nofile=0 -o source=" SHARE                                                   \
    ",sandbox=namespace,cache=auto,timeout=0,log_level=warn,modcaps=-mknod:-setfcap"

/* Here only a guest with no cache at all has no timeout. One filesystem takes one flush. */
#define FILE_SERVER                                                                                \
    GB_VIRTIOFSD " --fd=3 --rlimit-nofile=0 --shared-dir=" SHARE " --sandbox=namespace"            \
                 " --cache=never --allow-mmap --no-announce-submounts --inode-file-handles=never"  \
                 " --log-level=warn --modcaps=-mknod:-setfcap"

#define MACHINE                                                                                    \
    GB_QEMU " -M microvm,rtc=on,memory-backend=ram -nodefaults -no-user-config -display none"      \
            " -no-reboot -kernel /kernel -initrd /initramfs"                                       \
            " -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"    \
            " -global virtio-mmio.force-legacy=false"                                              \
            " -add-fd fd=4,set=1 -chardev file,id=log,path=/dev/fdset/1,append=on"                 \
            " -serial chardev:log"                                                                 \
            " -chardev socket,id=files,fd=3"                                                       \
            " -device vhost-user-fs-device,chardev=files,tag=" GB_MACHINE_SHARE                    \
            " -chardev socket,id=channel,fd=0 -device virtio-serial-device,max_ports=2"            \
            " -device virtserialport,chardev=channel,nr=1"

#define IMAGE_DISK                                                                                 \
    "-drive id=image,file=/image,format=raw,if=none,readonly=on,file.locking=off"                  \
    " -device virtio-blk-device,drive=image"

static bool make_device(int stage, const char *path, dev_t device, uid_t owner)
{
    return mknodat(stage, path, S_IFCHR | 0600, device) == 0 &&
           fchownat(stage, path, owner, owner, 0) == 0;
}

static bool lay_out(int stage, const gb_sandbox *sandbox, const gb_microvm_parts *parts)
{
    static const char *const directories[] = {
        "volume",   "share",    "share/" GB_VOLUME_WORKSPACE, "share/" GB_VOLUME_TMP, "jail",
        "jail/usr", "jail/dev",
    };
    for (size_t i = 0; i < GB_COUNT(directories); i++)
        if (mkdirat(stage, directories[i], 0755) != 0)
            return false;
    uid_t owner = sandbox->identity.runtime;
    GB_AUTO_CLOSE int initramfs =
        openat(stage, "jail/initramfs", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    return initramfs >= 0 &&
           gb_microvm_write_initramfs(parts, sandbox->host->programs[GB_PROGRAM_GUEST],
                                      initramfs) &&
           gb_write_file(stage, "jail/kernel", "", 0644) &&
           gb_write_file(stage, "jail/image", "", 0644) &&
           symlinkat("usr/lib", stage, "jail/lib") == 0 &&
           symlinkat("usr/lib64", stage, "jail/lib64") == 0 &&
           make_device(stage, "jail/dev/urandom", makedev(1, 9), owner) &&
           (!parts->kvm || make_device(stage, "jail/dev/kvm", parts->kvm, owner));
}

/* The limit covers the whole sandbox, so QEMU, virtiofsd and their page tables come out of it. */
static uint64_t machine_mib(uint64_t memory_bytes, bool emulated)
{
    return (memory_bytes - memory_bytes / 64) / MIB - (emulated ? 112 : 64);
}

static uint64_t machine_cpus(uint64_t cpu_millicores)
{
    cpu_set_t all;
    int available = sched_getaffinity(0, sizeof all, &all) == 0 ? CPU_COUNT(&all) : 1;
    return GB_MIN((cpu_millicores + 999) / 1000, (uint64_t)available);
}

/* The emulator hands the guest the host's cycle counter, and no clock steady enough to measure it
 * against. Left to try, the kernel hangs. */
static uint64_t cycle_counter_khz(void)
{
#ifdef __x86_64__
    struct timespec from, to;
    clock_gettime(CLOCK_MONOTONIC, &from);
    uint64_t first = __builtin_ia32_rdtsc();
    usleep(10000);
    clock_gettime(CLOCK_MONOTONIC, &to);
    uint64_t cycles = __builtin_ia32_rdtsc() - first;
    return cycles * 1000000 /
           (uint64_t)((to.tv_sec - from.tv_sec) * 1000000000 + to.tv_nsec - from.tv_nsec);
#else
    return 1000000; /* Elsewhere it counts nanoseconds. */
#endif
}

static void add_words(gb_strings *list, const char *text)
{
    GB_AUTO_FREE char *copy = gb_copy_string(text);
    for (char *rest = copy, *word; (word = strsep(&rest, " "));)
        gb_strings_add(list, word);
}

static void describe_machine(const gb_sandbox *sandbox, bool emulated, gb_strings *command)
{
    uint64_t mib = machine_mib(sandbox->limits.memory_bytes, emulated);
    GB_AUTO_FREE char *own =
        gb_format("-name %s -smp %" PRIu64 " -m %" PRIu64
                  " -object memory-backend-memfd,id=ram,share=on,size=%" PRIu64 "M -append",
                  sandbox->id, machine_cpus(sandbox->limits.cpu_millicores), mib, mib);
    GB_AUTO_FREE char *clock =
        emulated ? gb_format("tsc=reliable lpj=1000000 tsc_early_khz=%" PRIu64, cycle_counter_khz())
                 : gb_copy_string("");
    add_words(command, MACHINE);
    add_words(command, emulated ? "-accel tcg,tb-size=32 -cpu max,la57=off"
                                : "-accel kvm -cpu host,vmx=off,svm=off");
    add_words(command, own);
    gb_strings_adopt(command, gb_format(KERNEL_OPTIONS " %s -- " GB_MACHINE_ARGUMENT, clock));
}

/* A flat image is a disk. A machine has too few of those for layers, which the host stacks. */
static bool open_image(gb_sandbox *sandbox, const char *id_map, int stage, bool *layered,
                       int *image, gb_error *err)
{
    gb_image_index index;
    if (!gb_image_index_read(sandbox->image, &index, err))
        return false;
    *layered = index.count > 0;
    if (*layered && mkdirat(stage, "share/" GB_MACHINE_IMAGE, 0755) == 0)
        return gb_image_mounts_open(&sandbox->host->image_mounts, sandbox->image, id_map, -1, image,
                                    err);
    if (!*layered)
        *image = open_tree(sandbox->image, "", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH);
    return *image >= 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot give the machine its image");
}

static bool boot(gb_sandbox *sandbox, int channel, gb_error *err)
{
    const gb_sandbox_config *config = sandbox->host->config;
    GB_CLEANUP(gb_microvm_parts_release) gb_microvm_parts parts = {0};
    GB_AUTO_CLOSE int volume = -1;
    if (!gb_microvm_find_parts(config, &parts, err) || !gb_disk_mount(&sandbox->disk, &volume, err))
        return false;
    GB_AUTO_CLOSE int stage = gb_mount_new_tmpfs();
    GB_AUTO_CLOSE int kernel =
        open_tree(AT_FDCWD, config->kernel, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (stage < 0 || kernel < 0 || !lay_out(stage, sandbox, &parts))
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot gather the machine's files");

    const gb_identity *identity = &sandbox->identity;
    GB_AUTO_FREE char *id_map = gb_identity_guest_map(identity);
    GB_AUTO_CLOSE int image = -1;
    bool layered;
    if (!open_image(sandbox, id_map, stage, &layered, &image, err))
        return false;

    GB_CLEANUP(gb_anchor_plan_release) gb_anchor_plan plan = {0};
    gb_anchor_plan_pass(&plan, "-m", stage, ":" STAGE);
    gb_anchor_plan_pass(&plan, "-m", volume, ":" STAGE "/volume");
    gb_anchor_plan_pass(&plan, "-m", image,
                        layered ? ":" SHARE "/" GB_MACHINE_IMAGE : ":" JAIL "/image");
    gb_anchor_plan_pass(&plan, "-m", kernel, ":" JAIL "/kernel");
    add_words(&plan.options,
              "-p/proc -b/usr:" JAIL "/usr"
              " -b" STAGE "/volume/" GB_VOLUME_WORKSPACE ":" SHARE "/" GB_VOLUME_WORKSPACE
              " -b" STAGE "/volume/" GB_VOLUME_TMP ":" SHARE "/" GB_VOLUME_TMP);
    gb_strings_adopt(&plan.options, gb_format("-j%s:" JAIL, id_map));
    add_words(&plan.command, parts.has_qemu_virtiofsd ? QEMU_FILE_SERVER " ;" : FILE_SERVER " ;");
    describe_machine(sandbox, !parts.kvm, &plan.command);
    if (!layered)
        add_words(&plan.command, IMAGE_DISK);
    return gb_anchor_start(sandbox->host, &plan, identity->anchor, &sandbox->cgroup, channel,
                           &sandbox->anchor, err);
}

/* From here on, the console could carry a user's words. */
static bool settle(gb_sandbox *sandbox, gb_error *err)
{
    (void)err;
    gb_close(&sandbox->anchor.log);
    return true;
}

static bool prepare(gb_host *host, gb_error *err)
{
    GB_CLEANUP(gb_microvm_parts_release) gb_microvm_parts parts = {0};
    return gb_microvm_find_parts(host->config, &parts, err) &&
           gb_mechanism_check_limits(host, &host->config->limits, err);
}

const gb_mechanism gb_microvm = {
    .prepare = prepare,
    .boot = boot,
    .settle = settle,
    .least_memory_bytes = LEAST_MEMORY,
    .advice =
        "KVM can open on a host where no guest runs, and sandbox.mechanism: gvisor needs none",
};
