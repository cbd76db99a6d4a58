/* From fanotify's events to marks. An event for an inode that is not in the table is dropped: it
 * is in /tmp, or under a marked name that the next round reads afresh. */
#include "base/error.h"
#include "base/fd.h"
#include "workspace/tracker.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/fanotify.h>
#include <unistd.h>

#define ENTRY_EVENTS (FAN_CREATE | FAN_DELETE | FAN_MOVED_FROM | FAN_MOVED_TO)
#define WRITE_EVENTS (FAN_MODIFY | FAN_CLOSE_WRITE)
#define EVENT_SIZE_MAX 1024
#define READS_MAX 512 /* several times a full queue */

bool gb_volume_watch(int directory, int *events, gb_error *err)
{
    GB_AUTO_CLOSE int group = fanotify_init(FAN_CLASS_NOTIF | FAN_CLOEXEC | FAN_NONBLOCK |
                                                FAN_REPORT_DFID_NAME | FAN_REPORT_FID,
                                            O_RDONLY);
    if (group < 0 && errno == EMFILE)
        return GB_FAIL(err, GB_EXECUTION_UNAVAILABLE,
                       "cannot watch another workspace: raise the sysctl "
                       "fs.fanotify.max_user_groups, or the limit on open files");
    if (group < 0 ||
        fanotify_mark(group, FAN_MARK_ADD | FAN_MARK_FILESYSTEM,
                      ENTRY_EVENTS | WRITE_EVENTS | FAN_OPEN | FAN_ONDIR, directory, ".") != 0)
        return GB_FAIL_ERRNO(err, GB_EXECUTION_UNAVAILABLE,
                             "cannot watch the workspace, which needs fanotify of Linux 5.9");
    *events = gb_take_fd(&group);
    return true;
}

static void lose_events(gb_tracker *tracker)
{
    tracker->losses++;
    gb_name_mark(&tracker->names.root, GB_MARK_TREE);
}

static void mark_entry(gb_tracker *tracker, gb_name *directory, const char *text)
{
    gb_name *name = gb_name_find(directory, text);
    /* Names that come and go must not crowd out those that stay. */
    if (!name && tracker->announced < tracker->names.count_max / 6) {
        name = gb_name_add(&tracker->names, directory, text);
        tracker->announced++;
    }
    gb_name_mark(name ? name : directory, GB_MARK_TREE);
}

static void take_subject(gb_tracker *tracker, uint64_t mask,
                         const struct fanotify_event_info_fid *subject)
{
    const struct file_handle *handle = (const void *)subject->handle;
    uint32_t number; /* with which a handle of ext4 starts */
    memcpy(&number, handle->f_handle, sizeof number);
    gb_inode *inode = gb_inode_find(&tracker->names, number);
    if (!inode)
        return;
    if (subject->hdr.info_type == FAN_EVENT_INFO_TYPE_DFID_NAME && mask & ENTRY_EVENTS) {
        const char *text = (const char *)handle->f_handle + handle->handle_bytes;
        for (gb_name *name = LIST_FIRST(&inode->names); name; name = LIST_NEXT(name, links))
            mark_entry(tracker, name, text);
    } else if (subject->hdr.info_type == FAN_EVENT_INFO_TYPE_FID && !(mask & FAN_ONDIR) &&
               mask & (WRITE_EVENTS | FAN_OPEN)) {
        gb_inode_doubt(inode, mask & FAN_MODIFY        ? GB_WRITTEN
                              : mask & FAN_CLOSE_WRITE ? GB_WRITABLE
                                                       : GB_OPENED);
    }
}

/* Returns the event's size. Events are aligned to only four bytes. */
static size_t take_event(gb_tracker *tracker, const char *bytes)
{
    struct fanotify_event_metadata event;
    memcpy(&event, bytes, sizeof event);
    if (event.mask & FAN_Q_OVERFLOW)
        lose_events(tracker);
    /* This process maps no file, so each of its writes raises an event. */
    uint64_t mask = event.pid == tracker->self ? event.mask & ~(uint64_t)FAN_OPEN : event.mask;
    for (size_t offset = event.metadata_len; mask && offset < event.event_len;) {
        const struct fanotify_event_info_fid *subject = (const void *)(bytes + offset);
        take_subject(tracker, mask, subject);
        offset += subject->hdr.len;
    }
    return event.event_len;
}

void gb_tracker_absorb(gb_tracker *tracker)
{
    for (int reads = 0; reads < READS_MAX; reads++) {
        ssize_t got = TEMP_FAILURE_RETRY(read(tracker->events, tracker->block, GB_EVENTS_BLOCK));
        if (got < 0 && errno == EAGAIN)
            return;
        if (got <= 0)
            break;
        for (size_t offset = 0; offset < (size_t)got;)
            offset += take_event(tracker, tracker->block + offset);
        if (got < GB_EVENTS_BLOCK - EVENT_SIZE_MAX)
            return;
    }
    lose_events(tracker);
}
