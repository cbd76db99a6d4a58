/* A tracked volume on a real ext4, which pytest has mounted for the test program alone. */
#ifndef GB_TESTS_SUPPORT_VOLUME_H
#define GB_TESTS_SUPPORT_VOLUME_H

#include "workspace/volume.h"

#define TEST_VOLUME_BYTES (64 << 20)

/* Makes `mount`/workspace anew and enters it. Its neighbours are ../staging and ../tmp. */
gb_workspace *open_test_volume(const char *mount, uint64_t inodes_max);

/* Runs a script in another process, as a sandbox would, and asserts that it succeeds. */
void run_shell(const char *script);

#endif
