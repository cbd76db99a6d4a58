#include "execd/root.h"

#include "base/error.h"
#include "base/fd.h"
#include "execd/overlay.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Opens one name as a directory, in place of whatever else has it. It follows no link. */
static int open_or_restore(int parent, const char *name, uid_t owner)
{
    const int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    int found = openat(parent, name, flags);
    if (found >= 0 || (unlinkat(parent, name, 0) != 0 && errno != ENOENT))
        return found;
    return mkdirat(parent, name, 0700) == 0 && fchmodat(parent, name, 0755, 0) == 0 &&
                   fchownat(parent, name, owner, owner, AT_SYMLINK_NOFOLLOW) == 0
               ? openat(parent, name, flags)
               : -1;
}

/* The other mount points lie at the top, where root cannot move them while they are in use. */
bool gb_root_mount(const gb_sandbox *sandbox, int *mount, gb_error *err)
{
    uid_t owner = sandbox->identity.runtime;
    GB_AUTO_CLOSE int run = open_or_restore(sandbox->root_mount, "run", owner);
    GB_AUTO_CLOSE int own = run < 0 ? -1 : open_or_restore(run, "glovebox", owner);
    return (own >= 0 || GB_FAIL_ERRNO(err, GB_INTERNAL, "cannot restore /run/glovebox")) &&
           gb_mount_copy(sandbox->root_mount, sandbox->root_holder, mount, err);
}
