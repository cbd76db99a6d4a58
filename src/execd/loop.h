/* Loop devices, which the kernel takes back when their last user goes. */
#ifndef GB_EXECD_LOOP_H
#define GB_EXECD_LOOP_H

#include <glovebox/error.h>
#include <linux/loop.h>

#define GB_DEVICE_SIZE 32

/* Gives the open device and its path. `flags` are LO_FLAGS_*. */
bool gb_loop_attach(int file, uint32_t flags, int *loop, char device[GB_DEVICE_SIZE],
                    gb_error *err);

#endif
