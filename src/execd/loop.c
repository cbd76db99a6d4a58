#include "execd/loop.h"

#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

/* A container's /dev can be a copy from when it started, which new devices never reach. */
static int open_device(const char *device)
{
    int loop = open(device, O_RDWR | O_CLOEXEC);
    if (loop >= 0 || errno != ENOENT)
        return loop;
    GB_AUTO_FREE char *path = gb_format("/sys/block/%s/dev", basename(device));
    GB_AUTO_BUFFER numbers = {0};
    if (!gb_read_file(AT_FDCWD, path, GB_DEVICE_SIZE, &numbers))
        return -1;
    char *rest;
    unsigned major = (unsigned)strtoul(numbers.data, &rest, 10);
    unsigned minor = (unsigned)strtoul(rest + (*rest == ':'), NULL, 10);
    bool exists = mknod(device, S_IFBLK | 0600, makedev(major, minor)) == 0 || errno == EEXIST;
    return exists ? open(device, O_RDWR | O_CLOEXEC) : -1;
}

bool gb_loop_attach(int file, uint32_t flags, int *loop, char device[GB_DEVICE_SIZE], gb_error *err)
{
    struct loop_config config = {
        .fd = (uint32_t)file, .block_size = 4096, .info.lo_flags = LO_FLAGS_AUTOCLEAR | flags};
    GB_AUTO_CLOSE int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    /* Others race for the same free device. */
    for (int attempt = 0; control >= 0 && attempt < 1000; attempt++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        if (number < 0)
            break;
        snprintf(device, GB_DEVICE_SIZE, "/dev/loop%d", number);
        *loop = open_device(device);
        if (*loop >= 0 && ioctl(*loop, LOOP_CONFIGURE, &config) == 0)
            return true;
        gb_close(loop);
        if (errno != EBUSY && errno != ENXIO)
            break;
    }
    return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot get a loop device (run `glovebox doctor`)");
}
