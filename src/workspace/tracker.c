#include "workspace/tracker.h"

#include "base/fd.h"

#include <string.h>
#include <unistd.h>

/* A renamed tree has its old and its new names for one round. The rest is room for hard links. */
#define NAMES_PER_INODE 3
#define NAMES_SPARE 4096

gb_tracker *gb_tracker_new(const gb_volume_setup *setup, gb_record *record, pthread_mutex_t *mutex)
{
    gb_tracker *tracker = gb_alloc(sizeof *tracker);
    tracker->root = setup->root;
    tracker->events = setup->events;
    tracker->self = getpid();
    tracker->workspace_bytes = setup->workspace_bytes;
    tracker->record = record;
    tracker->mutex = mutex;
    tracker->names.count_max = setup->inodes_max * NAMES_PER_INODE + NAMES_SPARE;
    gb_name_mark(&tracker->names.root, GB_MARK_TREE);
    return tracker;
}

void gb_tracker_free(gb_tracker *tracker)
{
    if (!tracker)
        return;
    gb_names_release(&tracker->names);
    gb_close(&tracker->events);
    free(tracker);
}

static gb_name *add_path(gb_names *names, const char *path)
{
    GB_AUTO_FREE char *components = gb_copy_string(path);
    gb_name *name = &names->root;
    for (char *rest = components; name && rest;) {
        name = gb_name_add(names, name, strsep(&rest, "/"));
        if (name && !name->inode)
            gb_name_mark(name, GB_MARK_TREE);
    }
    return name;
}

void gb_tracker_accept(gb_tracker *tracker, const char *path, const gb_file_info *file,
                       const struct stat *status)
{
    gb_content content = {0};
    gb_inode *inode = NULL;
    if (file) {
        content.size = file->size_bytes;
        GB_SET_STRING(content.sha256, file->sha256);
        inode = gb_inode_add(&tracker->names, (uint32_t)status->st_ino);
        inode->content = content;
        inode->changed_at = status->st_ctim;
        inode->settled = inode->guarded = inode->put_off = false;
        inode->losses = tracker->losses;
    }
    gb_name *name = add_path(&tracker->names, path);
    if (name) {
        name->reported = content;
        name->recorded = file != NULL;
        gb_name_bind(&tracker->names, name, inode);
        gb_name_mark(name, GB_MARK_NAME);
    } else {
        /* Nothing would forget it later, so the record would outgrow the table of names. */
        gb_record_forget(tracker->record, path);
    }
    /* Only now, so that what the sandbox has done to the new file finds its inode. */
    gb_tracker_absorb(tracker);
}

static bool is_latest_news(const gb_name *name, const gb_file_change *change)
{
    const gb_content *reported = &name->reported;
    return !name->recorded && gb_content_exists(reported) == (change->change != GB_DELETED) &&
           strcmp(reported->sha256, change->sha256) == 0;
}

void gb_tracker_take_back(gb_tracker *tracker, const gb_result *result)
{
    static const gb_content unlike_any = {.unhashed = UINT32_MAX};
    tracker->cut_listing_returned |= result->files_changed_truncated;
    for (size_t i = 0; i < result->files_changed_count; i++) {
        const gb_file_change *change = &result->files_changed[i];
        gb_name *name = add_path(&tracker->names, change->path);
        if (!name) {
            tracker->cut_listing_returned = true;
        } else if (is_latest_news(name, change)) {
            name->reported = change->change == GB_CREATED ? (gb_content){0} : unlike_any;
            gb_name_mark(name, GB_MARK_NAME);
        }
    }
}
