#include "execd/mechanisms/microvm_parts.h"

#include "base/error.h"
#include "base/fd.h"
#include "wire/machine.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_MAX (64 * 1024 * 1024)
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

static bool find_modules(const char *directory, gb_strings *paths, gb_error *err)
{
    GB_AUTO_FREE char *list = gb_format("%s/modules.builtin", directory);
    GB_AUTO_BUFFER built_in = {0};
    if (!gb_read_file(AT_FDCWD, list, FILE_MAX, &built_in))
        return GB_FAIL_ERRNO(err, GB_CONFIGURATION,
                             "there are no modules for microVMs; " KERNEL_REMEDY "modules (%s)",
                             list);
    for (size_t i = 0; i < GB_COUNT(modules); i++) {
        if (built_in.data && strstr(built_in.data, modules[i]))
            continue;
        GB_AUTO_FREE char *path = gb_format("%s/%s", directory, modules[i]);
        if (access(path, R_OK) != 0)
            return GB_FAIL_ERRNO(err, GB_CONFIGURATION,
                                 "a microVM needs this module, uncompressed or built in (%s)",
                                 path);
        gb_strings_adopt(paths, GB_TAKE(path));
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

bool gb_microvm_find_parts(const gb_sandbox_config *config, gb_microvm_parts *parts, gb_error *err)
{
    if (access(GB_QEMU, X_OK) != 0)
        return GB_FAIL(err, GB_CONFIGURATION,
                       GB_QEMU " is missing: run `apt-get install qemu-system-x86`");
    if (access(GB_VIRTIOFSD, X_OK) != 0)
        return GB_FAIL(err, GB_CONFIGURATION,
                       GB_VIRTIOFSD " is missing: microVMs need the one that comes with QEMU 7, as "
                                    "on Debian 12");
    struct stat kernel;
    if (stat(config->kernel, &kernel) != 0 || !S_ISREG(kernel.st_mode))
        return GB_FAIL(err, GB_CONFIGURATION, "there is no kernel at %s: " KERNEL_REMEDY "kernel",
                       config->kernel);
    if (!(kernel.st_mode & S_IROTH))
        return GB_FAIL(err, GB_CONFIGURATION, "QEMU is not root: run `chmod a+r %s`",
                       config->kernel);
    return find_modules(config->modules, &parts->modules, err) &&
           (config->accelerator != GB_ACCELERATOR_KVM || find_kvm(&parts->kvm, err));
}

void gb_microvm_parts_release(gb_microvm_parts *parts)
{
    gb_strings_release(&parts->modules);
}

/* An entry in cpio's "newc" format, with the contents of `source` unless that is NULL. */
static bool add_entry(int archive, const char *name, mode_t mode, const char *source)
{
    static const char padding[4];
    GB_AUTO_BUFFER contents = {0};
    GB_AUTO_BUFFER header = {0};
    if (source && !gb_read_file(AT_FDCWD, source, FILE_MAX, &contents))
        return false;
    gb_buffer_printf(&header, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x%s", 0U, mode, 0U, 1U,
                     0U, contents.length, 0U, strlen(name) + 1, 0U, name);
    gb_buffer_append(&header, padding, 4 - header.length % 4);
    return gb_write_all(archive, header.data, header.length) &&
           gb_write_all(archive, contents.data, contents.length) &&
           gb_write_all(archive, padding, -contents.length % 4);
}

bool gb_microvm_write_initramfs(const gb_microvm_parts *parts, int guest, int archive)
{
    GB_AUTO_FREE char *program = gb_format("/proc/self/fd/%d", guest);
    bool written = add_entry(archive, "init", S_IFREG | 0500, program) &&
                   add_entry(archive, GB_MACHINE_MODULES, S_IFDIR | 0500, NULL);
    for (size_t i = 0; written && i < parts->modules.count; i++) {
        const char *path = parts->modules.items[i];
        GB_AUTO_FREE char *name = gb_format(GB_MACHINE_MODULES "/%02zu-%s", i, basename(path));
        written = add_entry(archive, name, S_IFREG | 0400, path);
    }
    return written && add_entry(archive, "TRAILER!!!", 0, NULL);
}
