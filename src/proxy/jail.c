#include "proxy/jail.h"

#include "base/error.h"
#include "base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

/* Covered only in the proxy's own namespace, and no setting of the resolver is a link into it. */
#define JAIL "/dev"
#define INERT (MS_NOSUID | MS_NODEV | MS_NOEXEC)

static const char *const settings[] = {"/etc/hosts", "/etc/resolv.conf", "/etc/host.conf",
                                       "/etc/gai.conf"};

static bool bind_if_present(const char *path)
{
    GB_AUTO_FREE char *inside = gb_format(JAIL "%s", path);
    return gb_write_file(AT_FDCWD, inside, "", 0644) &&
           (mount(path, inside, NULL, MS_BIND, NULL) == 0
                ? mount(NULL, inside, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY | INERT, NULL) == 0
                : errno == ENOENT);
}

bool gb_proxy_enter_jail(gb_error *err)
{
    bool made = unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 &&
                mount("tmpfs", JAIL, "tmpfs", INERT, "mode=755") == 0 &&
                gb_make_directories(JAIL "/etc", 0755) &&
                gb_write_file(AT_FDCWD, JAIL "/etc/nsswitch.conf", "hosts: files dns\n", 0644);
    for (size_t i = 0; made && i < GB_COUNT(settings); i++)
        made = bind_if_present(settings[i]);
    return (made && mount(NULL, JAIL, NULL, MS_REMOUNT | MS_RDONLY | INERT, NULL) == 0 &&
            chdir(JAIL) == 0 && chroot(".") == 0) ||
           GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot give up the host's files");
}
