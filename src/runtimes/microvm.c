#include "runtimes/microvm.h"

#include "base/error.h"
#include "base/fd.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LIST_MAX (1024 * 1024)
#define BOOT_HEADER 0x200
#define RELEASE_SIZE 32
#define KERNEL_REMEDY "run scripts/install-kernel, or set sandbox.microvm."

/* Each after those that it needs. */
static const char *const modules[] = {
    "kernel/drivers/virtio/virtio_ring.ko",
    "kernel/drivers/virtio/virtio.ko",
    "kernel/drivers/virtio/virtio_mmio.ko",
    "kernel/drivers/char/virtio_console.ko",
    "kernel/drivers/block/virtio_blk.ko",
    "kernel/fs/fuse/fuse.ko",
    "kernel/fs/fuse/virtiofs.ko",
    "kernel/lib/libcrc32c.ko",
    "kernel/fs/erofs/erofs.ko",
};

/* The guest's kernel unpacks a compressed one itself. */
static bool find_module(const char *directory, const char *name, gb_strings *paths, gb_error *err)
{
    static const char *const endings[] = {"", ".xz", ".zst", ".gz"};
    for (size_t i = 0; i < GB_COUNT(endings); i++) {
        GB_AUTO_FREE char *path = gb_format("%s/%s%s", directory, name, endings[i]);
        if (access(path, R_OK) == 0) {
            gb_strings_adopt(paths, GB_TAKE(path));
            return true;
        }
    }
    return GB_FAIL(err, GB_CONFIGURATION, "a microVM needs the module %s, built in or under %s",
                   name, directory);
}

static bool find_modules(const char *directory, gb_strings *paths, gb_error *err)
{
    GB_AUTO_FREE char *list = gb_format("%s/modules.builtin", directory);
    GB_AUTO_BUFFER built_in = {0};
    if (!gb_read_file(AT_FDCWD, list, LIST_MAX, &built_in))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION,
                             "there are no modules for microVMs; " KERNEL_REMEDY "modules (%s)",
                             list);
    for (size_t i = 0; i < GB_COUNT(modules); i++) {
        if (built_in.data && strstr(built_in.data, modules[i]))
            continue;
        if (!find_module(directory, modules[i], paths, err))
            return false;
    }
    return true;
}

static bool find_kvm(dev_t *kvm, gb_error *err)
{
    struct stat device;
    if (stat("/dev/kvm", &device) != 0 || !S_ISCHR(device.st_mode))
        return GB_FAIL(err, GB_CONFIGURATION,
                       "this host has no /dev/kvm: turn on virtualization, or use "
                       "sandbox.mechanism: gvisor");
    *kvm = device.st_rdev;
    return true;
}

/* As the header of a bzImage states it. Empty for any other file. */
static void read_release(const char *kernel, char release[RELEASE_SIZE])
{
    GB_AUTO_CLOSE int file = open(kernel, O_RDONLY | O_CLOEXEC);
    unsigned char header[16];
    memset(release, 0, RELEASE_SIZE);
    if (pread(file, header, sizeof header, BOOT_HEADER) == sizeof header &&
        memcmp(header + 2, "HdrS", 4) == 0 &&
        pread(file, release, RELEASE_SIZE - 1, BOOT_HEADER + header[14] + 256 * header[15]) > 0)
        release[strspn(release, "0123456789.")] = '\0';
}

static bool find_file_server(const char *kernel, gb_microvm_parts *parts, gb_error *err)
{
    /* Debian 13 has a link to the successor there. */
    struct stat old;
    parts->has_qemu_virtiofsd = lstat(GB_QEMU_VIRTIOFSD, &old) == 0 && S_ISREG(old.st_mode);
    if (parts->has_qemu_virtiofsd)
        return true;
    if (access(GB_VIRTIOFSD, X_OK) != 0)
        return GB_FAIL(err, GB_CONFIGURATION,
                       GB_VIRTIOFSD " is missing: run `apt-get install virtiofsd`");
    /* An older kernel would boot, and then refuse every shared mapping of a workspace file. */
    char release[RELEASE_SIZE];
    read_release(kernel, release);
    return !*release || strverscmp(release, "6.6") >= 0 ||
           GB_FAIL(err, GB_CONFIGURATION,
                   "%s is Linux %s, and with " GB_VIRTIOFSD
                   " a microVM needs 6.6 or later: " KERNEL_REMEDY "kernel",
                   kernel, release);
}

bool gb_microvm_find_parts(const gb_sandbox_config *config, gb_microvm_parts *parts, gb_error *err)
{
    if (access(GB_QEMU, X_OK) != 0)
        return GB_FAIL(err, GB_CONFIGURATION,
                       GB_QEMU " is missing: run `apt-get install qemu-system-x86`");
    struct stat kernel;
    if (stat(config->kernel, &kernel) != 0 || !S_ISREG(kernel.st_mode))
        return GB_FAIL(err, GB_CONFIGURATION, "there is no kernel at %s: " KERNEL_REMEDY "kernel",
                       config->kernel);
    if (!(kernel.st_mode & S_IROTH))
        return GB_FAIL(err, GB_CONFIGURATION, "QEMU is not root: run `chmod a+r %s`",
                       config->kernel);
    return find_file_server(config->kernel, parts, err) &&
           find_modules(config->modules, &parts->modules, err) &&
           (config->accelerator != GB_ACCELERATOR_KVM || find_kvm(&parts->kvm, err));
}

void gb_microvm_parts_release(gb_microvm_parts *parts)
{
    gb_strings_release(&parts->modules);
}
