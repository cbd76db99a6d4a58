#include "execd/loop.h"

#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>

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
        *loop = open(device, O_RDWR | O_CLOEXEC);
        if (*loop >= 0 && ioctl(*loop, LOOP_CONFIGURE, &config) == 0)
            return true;
        gb_close(loop);
        if (errno != EBUSY && errno != ENXIO)
            break;
    }
    return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot get a loop device (run `glovebox doctor`)");
}
