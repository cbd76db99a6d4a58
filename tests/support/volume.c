#include "support/volume.h"

#include "support/check.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

void run_shell(const char *script)
{
    const char *argv[] = {"sh", "-ec", script, NULL};
    pid_t child;
    int status;
    assert_int_equal(posix_spawn(&child, "/bin/sh", NULL, NULL, (char **)argv, environ), 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

gb_workspace *open_test_volume(const char *mount, uint64_t inodes_max)
{
    assert_int_equal(chdir(mount), 0);
    run_shell("rm -rf workspace staging tmp; mkdir workspace staging tmp");
    assert_int_equal(chdir("workspace"), 0);
    signal(SIGIO, SIG_IGN);
    gb_volume_setup setup = {
        .root = open(".", O_RDONLY | O_CLOEXEC),
        .staging = open("../staging", O_RDONLY | O_CLOEXEC),
        .workspace_bytes = TEST_VOLUME_BYTES,
        .inodes_max = inodes_max,
    };
    ASSERT_OK(gb_volume_watch(setup.root, &setup.events, &err));
    return gb_volume_open(&setup);
}
