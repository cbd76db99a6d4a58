#include "cli/setup/e2b.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "cli/setup/files.h"
#include "db/tokens.h"
#include "process/spawn.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* In a process of its own, since opening the database gives up root. The tenant is that of
 * auth_mode dev, so that the command line sees the sandboxes. */
static bool make_key(char key[GB_TOKEN_SECRET_SIZE], gb_error *err)
{
    int ends[2], status = 0;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot make a pipe");
    GB_AUTO_CLOSE int printed = ends[0];
    const int fds[] = {-1, ends[1], STDERR_FILENO};
    const char *const argv[] = {gb_installed_program(), "token",        "create", "--e2b",
                                "--tenant=dev",         "--name=setup", NULL};
    gb_child child = {0};
    bool started =
        gb_child_start(&(gb_spawn){argv, .fds = fds, .fd_count = GB_COUNT(fds)}, &child, err);
    close(ends[1]);
    if (!started)
        return false;
    gb_read_full(printed, key, GB_TOKEN_SECRET_SIZE - 1);
    return (gb_child_wait(&child, GB_NEVER, &status) && status == 0) ||
           GB_FAIL(err, GB_INTERNAL, "no key was made: see the message above");
}

bool gb_setup_report_e2b(const gb_config *config, gb_error *err)
{
    char key[GB_TOKEN_SECRET_SIZE] = "";
    const gb_ingress_config *ingress = &config->ingress;
    const char *address = config->worker.e2b_listen;
    const char *scheme = config->worker.key_file ? "https" : "http";
    if (!make_key(key, err))
        return false;
    fprintf(stderr,
            "\nE2B's clients are served on %s, and their sandboxes have root inside.\n"
            "Whoever knows a sandbox's id reaches its ports on %s.\n"
            "The variables to export go to standard output. Their key is new, and earlier ones\n"
            "work until `glovebox token revoke`.\n\n",
            address, ingress->listen);
    printf("export E2B_API_URL=%s://%s\nexport E2B_SANDBOX_URL=%s://%s\n"
           "export E2B_DOMAIN=%s:%" PRIu64 "\nexport E2B_API_KEY=%s\n",
           scheme, address, scheme, address, ingress->domain, ingress->public_port, key);
    return true;
}
