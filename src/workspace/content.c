/* Deciding whether a file must be hashed again, and hashing it within the round's budget. */
#include "base/clock.h"
#include "base/digest.h"
#include "base/fd.h"
#include "workspace/beneath.h"
#include "workspace/tracker.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SETTLING_SECONDS 2 /* longer than the coarsest tick of a ctime */
#define GUARD_MS 50        /* longer than a tick of the volume's own */
#define BLOCK_SIZE (256 * 1024)

/* A file above this size is not hashed while it is being written, nor for a caller in a hurry. */
#define LARGE_BYTES (16 * 1024 * 1024)

/* What is hashed of a snapshot's files, so that a restore takes no longer than unpacking them. */
#define ADOPTED_FILE_BYTES (512 * 1024)
#define ADOPTED_BYTES (32 * 1024 * 1024)

bool gb_tracker_budget(gb_tracker *tracker)
{
    struct statfs volume;
    if (fstatfs(tracker->root, &volume) != 0)
        return false;
    /* Holes get only what real bytes cannot need, so they never cost another file its digest. */
    uint64_t used = (volume.f_blocks - volume.f_bfree) * (uint64_t)volume.f_bsize;
    tracker->holes_left = tracker->workspace_bytes - GB_MIN(used, tracker->workspace_bytes);
    tracker->data_left =
        tracker->adopting ? ADOPTED_BYTES : volume.f_blocks * (uint64_t)volume.f_bsize;
    return true;
}

static bool looks_unchanged(const gb_inode *inode, const struct stat *status)
{
    return gb_content_exists(&inode->content) && inode->content.size == (uint64_t)status->st_size &&
           inode->changed_at.tv_sec == status->st_ctim.tv_sec &&
           inode->changed_at.tv_nsec == status->st_ctim.tv_nsec;
}

/* The kernel grants a read lease only if nobody has the file open or mapped for writing. */
static bool can_lease(int fd)
{
    if (fcntl(fd, F_SETLEASE, F_RDLCK) != 0)
        return false;
    fcntl(fd, F_SETLEASE, F_UNLCK);
    return true;
}

/* Only a file's owner may ask for one, and a sandbox with root has many owners. */
static bool may_have_writer(int fd)
{
    struct stat status;
    if (can_lease(fd))
        return false;
    if (errno != EACCES || fstat(fd, &status) != 0)
        return true;
    uid_t own = (uid_t)setfsuid(status.st_uid);
    bool leased = can_lease(fd);
    setfsuid(own);
    return !leased;
}

static bool is_hurried(const gb_tracker *tracker)
{
    return tracker->hash_until && gb_now_ms() >= *tracker->hash_until;
}

/* Leaves the digest empty if it was cut short. Needs no mutex. */
static bool read_content(const gb_tracker *tracker, int fd, gb_content *content)
{
    GB_AUTO(gb_digest) *digest = gb_digest_new();
    GB_AUTO_FREE char *block = gb_resize(NULL, GB_MIN(content->size, BLOCK_SIZE), 1);
    uint64_t done = 0;
    for (ssize_t got = 1; got && done < content->size; done += (uint64_t)got) {
        if (content->size > BLOCK_SIZE && is_hurried(tracker))
            return true;
        got = TEMP_FAILURE_RETRY(
            pread(fd, block, GB_MIN(content->size - done, BLOCK_SIZE), (off_t)done));
        if (got < 0)
            return false;
        gb_digest_update(digest, block, (size_t)got);
    }
    content->size = done;
    gb_digest_finish(digest, content->sha256);
    return true;
}

static bool fits_budget(gb_tracker *tracker, const struct stat *status)
{
    uint64_t size = (uint64_t)status->st_size;
    uint64_t data = GB_MIN(size, (uint64_t)status->st_blocks * 512), holes = size - data;
    if (data > tracker->data_left || holes > tracker->holes_left ||
        (tracker->adopting && size > ADOPTED_FILE_BYTES))
        return false;
    tracker->data_left -= data;
    tracker->holes_left -= holes;
    return true;
}

/* A page that has been written back is protected again, so the next write through any mapping
 * faults, and moves the ctime. */
static bool protect_mappings(int fd)
{
    return sync_file_range(fd, 0, 0,
                           SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
                               SYNC_FILE_RANGE_WAIT_AFTER) == 0;
}

/* What is known of a file before it is read. */
typedef struct evidence {
    bool changed;    /* its bytes must be taken to differ */
    bool has_writer; /* it is open or mapped for writing */
    /* Before `has_writer` was found out. The ctime's age counts from here, so that the write of a
     * writer that came later never looks old, however long this thread has waited since. */
    int64_t as_of_ms;
} evidence;

static bool should_put_off(const gb_tracker *tracker, const gb_inode *inode, uint64_t size,
                           evidence known)
{
    if (known.has_writer && known.changed && size > LARGE_BYTES)
        return true;
    /* A caller in a hurry would only be cut short at the same place again. */
    return inode->put_off && !known.changed && tracker->hash_until &&
           *tracker->hash_until != GB_NEVER;
}

static bool hash(gb_tracker *tracker, int fd, gb_inode *inode, const struct stat *status,
                 evidence known)
{
    gb_content content = {.size = (uint64_t)status->st_size};
    int64_t age_ms =
        known.as_of_ms - status->st_ctim.tv_sec * 1000 - status->st_ctim.tv_nsec / 1000000;
    bool put_off = should_put_off(tracker, inode, content.size, known);
    bool reads = !put_off && fits_budget(tracker, status);
    tracker->hashing = inode;
    pthread_mutex_unlock(tracker->mutex);
    bool guarded = age_ms >= GUARD_MS && (!known.has_writer || protect_mappings(fd));
    bool was_read = !reads || read_content(tracker, fd, &content);
    pthread_mutex_lock(tracker->mutex);
    tracker->hashing = NULL;
    if (!was_read)
        return false;
    inode->put_off = put_off || (reads && !*content.sha256);
    if (!*content.sha256)
        content.unhashed = tracker->round;
    /* A mere doubt that could not be settled yet is no change. */
    if (known.changed || !inode->put_off)
        inode->content = content;
    inode->changed_at = status->st_ctim;
    inode->settled = age_ms >= SETTLING_SECONDS * 1000;
    inode->guarded = guarded;
    return true;
}

/* Checks the file that `fd` has open, and hashes it if its bytes may have changed. */
static bool check(gb_tracker *tracker, int fd, gb_inode *inode)
{
    gb_doubt doubt = inode->doubt;
    uint32_t losses = tracker->losses;
    inode->doubt = GB_CERTAIN;
    int64_t began_ms = gb_wall_ms();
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
    doubt = GB_MAX(doubt, inode->doubt);
    inode->doubt = GB_MIN(inode->doubt, GB_OPENED);
    /* With no digest to compare, a write through a mapping can only be assumed. */
    bool stays_unhashed = has_writer && inode->put_off && inode->content.unhashed &&
                          (uint64_t)status.st_size > LARGE_BYTES;
    bool changed = doubt == GB_WRITTEN || !looks_unchanged(inode, &status) ||
                   (stays_unhashed && !inode->guarded);
    bool unsure =
        has_writer ? !stays_unhashed && (!inode->guarded || inode->put_off) : doubt == GB_WRITABLE;
    bool stale = changed || unsure || (inode->losses != tracker->losses && !inode->settled);
    if (stale && !hash(tracker, fd, inode, &status, (evidence){changed, has_writer, began_ms}))
        return false;
    inode->round = tracker->round;
    inode->losses = losses;
    if (has_writer || inode->put_off)
        gb_inode_doubt(inode, GB_WRITABLE);
    return true;
}

bool gb_tracker_refresh(gb_tracker *tracker, int directory, const gb_name *name,
                        const struct stat *status)
{
    gb_inode *inode = name->inode;
    bool unchanged = looks_unchanged(inode, status);
    bool checked = inode->round == tracker->round && gb_content_exists(&inode->content);
    if (unchanged && (checked || (!inode->doubt && inode->losses == tracker->losses)))
        return true;
    /* A round hashes a file once, however many names it has. But this may be a new file with the
     * old one's number, of which mknod raises no event, so the next round must look again. */
    if (checked && status->st_nlink > 1) {
        gb_inode_doubt(inode, GB_OPENED);
        return true;
    }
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
    bool certain = inode && inode != tracker->hashing && inode->doubt < GB_WRITABLE &&
                   inode->losses == tracker->losses && looks_unchanged(inode, &status) &&
                   !inode->content.unhashed;
    return certain ? &inode->content : NULL;
}
