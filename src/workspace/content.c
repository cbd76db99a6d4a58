/* Deciding whether a file must be hashed again, and hashing it within the round's budget. */
#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "workspace/beneath.h"
#include "workspace/tracker.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/vfs.h>

#define SETTLING_SECONDS 2 /* longer than the coarsest tick of a ctime */

bool gb_tracker_budget(gb_tracker *tracker)
{
    struct statfs volume;
    if (fstatfs(tracker->root, &volume) != 0)
        return false;
    /* Holes get only what real bytes cannot need, so they never cost another file its digest. */
    uint64_t used = (volume.f_blocks - volume.f_bfree) * (uint64_t)volume.f_bsize;
    tracker->holes_left = tracker->workspace_bytes - GB_MIN(used, tracker->workspace_bytes);
    tracker->data_left = volume.f_blocks * (uint64_t)volume.f_bsize;
    return true;
}

static bool looks_unchanged(const gb_inode *inode, const struct stat *status)
{
    return gb_content_exists(&inode->content) && inode->content.size == (uint64_t)status->st_size &&
           inode->changed_at.tv_sec == status->st_ctim.tv_sec &&
           inode->changed_at.tv_nsec == status->st_ctim.tv_nsec;
}

/* The kernel grants a read lease only if nobody has the file open or mapped for writing. */
static bool may_have_writer(int fd)
{
    if (fcntl(fd, F_SETLEASE, F_RDLCK) != 0)
        return true;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return false;
}

static bool hash(gb_tracker *tracker, int fd, gb_inode *inode, const struct stat *status)
{
    uint64_t size = (uint64_t)status->st_size;
    uint64_t data = GB_MIN(size, (uint64_t)status->st_blocks * 512), holes = size - data;
    gb_content content = {.size = size};
    bool settled = gb_wall_ms() / 1000 - status->st_ctim.tv_sec >= SETTLING_SECONDS;
    if (data > tracker->data_left || holes > tracker->holes_left) {
        content.unhashed = tracker->round;
    } else {
        tracker->data_left -= data;
        tracker->holes_left -= holes;
        if (!gb_sha256_fd(fd, size, content.sha256, &content.size))
            return false;
    }
    inode->content = content;
    inode->changed_at = status->st_ctim;
    inode->settled = settled;
    return true;
}

/* Checks the file that `fd` has open, and hashes it if its bytes may have changed. */
static bool check(gb_tracker *tracker, int fd, gb_inode *inode)
{
    bool written = inode->doubt == GB_WRITTEN;
    uint32_t losses = tracker->losses;
    inode->doubt = GB_CERTAIN;
    /* In this order. A writer that the lease does not see has either queued its closing event
     * already, or has yet to queue its opening. */
    bool has_writer = may_have_writer(fd);
    gb_tracker_absorb(tracker);
    struct stat status;
    if (fstat(fd, &status) != 0)
        return false;
    if (!S_ISREG(status.st_mode) || (uint32_t)status.st_ino != inode->number) {
        errno = ENOENT;
        return false;
    }
    bool stale = written || has_writer || inode->doubt == GB_WRITTEN ||
                 !looks_unchanged(inode, &status) ||
                 (inode->losses != tracker->losses && !inode->settled);
    if (stale && !hash(tracker, fd, inode, &status))
        return false;
    inode->round = tracker->round;
    inode->losses = losses;
    inode->doubt = GB_MIN(inode->doubt, GB_OPENED);
    if (has_writer)
        gb_inode_doubt(inode, GB_WRITTEN);
    return true;
}

bool gb_tracker_refresh(gb_tracker *tracker, int directory, const gb_name *name,
                        const struct stat *status)
{
    gb_inode *inode = name->inode;
    bool trusted =
        !inode->doubt && inode->losses == tracker->losses && looks_unchanged(inode, status);
    if (trusted || (inode->round == tracker->round && gb_content_exists(&inode->content)))
        return true;
    GB_AUTO_CLOSE int fd = gb_open_beneath(directory, name->text, O_RDONLY);
    if (fd >= 0 && check(tracker, fd, inode))
        return true;
    gb_inode_doubt(inode, GB_WRITTEN);
    return false;
}

const gb_content *gb_tracker_recall(gb_tracker *tracker, int fd)
{
    if (may_have_writer(fd)) /* before the events, as in check() */
        return NULL;
    gb_tracker_absorb(tracker);
    struct stat status;
    const gb_inode *inode =
        fstat(fd, &status) == 0 ? gb_inode_find(&tracker->names, (uint32_t)status.st_ino) : NULL;
    bool certain = inode && inode->doubt != GB_WRITTEN && inode->losses == tracker->losses &&
                   looks_unchanged(inode, &status) && !inode->content.unhashed;
    return certain ? &inode->content : NULL;
}
